import tracemalloc

import numpy as np
import pytest
from support import native_only, run_python
from support.arrays import explained, signature

from hotscope import signature_of, trace_cache


def read_only(array):
    array.flags.writeable = False
    return array


class Quantity(np.ndarray):
    def __new__(cls, unit):
        quantity = np.zeros(2).view(cls)
        quantity.unit = unit
        return quantity


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (np.zeros((8, 4)), np.ones((8, 4)), None),
        (np.zeros(2, ">f4"), np.ones(2, ">f4"), None),
        (np.zeros((8, 4)), np.zeros((8, 5)), "x: shape (8, 4) -> (8, 5)"),
        (np.zeros(()), np.zeros(1), "x: shape () -> (1,)"),
        (np.zeros(2), np.zeros(2, "f4"), "x: dtype dtype('float64') -> dtype('float32')"),
        (np.zeros(2, "<f4"), np.zeros(2, ">f4"), "x: dtype dtype('float32') -> dtype('>f4')"),
        (np.zeros(2, "U1"), np.zeros(2, "U2"), "x: dtype dtype('<U1') -> dtype('<U2')"),
        (np.zeros((2, 2)), np.zeros((2, 2), order="F"), "x: strides (16, 8) -> (8, 16)"),
        (np.zeros(2), np.zeros(2)[::-1], "x: strides (8,) -> (-8,)"),
        (np.zeros(2), read_only(np.zeros(2)), "x: writeable True -> False"),
        (np.zeros(2), np.zeros(17, "u1")[1:].view("f8"), "x: aligned True -> False"),
        (np.broadcast_to(0, 2**59), np.broadcast_to(1, 2**59), None),
        (Quantity("m"), Quantity("m"), None),
        (Quantity("m"), Quantity("s"), "x.__dict__['unit']: 'm' -> 's'"),
        (np.ma.array([1], mask=[True]), np.ma.array([2], mask=[False]), None),
        (
            np.zeros(2),
            Quantity("m"),
            "x: ndarray((2,), dtype('float64')) -> Quantity((2,), dtype('float64'))",
        ),
        (np.int64(0), np.int64(1), "x: np.int64(0) -> np.int64(1)"),
        (np.float32("nan"), np.float32("nan"), None),
        (np.timedelta64(1, "m"), np.timedelta64(1, "m"), None),
    ],
)
def test_what_counts_of_an_array(before, after, expected):
    assert explained(before, after) == expected


def test_the_unit_of_a_time_counts():
    minute = np.timedelta64(1, "m")
    assert len({signature(t) for t in (minute, 2 * minute, np.timedelta64(60, "s"))}) == 3


@pytest.mark.skipif(np.__version__ < "2", reason="needs StringDType")
def test_the_dtype_that_owns_the_strings_of_an_array_is_not_kept():
    array = np.array(["data"], "T")
    made = signature(array, array[:])
    assert not any(token is array.dtype for token in made.tokens)
    assert made == signature(np.array(["one"], "T"), np.array(["other"], "T"))
    assert explained(array, array.astype(np.dtypes.StringDType(na_object=None)))


def test_a_rule_for_dtypes_holds_inside_arrays():
    run_python("""
        import numpy as np
        from hotscope import signature_of

        signature_of.register(np.dtype, lambda dtype: (dtype.str, dict(dtype.metadata)))
        m, s = (np.zeros(1, np.dtype("f4", metadata={"unit": unit})) for unit in "ms")
        assert signature_of(m) != signature_of(s)
    """)


def test_a_view_is_another_array():
    array = np.zeros(2)
    assert signature(array, array[:]) == signature(array, np.ones(2)) != signature(array, array)


def test_a_memory_map_does_not_count_by_its_file(tmp_path):
    assert explained(*(np.memmap(tmp_path / name, mode="w+", shape=2) for name in "ab")) is None


def test_an_array_at_the_limit_of_nesting_is_refused_by_either_core():
    tree = np.zeros(1)
    for _ in range(198):
        tree = [tree]
    signature(tree)
    with pytest.raises(ValueError, match="more than 200 deep"):
        signature_of([tree])


@native_only
def test_a_hit_allocates_nothing():
    cached = trace_cache(lambda tree, axis: None, key=signature_of)
    tree = {"x": [np.zeros((1000, 784)), np.zeros(3)], "rate": 0.5}
    cached(tree, axis=1), cached(tree, axis=1)
    tracemalloc.start()
    try:
        cached(tree, axis=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak == 0 and cached.cache_info().hits == 2


def test_no_array_library_is_imported():
    run_python("""
        import sys, hotscope

        hotscope.signature_of([object(), {"a": 1.5}])
        assert not {"numpy", "torch", "jax", "tensorflow"} & sys.modules.keys()
    """)
