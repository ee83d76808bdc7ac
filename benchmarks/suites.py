"""Finds the benchmark suites: the modules `bench_<name>.py`, each with a `targets()`."""

import importlib
import os
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path[:0] = str(HERE.parent / "tests"), str(HERE.parent / "examples")

import offline  # noqa: E402

offline.go_offline()
os.environ["HOTSCOPE_BACKEND"] = "native"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

NAMES = [
    "core",
    "caches",
    "misses",
    "options",
    "adoption",
    "tracked",
    "libraries",
    "carrying",
    "threads",
    "external",
    "compilers",
    "tensorflow",
    "tracers",
    "signatures",
    "checkpoints",
    "audit",
    "contexts",
]


def targets_of(name):
    return list(importlib.import_module(f"bench_{name}").targets())
