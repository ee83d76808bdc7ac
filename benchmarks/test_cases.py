"""The same cases under pytest-benchmark, for its statistics and its comparison of runs."""

import pytest
import suites
from harness import Case, cases_of

STATEMENTS_PER_CALL = 200

CASES = [
    pytest.param(case, id=case.name.replace("`", ""), marks=pytest.mark.benchmark(group=name))
    for name in suites.NAMES
    if name != "contexts"  # which would slow the others by being imported
    for case in cases_of(suites.targets_of(name))
    if isinstance(case, Case)
]


@pytest.mark.parametrize("case", CASES)
def test_case(benchmark, case):
    benchmark.extra_info["statements per call"] = STATEMENTS_PER_CALL
    with case.context():
        benchmark(case.timer.timeit, STATEMENTS_PER_CALL // case.unroll)
