"""Runs a program under the audit."""

import json
import sys
import textwrap

from . import run


def audit(folder, code, *flags, args=(), env=None):
    """Return the finished process, with its JSON report as `report` and those `findings`."""
    (folder / "program.py").write_text(textwrap.dedent(code), "utf-8")
    command = sys.executable, "-m", "hotscope.audit", "--json", "report.json", *flags
    result = run(*command, "program.py", *args, cwd=folder, check=False, env=env)
    result.report = json.loads((folder / "report.json").read_text("utf-8") or "null")
    result.findings = result.report and result.report["findings"]
    return result


def kinds(result):
    assert "Traceback" not in result.stderr, result.stderr
    return {finding["function"]: finding["kind"] for finding in result.findings}
