"""Work for other processes, in a module that they can import."""

import os

import hotscope

dtype = hotscope.Var("tests.tasks.dtype", "float32")
devices = hotscope.Stack("tests.tasks.devices")


def read(_=None):
    return dtype.get(), devices.get(), hotscope.in_save_context()


def read_with_pid(_=None):
    return read(), os.getpid()


def read_and_report():
    with hotscope.record() as reads:
        result = dtype.get()
    return result, reads.variables


def fail():
    with dtype.scope("failing"):
        raise KeyError(read())


DEFAULTS = "float32", (), False
CARRIED = "float16", ("cpu:0",), True


def carried(function):
    with (
        dtype.scope("float16"),
        devices.push("cpu:0"),
        hotscope.save_context(hotscope.SaveOptions()),
    ):
        return hotscope.propagate(function)
