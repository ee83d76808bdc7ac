"""A stale cache, the audit's finding, and the cure. It needs no framework."""

import subprocess
import sys
from pathlib import Path

import hotscope

FOLDER = Path(__file__).with_name("stale")


def show(*words):
    print(f"\n$ python {' '.join(words)}", flush=True)
    subprocess.run([sys.executable, *words], cwd=FOLDER, stderr=subprocess.STDOUT)


print(f"hotscope {hotscope.__version__}, {hotscope.backend} core")
for script in ("before.py", "after.py"):
    print(f"\n--- {script}\n{(FOLDER / script).read_text()}", end="")
    show("-m", "hotscope.audit", script)
