"""Where a cache keeps its entries. csrc/cache/index.h draws the decision tree.

An interrupt may cut a change short, so each step leaves a state that works: an entry joins the
eviction policy, then `entries`, then the tree, and leaves them in the opposite order.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from .entries import CacheEntry, Call
from .eviction import Eviction
from .values import token_of

Path = tuple[tuple[Any, int], ...]
OTHERWISE = None


class Branch:
    """Sorts the entries that begin with `prefix` by the hash of `source`, which comes next."""

    last_used: CacheEntry | None = None

    def __init__(self, prefix: Path, source: Any) -> None:
        self.prefix = prefix
        self.source = source
        self.children: Children = {}

    def label_of(self, path: Path) -> int | None:
        step = path[len(self.prefix) : len(self.prefix) + 1]
        return step[0][1] if step and step[0][0] is self.source else OTHERWISE


Children = dict[int | None, tuple[CacheEntry, ...] | Branch]


def _path_of(node: tuple[CacheEntry, ...] | Branch) -> Path:
    if isinstance(node, Branch):
        return node.prefix
    return tuple(zip(node[0].key._sources, node[0].key._hashes, strict=True))


def _hash_in_force(source: Any) -> int:
    try:
        return token_of(source, source._key, source._peek(), False)[1]
    except Exception:
        return 0  # No entry will hold, whichever is tried.


class Index:
    """Only one thread at a time may change it. Any may search meanwhile."""

    def __init__(self) -> None:
        self._roots: Children = {}
        self.entries: dict[int, CacheEntry] = {}
        self._eviction = Eviction()

    def newest_lock_held(self, count: int) -> list[CacheEntry]:
        """The entries that were added last, from the one that was used last on."""
        newest = list(itertools.islice(reversed(self.entries.values()), count))
        return sorted(newest, key=lambda entry: -entry._usage)

    def __contains__(self, call_hash: int) -> bool:
        return call_hash in self._roots

    def guess(self, call_hash: int) -> CacheEntry | None:
        """Return the entry that this call most likely wants."""
        root = self._roots.get(call_hash)
        return root[0] if type(root) is tuple else root and root.last_used  # type: ignore[union-attr,return-value]

    def candidates(self, call: Call) -> Iterator[CacheEntry]:
        """Yield the entries whose hashes are those of the call and of the values in force."""
        todo = [self._roots.get(call.hash)]
        while todo:
            node = todo.pop()
            if isinstance(node, Branch):
                label = _hash_in_force(node.source)
                todo += node.children.get(OTHERWISE), node.children.get(label)
            elif node is not None:
                yield from node

    def touch(self, entry: CacheEntry) -> None:
        self._eviction.note_hit(entry)
        root = self._roots.get(entry._call.hash)
        if type(root) is Branch and root.last_used is not entry:
            root.last_used = entry
            if id(entry) not in self.entries:
                root.last_used = None

    def _edges_to(self, entry: CacheEntry, path: Path) -> list[tuple[Children, int | None]]:
        """Return the edges from the root to where `path` leaves the tree."""
        edges: list[tuple[Children, int | None]] = [(self._roots, entry._call.hash)]
        node = self._roots.get(entry._call.hash)
        while isinstance(node, Branch) and path[: len(node.prefix)] == node.prefix:
            edges.append((node.children, node.label_of(path)))
            node = node.children.get(edges[-1][1])
        return edges

    def collisions(self, entry: CacheEntry) -> tuple[CacheEntry, ...]:
        """Return some entries, among them all that have the hashes of `entry`."""
        if entry._call.hash not in self._roots:
            return ()
        children, label = self._edges_to(entry, _path_of((entry,)))[-1]
        node = children.get(label, ())
        return () if isinstance(node, Branch) else node

    def add_lock_held(self, entry: CacheEntry, maxsize: int | None) -> list[CacheEntry]:
        """Return the entries that were evicted, to be released once the lock is."""
        evicted = []
        if maxsize is not None:
            while len(self.entries) >= maxsize and (
                old := self._eviction.victim_lock_held(self.entries)
            ):
                evicted.append(old)
                self.remove_lock_held(old)
            self._eviction.add_lock_held(entry)
        self.entries[id(entry)] = entry
        if self._roots.setdefault(entry._call.hash, alone := (entry,)) is not alone:
            self._add_beneath_root(entry)
            self.touch(entry)
        return evicted

    def _add_beneath_root(self, entry: CacheEntry) -> None:
        path = _path_of((entry,))
        children, label = self._edges_to(entry, path)[-1]
        node = children.get(label, ())
        if not isinstance(node, Branch) and (not node or _path_of(node) == path):
            children[label] = (entry, *node)
            return
        known = _path_of(node)
        differences = (i for i, (a, b) in enumerate(zip(known, path, strict=False)) if a != b)
        parting = next(differences, min(len(known), len(path)))
        branch = Branch(path[:parting], (known if parting < len(known) else path)[parting][0])
        branch.children = {branch.label_of(known): node, branch.label_of(path): (entry,)}
        children[label] = branch

    def remove_lock_held(self, entry: CacheEntry) -> None:
        is_alone = self._roots.get(entry._call.hash) == (entry,)
        edges = self._edges_to(entry, () if is_alone else _path_of((entry,)))
        for children, label in reversed(edges):
            node = children.get(label)
            if isinstance(node, Branch):
                if node.last_used is entry:
                    node.last_used = None
                if not node.children:
                    del children[label]
                elif len(node.children) == 1 and OTHERWISE in node.children:
                    children[label] = node.children[OTHERWISE]
            elif node is not None and entry in node:
                if len(node) > 1:
                    children[label] = tuple(other for other in node if other is not entry)
                else:
                    del children[label]
        self.entries.pop(id(entry), None)
