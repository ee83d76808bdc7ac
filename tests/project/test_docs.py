import re

import pytest
from support import docs

PROGRAMS = docs.programs(frameworks=False)


@pytest.mark.parametrize("page", PROGRAMS)
def test_the_snippets_run_cleanly(page, tmp_path):
    assert not re.search("Warning|Traceback", docs.run_program(PROGRAMS[page], tmp_path).stderr)


@pytest.mark.parametrize("page", docs.pages(), ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
