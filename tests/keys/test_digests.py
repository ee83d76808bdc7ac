import dataclasses
import enum
import hashlib
import random

import pytest
from support import digested, run_python, unique_name
from support.digested import Point, Shape, digest_of

import hotscope
from hotscope import KeyBuilder, Var

PINNED = digested.pinned(needing_libraries=False)


@pytest.mark.parametrize("code", PINNED)
def test_a_digest_is_the_pinned_one(code):
    assert digest_of(eval(code, digested.NAMES)) == PINNED[code]


def test_the_format_is_as_documented():
    pair = b"str:12:pinned.value" + b"tuple:14:int:2:ffstr:0:"
    body = b"tuple:%d:%s" % (len(pair), pair)
    expected = hashlib.sha256(b"hotscope key 1\0tuple:%d:%s" % (len(body), body)).hexdigest()
    assert digest_of((255, "")) == expected


def test_unequal_keys_never_share_one():
    randomly = random.Random(0)
    atoms = [eval(code, digested.NAMES) for code in PINNED if "nan" not in code and code != "UNSET"]
    variable, seen = Var(unique_name()), {}

    def value(depth):
        if depth == 0 or randomly.random() < 0.3:
            return randomly.choice(atoms[: randomly.choice([12, None]) or len(atoms)])
        items = [value(depth - 1) for _ in range(randomly.randint(1, 2))]
        return randomly.choice([tuple, frozenset, lambda i: Point(i[0]), lambda i: Shape(i[0])])(
            items
        )

    for item in atoms + [value(2) for _ in range(2000)]:
        with variable.scope(item):
            key = KeyBuilder(variable).key()
        assert seen.setdefault(key.digest(), key) == key
    assert 500 < len(seen) < 2000


def test_names_count_but_their_order_does_not_and_key_functions_apply():
    a, b = Var(unique_name(), 1), Var(unique_name(), [1], key=len)
    digests = [KeyBuilder(*variables).key().digest() for variables in [(a, b), (b, a), (a,), (b,)]]
    assert digests[0] == digests[1] and len(set(digests)) == 3
    with b.scope([2]):
        key = KeyBuilder(b).key()
    assert key.digest() == digests[3] and key.digest() is key.digest()


@dataclasses.dataclass(frozen=True, eq=False)
class ByIdentity:
    x: int = 0


@dataclasses.dataclass(frozen=True)
class WithOwnEquality:
    def __eq__(self, other):
        return self is other


class Code(enum.IntEnum):
    KNOWN = 0

    @classmethod
    def _missing_(cls, value):
        member = int.__new__(cls, value)
        member._name_, member._value_ = "UNKNOWN", value
        return member


def test_members_that_an_enum_makes_up_differ():
    assert digest_of(Code(5)) == digest_of(Code(5)) != digest_of(Code(6))


def test_no_address_is_part_of_one():
    code = """
        import hotscope, hotscope.tracing
        with hotscope.record() as reads:
            hotscope.tracing.execution_context()
        print(reads.key().digest())
    """
    assert run_python(code).stdout == run_python(code).stdout
    with pytest.raises(TypeError, match="has no digest"):
        KeyBuilder(Var(unique_name(), object(), key=id)).key().digest()


def local_class():
    class Local:
        pass

    return Local


@pytest.mark.parametrize(
    "value",
    [
        object(),
        len,
        local_class(),
        ByIdentity(),
        WithOwnEquality(),
        type("Text", (str,), {})(),
        (1, range(2)),
    ],
    ids=["object", "function", "local class", "eq=False", "own __eq__", "subclass", "nested"],
)
def test_any_other_value_is_refused_and_key_is_the_remedy(value):
    variable = Var(unique_name(), value)
    with pytest.raises(TypeError, match=f"{variable.name}.*key="):
        KeyBuilder(variable).key().digest()
    Var(variable.name, value, key=lambda _: "named")
    assert len(KeyBuilder(variable).key().digest()) == 64


def test_a_scripts_class_is_refused():
    code = """
        import enum, hotscope
        mode = hotscope.Var("mode", enum.Enum("Mode", "FAST").FAST)
        hotscope.KeyBuilder(mode).key().digest()
    """
    assert "could not import __main__.Mode" in run_python(code, check=False).stderr


def test_save_options_have_one():
    keys = KeyBuilder(hotscope.saving.SAVING, hotscope.saving.VARIABLE_POLICY)
    with hotscope.save_context(hotscope.SaveOptions()):
        inside = keys.key()
    assert inside.digest() != keys.key().digest()
