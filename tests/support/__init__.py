"""Helpers that several test modules share."""

import contextlib
import ctypes
import functools
import itertools
import os
import re
import runpy
import socket
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import hotscope

ROOT = Path(__file__).resolve().parents[2]

native_only = pytest.mark.skipif(hotscope.backend == "pure", reason="a promise of the native core")

is_wine = sys.platform == "win32" and hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")
not_under_wine = pytest.mark.skipif(is_wine, reason="wine lacks links, taskkill or trio's polling")

both_owners = pytest.mark.both_owners
thread_owner_only = pytest.mark.thread_owner_only

_numbers = itertools.count()


@functools.cache
def loaded_for(path, owner):
    """Return the globals of a test module that declares its variables at the top, with `OWNER`."""
    return runpy.run_path(path, {"OWNER": owner}, f"{Path(path).stem}_for_{owner}")


def seeds(count):
    return [pytest.param(i, marks=[pytest.mark.thorough] * (i >= 3)) for i in range(count)]


def unique_name(stem="var"):
    """Variables live as long as the process, so each test declares its own."""
    return f"tests.{stem}{next(_numbers)}"


class Value:
    """A value that can be watched through a weak reference."""


def on_new_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result(timeout=60)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)


def tree(folder):
    """Map each file below `folder` to its text, and follow no link."""
    files = [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]
    return {file: file.read_text() for file in files if not file.is_symlink()}


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def run(*command, env=None, check=True, timeout=300, **options):
    result = subprocess.run(
        [str(word) for word in command],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )
    if check:
        assert result.returncode == 0, f"{result.stdout}\n{result.stderr}"
    return result


def run_python(code, *flags, **options):
    return run(sys.executable, *flags, "-c", textwrap.dedent(code), **options)


def run_example(name, *args, **options):
    return run(sys.executable, ROOT / "examples" / name, *args, **options).stdout


def run_installed_tests(plugin, modules, folder, check=True):
    """Run another project's tests under `plugin` and not our settings. Return those that passed."""
    modules = [*modules, *["-p", "matplotlib_without_images"] * ("matplotlib" in modules[0])]
    path = os.pathsep.join(str(ROOT / name) for name in ("tests", "examples"))
    command = sys.executable, "-m", "pytest", "-qrp", "-p", plugin, "-p", "no:cacheprovider"
    result = run(
        *command,
        "--pyargs",
        *modules,
        cwd=folder,
        env={"PYTHONPATH": path},
        timeout=900,
        check=check,
    )
    return sorted(re.findall(r"^PASSED (.*)", result.stdout, re.M))
