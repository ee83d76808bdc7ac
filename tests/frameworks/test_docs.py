import pytest
from support import docs

PROGRAMS = docs.programs(frameworks=True)


@pytest.mark.parametrize("page", PROGRAMS)
@pytest.mark.slow
def test_the_snippets_run(page, tmp_path):
    assert "Traceback" not in docs.run_program(PROGRAMS[page], tmp_path).stderr
