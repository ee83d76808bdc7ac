import ast
import os
import sys
import sysconfig
from pathlib import Path

import pytest
from support import ROOT, run

import hotscope

pytestmark = [
    pytest.mark.slow,
    pytest.mark.stress,
    pytest.mark.skipif(sys.platform != "linux", reason="written for Linux"),
]

SCRIPT = Path(__file__).with_name("scenarios.py")
NAMES = [
    node.name
    for node in ast.parse(SCRIPT.read_text()).body
    if isinstance(node, ast.FunctionDef) and "scenario" in map(ast.unparse, node.decorator_list)
]


@pytest.mark.parametrize("name", NAMES)
def test_scenario(name):
    if name.startswith("interrupts") and hotscope.backend == "pure":
        pytest.skip("a promise of the native core")
    takes_object_locks = hotscope.backend == "pure" and sysconfig.get_config_var("Py_GIL_DISABLED")
    if name.startswith("fork_while_threads_contend") and takes_object_locks:
        pytest.skip("any contended attribute can deadlock the child, as docs/cores.md says")
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT / "tests")]))
    result = run(sys.executable, SCRIPT, name, env={"PYTHONPATH": path}, timeout=120)
    # An error on a thread or in a finalizer shows only on stderr.
    assert (result.stdout, result.stderr) == ("passed\n", "")
