"""Interrupts at a chosen step."""

import contextlib
import itertools
import sys


class Fault(BaseException):
    pass


@contextlib.contextmanager
def interrupt_at(step, failed):
    """Raise where a signal handler could: on entering a function, or after a builtin returns."""
    steps = itertools.count()

    def profile(frame, event, arg):
        is_ours = "contextlib" not in frame.f_code.co_filename and frame.f_code is not own_code
        if event in ("call", "c_return") and is_ours and next(steps) == step:
            failed.append(step)
            raise Fault

    own_code = interrupt_at.__wrapped__.__code__
    sys.setprofile(profile)
    try:
        yield
    finally:
        sys.setprofile(None)


def fail_by_interrupt(step, function, argument):
    failed = []
    with contextlib.suppress(Fault), interrupt_at(step, failed):
        function(argument)
    return bool(failed)


def lines_run(function):
    """Count what a second call runs, as a measure of work that no clock disturbs."""
    count = [0]

    def trace(frame, event, argument):
        count[0] += 1
        return trace

    function()
    before = sys.gettrace()
    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(before)
    return count[0]
