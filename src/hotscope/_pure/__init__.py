"""The pure-Python core: the fallback, and the specification of `hotscope._native`."""
