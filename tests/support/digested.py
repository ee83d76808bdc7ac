"""Values whose digests are pinned in tests/data/digests.txt. Their classes must keep this home."""

import dataclasses
import decimal
import enum
import fractions
import pathlib
import typing

import hotscope


class Colour(enum.Enum):
    RED = 1


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Point(typing.NamedTuple):
    x: object


@dataclasses.dataclass(frozen=True)
class Shape:
    x: object
    note: object = dataclasses.field(default_factory=object, compare=False)


NAMES = {**globals(), "UNSET": hotscope.UNSET, "nan": float("nan"), "Path": pathlib.Path}
NAMES.update(Decimal=decimal.Decimal, Fraction=fractions.Fraction)
_VALUE = hotscope.Var("pinned.value")


def digest_of(value):
    with hotscope.scope({} if value is hotscope.UNSET else {_VALUE: value}):
        return hotscope.KeyBuilder(_VALUE).key().digest()


def pinned(needing_libraries):
    """Map each pinned expression to its digest."""
    lines = (pathlib.Path(__file__).parents[1] / "data" / "digests.txt").read_text("utf-8")
    rows = [line.split(" ", 1) for line in lines.splitlines()]
    return {code: d for d, code in rows if ("np." in code or "torch." in code) is needing_libraries}
