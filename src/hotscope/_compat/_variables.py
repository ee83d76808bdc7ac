from ._state import _steps_from_call, lookup, scope
