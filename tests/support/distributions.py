"""Fixtures and helpers that build and install the project as its users do."""

import shutil
import sys

import pytest

from . import ROOT, run

# Optimizing would only slow these builds down.
AUTOMATIC = {"HOTSCOPE_BACKEND": "", "CFLAGS": "-O0"}


def pip(*arguments, **options):
    return run(sys.executable, "-m", "pip", *arguments, "--no-deps", "--no-cache-dir", **options)


def build_wheel(source, folder, env):
    pip("wheel", "--no-build-isolation", "-w", folder, source, env=env)
    return next(folder.glob("*.whl"))


def install(source, folder, *flags, env=AUTOMATIC, **options):
    return pip("install", "-v", "--target", folder / "site", source, *flags, env=env, **options)


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    copy = tmp_path_factory.mktemp("checkout")
    litter = shutil.ignore_patterns("*.so", "*.pyd", "*.egg-info", "__pycache__")
    for name in ("src", "csrc"):
        shutil.copytree(ROOT / name, copy / name, ignore=litter)
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture(scope="session")
def sdist(checkout, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    run(sys.executable, "-m", "build", "--sdist", "--no-isolation", "-o", folder, checkout)
    return next(folder.iterdir())


@pytest.fixture(scope="session")
def wheel(sdist, tmp_path_factory):
    return build_wheel(sdist, tmp_path_factory.mktemp("wheel"), AUTOMATIC)
