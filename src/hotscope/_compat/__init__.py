"""The module names that stored pickles and compiled extensions use. They stay for good.

This folder is on the package's `__path__`, so `_pickling.py` is imported as `hotscope._pickling`.
"""
