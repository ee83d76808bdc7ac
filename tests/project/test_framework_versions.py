"""The versions that the code trusts are those that pyproject.toml has tested."""

import importlib
import re

import pytest
from support import ROOT


@pytest.mark.parametrize("name", ["jax", "tensorflow", "torch"])
def test_the_versions_that_are_trusted_are_those_that_are_run(name):
    internals = importlib.import_module(f"hotscope._frameworks.{name}")
    project = (ROOT / "pyproject.toml").read_text("utf-8")
    # `make test-versions` runs the groups that name a CPython.
    pins = re.findall(rf'^"{name}-[\d.]+" = \["[\w-]+==([\d.]+)".* # CPython \d', project, re.M)
    assert tuple(pins) == internals.TESTED
    bound = re.search(rf'^{name} = \["{name}>=([\d.]+)"\]', project, re.M)[1]
    assert bound == internals.OLDEST.removesuffix(".0")
