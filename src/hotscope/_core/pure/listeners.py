"""Telling a read to some recordings."""

from __future__ import annotations

from typing import Any

from .. import shared
from ..shared import EFFECTS, EVERYTHING, SHARED, TWO_ANSWERS
from ..shared.equality import SCALARS
from .chain import Audience
from .copies import may_have_contents
from .reads import Read, ReadOfBoth
from .values import same


def running_part(audience: Audience) -> Audience:
    """Replace each recording that has ended with its outer ones, and list each only once."""
    members: dict[Any, int] = {}
    todo = list(audience)
    for recording, hears in todo:
        if recording.is_running:
            members[recording] = members.get(recording, 0) | hears
        else:
            todo += [(outer, hears & its) for outer, its in recording.outer if hears & its]
    return tuple(members.items())


def tell(members: Audience, read: Read) -> None:
    todo = [(members, read)]
    for members, read in todo:
        for recording, hears in members:
            if hears & read.kind != read.kind:
                parts = tuple(read.defaults()) if hears & SHARED else ()
                if isinstance(read, ReadOfBoth) and hears & read.kind:
                    parts = *read.side(hears & read.kind, recording.level), *parts
            elif read.level >= recording.level:
                parts = read.parts_outside(recording.level)
            elif _keep(recording, read):
                continue
            else:
                todo.append((recording.outer, read))
                continue
            for part in parts:
                tell(((recording, EVERYTHING),), part)


def _keep(recording: Any, read: Read) -> bool:
    """Return False if the outer recordings must be told instead."""
    if read.made_at > recording._started_at and id(recording) in read.source.makers:
        return True
    if not recording.is_running:
        return False
    if read.kind == EFFECTS:
        if recording._effects.setdefault(read.source, read).level > read.level:
            recording._effects[read.source] = read
        return bool(recording.is_running)
    earlier = recording._reads.setdefault(read.source, read)
    if earlier is read and id(type(read.value)) not in SCALARS:
        if read.source._key is not None or may_have_contents(read.value):
            shared.keys.note_contents(recording, read.source, read.value)
    if earlier is read or (earlier.level == read.level and same(earlier.value, read.value)):
        return bool(recording.is_running)
    if read.kind == SHARED and read.source._is_polled:
        # The call may have changed it for itself.
        shared.polling.note_other_answer(recording, read.source, earlier.value, read.value)
        return True
    recording.mark_uncacheable(TWO_ANSWERS.format(read.source.name))
    return False
