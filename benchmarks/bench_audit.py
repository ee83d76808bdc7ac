"""Real test suites under the audit, against their own time."""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import Target, is_installed, timed

SUITES = {
    "matplotlib": "-p matplotlib_without_images matplotlib.tests.test_legend",
    "dask": "dask.array.tests.test_rechunk",
    "pandas": "pandas.tests.reshape.test_pivot",
    "sklearn": "sklearn.tests.test_pipeline",
}


def run(tests, *prefix):
    command = sys.executable, *prefix, "-m", "pytest", "-q", "--pyargs", *tests.split()
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1] / "tests")}
    with tempfile.TemporaryDirectory() as folder:
        output = subprocess.run(command, cwd=folder, env=env, capture_output=True).stdout
    assert b" passed" in output, output


def suite(name, *arguments):
    return timed(name, lambda: functools.partial(run, *arguments))


def targets():
    for package, tests in SUITES.items():
        if is_installed(package):
            audited = suite(f"`{tests.split()[-1]}`, audited", tests, "-m", "hotscope.audit")
            yield Target(audited, suite("not audited", tests), at_most=1.3, max_rounds=3)
            recomputed = suite(
                "the same, with `--recompute`", tests, "-m", "hotscope.audit", "--recompute"
            )
            yield Target(recomputed, suite("not audited", tests), at_most=3, max_rounds=3)
