"""Runs code with one of the ports in examples/ports switched in."""

import textwrap

from . import ROOT, run_python

PORTS = ROOT / "examples" / "ports"


def run_with(port, code, folder=None, **env):
    prelude = f"import ports.{port}\n" if port else ""
    env["PYTHONPATH"] = str(PORTS.parent)
    return run_python(prelude + textwrap.dedent(code), env=env, cwd=folder).stdout
