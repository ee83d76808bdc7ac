"""Finds stale caches in an unmodified program. Run it as `python -m hotscope.audit`."""

__all__: list[str] = []
