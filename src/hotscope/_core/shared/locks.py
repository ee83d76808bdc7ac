"""A lock that a forked child can take, whichever of its parent's threads held it."""

import _thread
import os


class RenewedLock:
    """Take `current`. It lives as long as the process, so make these at module level."""

    def __init__(self) -> None:
        self.renew()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.renew)

    def renew(self) -> None:
        self.current = _thread.RLock()
