"""Shares TensorFlow's save and load contexts with hotscope, and keys `tf.function` on variables."""

from ._install import follow, install, uninstall

__all__ = ["follow", "install", "uninstall"]

# So that no pickle names a private module.
follow.__module__ = install.__module__ = uninstall.__module__ = __name__
