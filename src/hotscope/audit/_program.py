"""Runs the audited program as the interpreter would have."""

from __future__ import annotations

import _thread
import atexit
import builtins
import io
import os
import pkgutil
import runpy
import sys
import threading
from importlib.machinery import PathFinder, SourceFileLoader
from types import ModuleType
from typing import NoReturn

from . import _findings
from ._imports import exists

if sys.platform == "linux":
    import resource

# Each is imported only when a child process starts.
_SIGNS_OF_CHILDREN = "multiprocessing.popen_fork", "multiprocessing.popen_spawn_win32"
_USUAL_STACK_SIZE = 8 * 2**20
_LARGEST_STACK_SIZE = 2**28 - 2**16 if sys.platform == "win32" else 2**32


class Program:
    """Making one sets `sys.argv` and `sys.path`, or raises if there is no such program."""

    def __init__(self, words: list[str], path: list[str]) -> None:
        sys.path[:] = path
        if words and words[0].startswith("-m") and words[0] != "-m":
            words = ["-m", words[0][2:], *words[1:]]
        if words in ([], ["-m"]):
            raise ValueError("name a script, or -m and a module")
        self._module: str | None = None
        self._script = os.path.abspath(words[0])
        has_own_folder = not (sys.flags.isolated or getattr(sys.flags, "safe_path", False))
        if words[0] == "-m":
            self._module = words.pop(1)
            if not exists(self._module):
                raise ValueError(f"no module named {self._module!r}")
        elif pkgutil.get_importer(self._script) is not None:  # a folder or a zip file
            self._module = "__main__"
            sys.path[:has_own_folder] = [self._script]
        else:
            with io.open_code(self._script) as file:
                self._source = file.read()
            if has_own_folder:
                sys.path[0] = os.path.dirname(os.path.realpath(self._script))
        sys.argv[:] = words
        if has_own_folder or self._module == "__main__":
            _forget_modules_that_it_has(sys.path[0], "runpy" if self._module else "site")

    def run(self) -> BaseException | None:
        """Return what made it fail, once its threads and exit handlers have ended too."""
        main = sys.modules["__main__"] = ModuleType("__main__")
        vars(main)["__builtins__"] = builtins
        _make_room_for_recursion()
        failure: BaseException | None = None
        try:
            if self._module is not None:
                runpy._run_module_as_main(self._module, self._module != "__main__")  # type: ignore[attr-defined]
            else:
                loader = SourceFileLoader("__main__", self._script)
                vars(main).update(__file__=self._script, __loader__=loader, __cached__=None)
                exec(compile(self._source, self._script, "exec", dont_inherit=True), vars(main))
        except SystemExit as error:
            failure = (
                None
                if error.code is None or (isinstance(error.code, int) and not error.code)
                else error
            )
        except BaseException as error:
            failure = error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
            sys.excepthook(type(error), error, error.__traceback__)
        try:
            threading._shutdown()  # type: ignore[attr-defined]
        except KeyboardInterrupt as error:
            sys.excepthook(type(error), error, None)
        atexit._run_exitfuncs()
        return failure


def _forget_modules_that_it_has(folder: str, last_at_startup: str) -> None:
    """The program's own locale.py, say, must win over the one that the audit has imported."""
    names = list(sys.modules)
    for name in names[names.index(last_at_startup) + 1 if last_at_startup in names else 0 :]:
        package = name.partition(".")[0]
        ours = getattr(sys.modules[name], "__spec__", None)
        if package in sys.stdlib_module_names and ours is not None and ours.has_location:
            if (its := PathFinder.find_spec(package, [folder])) and its.has_location:
                del sys.modules[name]


def note_child_processes(is_strict: bool) -> None:
    if "xdist.dsession" in sys.modules:
        problem = "the tests ran on pytest-xdist's workers, which are not audited; add -n 0"
        (_findings.errors if is_strict else _findings.notes).append(problem)
    elif any(sign in sys.modules for sign in _SIGNS_OF_CHILDREN):
        _findings.notes.append(
            "child processes were not audited; run that work on threads, or in this process"
        )


def _make_room_for_recursion() -> None:
    """Each cached call has frames of ours around it."""
    get_limit, set_limit = sys.getrecursionlimit, sys.setrecursionlimit
    set_limit(3 * get_limit())
    sys.getrecursionlimit = lambda: get_limit() // 3
    sys.setrecursionlimit = lambda limit, /: set_limit(min(3 * limit, 2**31 - 1))
    stock_stack_size, asked = _thread.stack_size, [0]

    def stack_size(size: int = 0, /) -> int:
        stock_stack_size(size)  # which refuses a bad one
        stock_stack_size(min(4 * (size or usual), max(size, _LARGEST_STACK_SIZE)))
        asked[0], previous = size, asked[0]
        return previous

    usual = _USUAL_STACK_SIZE
    threading.stack_size = _thread.stack_size = stack_size
    if sys.platform == "linux":  # where the main thread's stack can still grow
        size, most = resource.getrlimit(resource.RLIMIT_STACK)
        if size != resource.RLIM_INFINITY == most:
            resource.setrlimit(resource.RLIMIT_STACK, (4 * size, most))
        usual = max(usual, size)
    stack_size()


def end_with(failure: BaseException | None) -> NoReturn:
    """The interpreter picks the status, which for Ctrl-C is death by that signal."""
    sys.excepthook = lambda *already_shown: None
    raise failure or SystemExit
