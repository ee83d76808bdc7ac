"""The pure-Python core: the fallback, and the specification of the native one."""
