from ._options.config import Config, _Option
