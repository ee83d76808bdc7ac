from ._state.config import _Option
