"""A pytest plugin. matplotlib's wheel has its tests, which refuse to import without its images."""

import importlib.util
import sys

sys.modules["matplotlib.tests"] = importlib.util.module_from_spec(
    importlib.util.find_spec("matplotlib.tests")
)
