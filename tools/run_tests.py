"""Runs a part of the tests on each core. The Makefile, CI and the workflows all come through here.

python tools/run_tests.py quick|slow|all [options] [arguments for pytest]
"""

import argparse
import os
import shlex
import subprocess
import sys

# The markers are explained in pyproject.toml.
PARTS = {
    "quick": "not (slow or thorough or packaging)",
    "slow": "slow or thorough or packaging",
    "all": "not packaging",
}

parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0], allow_abbrev=False)
parser.add_argument("part", choices=PARTS)
parser.add_argument("--only", default="", help="a marker expression that narrows the part")
parser.add_argument("--cores", default="native pure")
parser.add_argument("--command", type=shlex.split, help="what to run in place of pytest")
options, for_pytest = parser.parse_known_args()

for core in options.cores.split():
    # The packaging tests build both cores themselves.
    conditions = [PARTS[options.part], options.only, "not packaging" * (core == "pure")]
    markers = " and ".join(f"({condition})" for condition in conditions if condition)
    command = [*(options.command or [sys.executable, "-m", "pytest"]), "-m", markers, *for_pytest]
    if status := subprocess.call(command, env={**os.environ, "HOTSCOPE_BACKEND": core}):
        sys.exit(status)
