"""The types that tests/test_public_api.py checks with mypy."""

import json
import shutil
import sys

import pytest
from support import ROOT, run


@pytest.mark.slow
def test_pyright_sees_users_types(tmp_path):
    shutil.copy(ROOT / "tests" / "data" / "users_types.py", tmp_path)
    settings = {"extraPaths": [str(ROOT / "src")], "reportUnnecessaryTypeIgnoreComment": "error"}
    (tmp_path / "pyrightconfig.json").write_text(json.dumps(settings))
    command = sys.executable, "-m", "pyright", "--pythonpath", sys.executable
    # Without this, the launcher asks the package index for a newer version.
    result = run(*command, cwd=tmp_path, env={"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"})
    assert "0 errors" in result.stdout
