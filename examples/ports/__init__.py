"""Real libraries on hotscope.

Import a port before its library, and it takes the place of the library's own code:

    import ports.scikit_learn
    import sklearn

A maintainer would edit the library instead, and have no need of `replaces`.
"""

import importlib.machinery
import sys


def replaces(module_name):
    """Decorate a function that patches a module, right after that runs and before any other can
    import names from it."""
    if module_name in sys.modules:
        raise ImportError(f"import the port before {module_name.partition('.')[0]}")
    return lambda patch: sys.meta_path.insert(0, _Finder(module_name, patch))


class _Finder:
    def __init__(self, module_name, patch):
        self.module_name, self.patch = module_name, patch

    def find_spec(self, name, path, target=None):
        if name != self.module_name:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        run = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (run(module), self.patch(module))
        return spec
