"""Runs a program under the audit."""

import json
import os
import sys
import textwrap

import pytest

from . import run

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="--recompute forks")


def audit(folder, code, *flags, args=(), env=None):
    """Return the finished process, with its JSON report as `report` and those `findings`."""
    (folder / "program.py").write_text(textwrap.dedent(code), "utf-8")
    command = sys.executable, "-m", "hotscope.audit", "--json", "report.json", *flags
    result = run(*command, "program.py", *args, cwd=folder, check=False, env=env)
    result.report = json.loads((folder / "report.json").read_text("utf-8") or "null")
    result.findings = result.report and result.report["findings"]
    return result


def kinds(result):
    assert not [note for note in result.report["notes"] if "was not checked" in note]
    assert "Traceback" not in result.stderr, result.stderr
    return {finding["function"]: finding["kind"] for finding in result.findings}
