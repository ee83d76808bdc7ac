import json
import sys
from pathlib import Path

import pytest
from support import ROOT, run

pytestmark = pytest.mark.thorough


@pytest.fixture(scope="module")
def findings():
    job = Path(__file__).with_name("parameter_server_job.py")
    return json.loads(run(sys.executable, job, env={"PYTHONPATH": str(ROOT / "tests")}).stdout)


def test_a_sharded_variable_that_is_read_inside_run_exports_its_live_numbers(findings):
    assert findings["ours"] == findings["live"] == [10, [1, 2, 3, 4]]
    assert findings["stock"] == [20, [1, 2, 1, 2]]


def test_a_distributed_table_is_the_coordinators_own_in_a_save(findings):
    assert findings["table"] == {"built": True, "coordinator's handle": False}
    assert findings["table in a save"] == {"built": False, "coordinator's handle": True}
    assert findings["exported lookup"] == 10
