import copy
import io
import pickle
import sys
import threading

import cloudpickle
import pytest
from support import ROOT, both_owners, run_python, tasks, unique_name

import hotscope
from hotscope import _pickling, snapshot

pytestmark = both_owners

each_pickler = pytest.mark.parametrize("pickler", [pickle, cloudpickle], ids=lambda m: m.__name__)


def in_new_process(data, code):
    prelude = f"import pickle, hotscope\nloaded = pickle.loads({data!r})\n"
    env = {"PYTHONPATH": str(ROOT / "tests"), "HOTSCOPE_BACKEND": "pure"}
    return run_python(prelude + code, env=env).stdout.strip()


@each_pickler
def test_variables_and_what_names_them_pickle_by_name(pickler, var, flag, stack):
    for thing in (var, flag, stack, hotscope.saving.SAVE_OPTIONS, hotscope.UNSET):
        assert pickle.loads(pickler.dumps(thing)) is copy.deepcopy(thing) is thing
    get, keys, scope = pickle.loads(
        pickler.dumps((stack.get, hotscope.KeyBuilder(stack), stack.push(1)))
    )
    with scope:
        assert get() == (1,) == keys.key().items()[0][1]


@each_pickler
def test_a_snapshot_loads_where_its_modules_are_not_yet_imported(pickler):
    data = pickler.dumps(tasks.carried(tasks.read))
    assert in_new_process(data, "print(loaded())") == repr(tasks.CARRIED)


def test_a_pickled_snapshot_carries_changed_defaults_as_bindings(var, other, stack):
    local = hotscope.Var(unique_name(), 0, propagate=False)
    for variable in (var, local, stack):
        variable.set_default(["changed"])
    with stack.push("pushed"):
        data = pickle.dumps(snapshot())
    for variable in (var, local, stack):
        variable.set_default(["later"])
    loaded = pickle.loads(data)
    assert [loaded.run(v.get) for v in (var, local, stack)] == [
        ["changed"],
        ["later"],
        ("changed", "pushed"),
    ]
    assert other.name not in dict(loaded.items())


def test_a_declaration_takes_over_from_a_stand_in():
    name = unique_name()
    var = eval(
        "hotscope.Var(name, 'first')", {"hotscope": hotscope, "name": name, "__name__": "no.such"}
    )
    with var.scope("bound"):
        data = pickle.dumps((snapshot(), var))
    code = f"""
taken, var = loaded
print(var.get(), hotscope.Var({name!r}, "second") is var, var.get(), taken.run(var.get))
"""
    assert in_new_process(data, code) == "first True second bound"


@pytest.mark.parametrize(
    ("pickler", "value"),
    [(pickle, threading.Lock()), (cloudpickle, threading.Lock()), (pickle, lambda: 1)],
)
def test_a_value_that_cannot_be_pickled_raises_the_picklers_own_error(pickler, value, var, other):
    with pytest.raises((TypeError, pickle.PicklingError)) as alone:
        pickler.dumps(value)
    with other.scope(1), var.scope(value), pytest.raises(alone.type) as carried:
        pickler.dumps(hotscope.propagate(print))
    assert str(carried.value) == str(alone.value)
    if sys.version_info >= (3, 14):
        assert any(var.name in note for note in carried.value.__notes__)


def test_describe_shows_what_does_not_pickle_and_propagate_false_leaves_it_behind(var, other):
    local, lock = hotscope.Var(unique_name(), None, propagate=False), threading.Lock()
    with other.scope(lock):
        (row,) = [row for row in hotscope.describe().splitlines() if f"{other.name} " in row]
        assert "<unlocked" in row and row.split()[-1] == "scope"
    with var.scope("carried"), local.scope(lock):
        data = pickle.dumps(snapshot())
    assert pickle.loads(data).run(lambda: (var.get(), local.get())) == ("carried", None)


def test_each_value_is_pickled_once(var):
    class Counted:
        def __reduce__(self):
            calls.append(self)
            return int, ()

    calls = []
    with var.scope(Counted()):
        pickle.dumps((snapshot(), hotscope.propagate(print, only=[var])))
    assert len(calls) == 1


def test_cloudpickle_takes_what_it_can(var):
    with var.scope(lambda: 7):
        data = cloudpickle.dumps(snapshot())
    assert pickle.loads(data).run(var.get)() == 7


def test_a_value_may_hold_its_own_snapshot(var):
    with var.scope(holder := []):
        holder.append(snapshot())
    loaded = pickle.loads(pickle.dumps(holder[0]))
    assert loaded.run(var.get) == [loaded]


@pytest.mark.parametrize("what", ["snapshot", "variable"])
def test_a_newer_format_fails_clearly(var, what):
    load, (_, *payload) = (snapshot() if what == "snapshot" else var).__reduce__()
    with pytest.raises(pickle.UnpicklingError, match=r"format 9.*upgrade hotscope"):
        load(9, *payload)


def test_a_variable_of_another_kind_is_refused(var):
    with pytest.raises(pickle.UnpicklingError, match=f"{var.name}.*as a Flag"):
        _pickling.load_variable(1, var.name, "elsewhere", "Flag", True, None)


def test_a_default_that_was_put_back_does_not_travel():
    var = hotscope.Var(unique_name(), threading.Lock())
    var.set_default(var.set_default("changed"))
    assert pickle.loads(pickle.dumps(snapshot())).items() == ()


class ByReference(pickle.Pickler):
    def persistent_id(self, thing):
        return "lock" if thing is LOCK else None


class ByReferenceInPython(pickle._Pickler):
    persistent_id = ByReference.persistent_id


class ByOverride(pickle.Pickler):
    def reducer_override(self, thing):
        return (the_lock, ()) if thing is LOCK else NotImplemented


class Loader(pickle.Unpickler):
    def persistent_load(self, name):
        return LOCK


LOCK = threading.Lock()


def the_lock():
    return LOCK


@pytest.mark.parametrize("pickler", [ByReference, ByReferenceInPython, ByOverride])
def test_a_custom_pickler_may_take_what_the_standard_one_cannot(var, pickler):
    with var.scope([LOCK]):
        pickler(file := io.BytesIO()).dump(snapshot())
    assert Loader(io.BytesIO(file.getvalue())).load().run(var.get) == [LOCK]


def test_loading_a_task_again_leaves_its_stand_in_and_its_caches_alone():
    names = {"hotscope": hotscope, "name": unique_name(), "__name__": "no.such"}
    first = pickle.dumps(eval("hotscope.Var(name, {'a': 1})", names))
    second = pickle.dumps(eval("hotscope.Var(name, {'a': 2})", names))
    code = f"""
cached = hotscope.trace_cache(loaded.get)
for data in [{first!r}] * 5 + [{second!r}]:
    pickle.loads(data), cached()
print(cached(), cached.cache_info().misses)
"""
    assert in_new_process(first, code) == "{'a': 2} 2"
