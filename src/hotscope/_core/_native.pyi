from .interface import *  # noqa: F403

capsule: object
