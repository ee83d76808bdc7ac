"""CPython's own tests of `lru_cache`, where they are installed, run on `trace_cache`."""

import importlib.util
import json

import pytest
from support import ROOT, run_python

import hotscope

# The tests that may fail, each with the words by which the manual lists that difference.
DIFFERENCES = {
    "test_lru_with_maxsize_negative": "A negative `maxsize`",
    "test_lru_cache_typed_is_not_recursive": "Types always count, inside tuples too",
    "test_common_signatures": "Have annotations",
}
if hotscope.backend == "pure":
    DIFFERENCES["test_lru_reentrancy_with_len"] = "put in `builtins`"

PROGRAM = """
import functools, json, types, unittest, hotscope
from hotscope._core.shared import waiting
from test import test_functools

waiting.MAX_WAIT_SECONDS = 0.05
module = types.SimpleNamespace(**{**vars(functools), "lru_cache": hotscope.trace_cache})


@hotscope.trace_cache()
def cached_func(x, y):
    return 3 * x + y


class Test(test_functools.TestLRU, unittest.TestCase):
    module = module
    cached_func = (cached_func,)

    @hotscope.trace_cache()
    def cached_meth(self, x, y):
        return 3 * x + y

    @staticmethod
    @hotscope.trace_cache()
    def cached_staticmeth(x, y):
        return 3 * x + y


result = unittest.TestResult()
unittest.defaultTestLoader.loadTestsFromTestCase(Test).run(result)
failed = {getattr(test, "test_case", test).id().rpartition(".")[2]: text
          for test, text in result.failures + result.errors}
print(json.dumps([result.testsRun, failed]))
"""


def has_cpythons_tests():
    return importlib.util.find_spec("test") and importlib.util.find_spec("test.test_functools")


@pytest.mark.skipif(not has_cpythons_tests(), reason="this Python comes without its tests")
def test_only_the_differences_that_the_manual_lists_remain():
    count, failed = json.loads(run_python(PROGRAM).stdout)
    assert count >= 25
    assert {name: text for name, text in failed.items() if name not in DIFFERENCES} == {}
    manual = "".join(
        (ROOT / "docs" / page).read_text("utf-8") for page in ("caches.md", "cores.md")
    )
    assert [name for name in failed if DIFFERENCES[name] not in manual] == []
