"""The one hook on the standard library's ways to hand a function to another thread.

Threads and pools tell nobody what they are given, so their methods are wrapped, at first need.
"""

import functools
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from threading import Thread
    from typing import Any

    Function = Callable[..., Any]
    Carrier = Callable[[Function, Thread | None], Function]

# Their threads run one task after another, for any caller.
_POOL_MODULES = "concurrent.futures.", "loky.", "multiprocessing.managers"
# In each module, a class and its methods that are given work.
SUBMIT_METHODS = {
    "threading": "Thread start",
    "concurrent.futures.thread": "ThreadPoolExecutor submit",
    "multiprocessing.pool": (
        "ThreadPool apply_async map map_async starmap starmap_async imap imap_unordered"
    ),
}


def wrap_method(cls: type, name: str, around: "Function") -> None:
    """Have each call of a method go to `around(the method, self, *args, **kwargs)`."""
    # A finalizer may call the method at shutdown, once the globals of our modules are gone.
    method, is_finalizing = getattr(cls, name), sys.is_finalizing

    @functools.wraps(method)
    def wrapper(*args: "Any", **kwargs: "Any") -> "Any":
        try:
            return method(*args, **kwargs) if is_finalizing() else around(method, *args, **kwargs)
        finally:
            del args  # The traceback of a future's own error would keep it in a reference cycle.

    setattr(cls, name, wrapper)


def is_part_of_pool(worker: object) -> bool:
    """Return whether a thread or process that has not started yet belongs to a pool."""
    target = getattr(worker, "_target", None)
    is_private = getattr(target, "__name__", "").startswith("_")  # unlike, say, a pool's `submit`
    module = str(getattr(target if is_private else type(worker), "__module__", ""))
    return any(name in module for name in _POOL_MODULES)


def add_carrier(carrier: "Carrier", *modules: str) -> None:
    """From now on, threads and thread pools run `carrier(function, thread)` for `function`.

    `thread` is None for a pool's task. A carrier with nothing to add returns `function` itself.
    `modules` are those of `SUBMIT_METHODS` to import and wrap.
    """

    def submit(method: "Function", pool: object, /, *args: "Any", **kw: "Any") -> "Any":
        if args:
            args = carrier(args[0], None), *args[1:]
        elif "func" in kw:
            kw["func"] = carrier(kw["func"], None)
        return method(pool, *args, **kw)

    def start(method: "Function", thread: "Any") -> None:
        if thread.ident is None and not is_part_of_pool(thread):
            run = thread.run
            if (carried := carrier(run, thread)) is not run:
                thread.run = functools.partial(run_once, thread, carried)
        method(thread)

    for module in modules:
        class_name, *methods = SUBMIT_METHODS[module].split()
        cls = getattr(__import__(module, fromlist=[class_name]), class_name)
        for name in methods:
            wrap_method(cls, name, start if name == "start" else submit)


def run_once(thread: "Thread", run: "Function") -> None:
    vars(thread).pop("run", None)  # which would keep the thread in a reference cycle
    run()
