"""The code, the extras, `make test-versions` and the manual agree on each framework's versions."""

import importlib
import re

import pytest
from support import ROOT


@pytest.mark.skipif(not (ROOT / "Makefile").exists(), reason="needs a checkout")
@pytest.mark.parametrize("name", ["jax", "tensorflow", "torch"])
def test_the_versions_that_are_trusted_are_those_that_are_run(name):
    internals = importlib.import_module(f"hotscope._frameworks.{name}")
    project, makefile, page = (
        (ROOT / path).read_text("utf-8")
        for path in ("pyproject.toml", "Makefile", f"docs/{name}.md")
    )
    groups = dict(re.findall(rf'^"({name}-[\d.]+)" = \["[\w-]+==([\d.]+)"', project, re.M))
    assert tuple(groups.values()) == internals.TESTED
    assert list(groups) == re.findall(rf"({name}-[\d.]+)@", makefile)
    listed = re.search(r"The tests have run on (.*?)[(\n]", page)[1]
    assert tuple(re.findall(r"\d+\.\d+\.\d+", listed)) == internals.TESTED
    bound = re.search(rf'^{name} = \["{name}>=([\d.]+)"\]', project, re.M)[1]
    assert bound == internals.OLDEST.removesuffix(".0")
