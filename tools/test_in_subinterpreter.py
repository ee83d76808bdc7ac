"""Runs the suite in a subinterpreter with a GIL of its own, which must fall back to the pure core.

Needs CPython 3.14 or newer.
"""

import os
import sys

import _interpreters

os.environ["HOTSCOPE_BACKEND"] = ""

import hotscope

assert hotscope.backend == "native"

# These need the main interpreter: for signals, fork, tracemalloc, greenlet, NumPy or Hypothesis.
LEFT_OUT = ["preemption", "stress", "caches/test_cache_properties.py", "test_concurrent.py"]
LEFT_OUT += ["contexts/test_caches.py", "contexts/test_runtimes.py", "variables/test_followers.py"]
LEFT_OUT += [
    "caches/test_interrupts.py",
    "carry/test_processes.py",
    "contexts/test_growth.py",
    "keys/test_numpy_signatures.py",
    "requests/test_runtimes.py",
    "requests/test_state_machine.py",
    "sources/test_answers.py",
    "sources/test_interleaving.py",
    "variables/test_sets.py",
    "variables/test_state_machine.py",
]
ARGUMENTS = ["-p", "no:faulthandler", "-p", "no:hypothesispytest"]
ARGUMENTS += [f"--ignore=tests/{name}" for name in LEFT_OUT]
CODE = f"""
import os, hotscope, pytest
assert hotscope.backend == "pure"
os.environ["HOTSCOPE_BACKEND"] = "pure"
assert pytest.main({ARGUMENTS + sys.argv[1:]}) == 0
"""

config = _interpreters.new_config("isolated", allow_daemon_threads=True, allow_exec=True)
with hotscope.save_context(None):
    failure = _interpreters.exec(_interpreters.create(config), CODE)
    assert hotscope.in_save_context()
if failure:
    print(failure.errdisplay, file=sys.stderr)
sys.stdout.flush()
os._exit(1 if failure else 0)  # The suite's mock server still runs in the subinterpreter.
