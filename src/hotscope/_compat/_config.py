from ._state.config import Config, _Option
