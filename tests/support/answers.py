"""A getter's answers whose digests are pinned. Each digest names this module."""

import collections
import dataclasses
import enum
import pathlib

import hotscope

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Frozen:
    x: object = 0


class Color(enum.Enum):
    RED = 1


_shared = [1]
ANSWERS = [
    ((1, 2), (float, None)),
    [_shared, _shared, {"a": {2}}, ([],), collections.OrderedDict(a=(1, (2,)))],
    Point(1, [2]),
    Point(1, (2, (3,))),
    [Frozen((1, Frozen())), Color.RED, pathlib.PurePosixPath("a"), collections.Counter("a")],
    Frozen(),
    int,
]


@hotscope.tracked
def answer(key):
    return ANSWERS[key.x[0]]


def digests():
    for i in range(len(ANSWERS)):
        with hotscope.record() as reads:
            answer(Frozen((i, int)))
        yield reads.key().digest()[:8]
