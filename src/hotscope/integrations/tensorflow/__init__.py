"""Runs TensorFlow's save, load and checkpoint contexts on hotscope's variables."""

from ._install import follow, install, uninstall

__all__ = ["follow", "install", "uninstall"]

# So that no pickle names a private module.
follow.__module__ = install.__module__ = uninstall.__module__ = __name__
