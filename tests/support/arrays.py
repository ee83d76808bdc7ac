"""For the tests of signatures."""

import hotscope
from hotscope._core import core
from hotscope._core.pure import signatures as pure


class Array:
    """The least that the array API asks of an array."""

    def __init__(self, *shape, dtype="float32", device="cpu"):
        self.shape, self.dtype, self.device = shape, dtype, device

    def __array_namespace__(self):
        raise NotImplementedError


def signature(*args, **kwargs):
    """`signature_of`, once the core in use is seen to give the pure one's tokens."""
    ours, specified = hotscope.signature_of(*args, **kwargs), pure.signature(args, kwargs)
    assert core.same(tuple(ours.tokens), tuple(specified.tokens))
    return ours


def explained(before, after):
    """What a cache says of a call with `after`, or None if it is a hit."""
    cached = hotscope.trace_cache(lambda x: None, key=hotscope.signature_of)
    cached(before), cached(after)
    is_hit = cached.cache_info().hits == 1
    assert is_hit == (signature(before) == signature(after))
    return None if is_hit else cached.explain()
