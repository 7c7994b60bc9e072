"""A partition as a stack of levels, oldest first: a log-structured merge tree (O'Neil et al., 1996).

A large change adds a level, and a small one edits the newest. A level is merged with all newer ones once they
hold as much as it does, or three times as much if it is large. So there is a logarithmic number of levels,
and a message is rewritten a logarithmic number of times.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kvgraph.arrays.items import Column, ItemType
from kvgraph.options import MIB
from kvgraph.stores.codec import Codec
from kvgraph.stores.fences import GREATEST_KEY, LEAST_KEY, Id
from kvgraph.stores.folding import Folding
from kvgraph.stores.ids import EVERY_ID, Selection
from kvgraph.stores.leaves import Span
from kvgraph.stores.merging import merged
from kvgraph.stores.rows import Grouped, common_ids, ranges
from kvgraph.stores.runs import MAX_POINT_READ, LargeVertexError, StoreRun, View
from kvgraph.stores.scratch import ScratchRun, ScratchSpace

#: A tombstone is a message of one byte. Its key is the greatest that it clears.
_TOMBSTONE_TYPE = ItemType(np.dtype(np.uint8))
TOMBSTONE = b"\0"
#: The most bytes that are read from a run at once, so that they stay in a core's cache.
_LARGEST_READ = MIB
#: A level of more bytes than this is merged only once newer ones hold `_PATIENCE` times as much. That halves
#: how often large commits rewrite their messages, for about two levels more.
_LARGE_LEVEL = MIB
_PATIENCE = 3
#: More messages than any id has.
ALL = 1 << 62


class StoreSetting:
    """What all partitions of a store share."""

    def __init__(
        self, integer_ids: bool, kind: ItemType, folding: Folding | None, space: ScratchSpace
    ) -> None:
        self.messages = Codec(integer_ids, kind)
        self.tombstones = Codec(integer_ids, _TOMBSTONE_TYPE)
        self.folding = folding
        self.space = space

    def folded(self, batches: Iterator[Grouped], compiled: bool) -> Iterator[Grouped]:
        """Return messages that are about to be stored, combined as far as that is exact."""
        return self.folding.early(batches, compiled) if self.folding else batches


class Level(NamedTuple):
    """Messages, and what they came after: the clearing of some messages in older levels."""

    messages: StoreRun | None = None
    tombstones: StoreRun | None = None
    #: The greatest key that is cleared for every id.
    expiry: int | None = None

    @property
    def runs(self) -> list[StoreRun]:
        return [run for run in (self.messages, self.tombstones) if run]

    @property
    def nbytes(self) -> int:
        return sum(run.facts.nbytes for run in self.runs)

    @property
    def largest_leaf(self) -> int:
        return max((run.facts.largest_leaf for run in self.runs), default=0)

    @property
    def is_in_scratch(self) -> bool:
        """Whether no commit holds any of its runs."""
        return all(isinstance(run, ScratchRun) for run in self.runs)

    @property
    def is_empty(self) -> bool:
        return self == (None, None, None)


#: Makes a run of some sorted messages, or None of none.
RunWriter = Callable[[Codec, Iterator[Grouped]], StoreRun | None]


class Stack(NamedTuple):
    """A partition. It never changes, so a read or a transaction can keep one."""

    levels: tuple[Level, ...] = ()
    #: How many messages the levels stand for. Messages that were combined early count as they were added.
    size: int = 0
    #: How many of the messages in the levels have been cleared by newer levels.
    dead: int = 0
    #: Whether the next commit is to merge all levels.
    compacting: bool = False

    @property
    def runs(self) -> list[StoreRun]:
        return [run for level in self.levels for run in level.runs]

    @property
    def nbytes(self) -> int:
        return sum(level.nbytes for level in self.levels)

    @property
    def stored(self) -> int:
        """The messages in the levels, dead or not."""
        return sum(level.messages.facts.messages for level in self.levels if level.messages)

    def spans(
        self, view: View, vertex: Id, prefix: bytes, least: int, greatest: int, most: int
    ) -> list[Span]:
        """Return each level's `StoreRun.spans`, newest level first, less what newer levels have cleared."""
        spans: list[Span] = []
        size = 0
        # The tombstones of the levels that have been passed. They are read only if an older run is.
        unread: list[StoreRun] = []
        for messages, tombstones, expiry in reversed(self.levels):
            if spans and most != ALL:
                least = max(least, _least_among_last(spans, most))
            while unread and messages and least <= messages.facts.greatest_key:
                least = max(least, _least_uncleared(unread.pop(), view, vertex, prefix))
            if least > greatest:
                break
            if messages and least <= messages.facts.greatest_key:
                found = messages.spans(view, vertex, prefix, least, greatest, most)
                spans += found
                if len(found) > 2:  # the leaves between the first and the last hold this id alone
                    size += sum([leaf.end for leaf, _, _ in found[1:-1]])
                    if size > MAX_POINT_READ:
                        raise LargeVertexError
            if expiry is not None:
                least = max(least, expiry + 1)
            if tombstones:
                unread.append(tombstones)
        return spans

    def streams(
        self,
        view: View,
        ids: Selection,
        levels: range,
        space: ScratchSpace,
        compiled: bool,
        through: int = GREATEST_KEY,
    ) -> list[Iterator[Grouped]]:
        """Return the messages of some ids in each of some levels, less what newer levels have cleared."""
        size = min(space.merge_room // (2 * len(levels) + 1), _LARGEST_READ)
        streams = []
        for number in levels:
            run = self.levels[number].messages
            if run:
                batches = run.read(view, ids, size, compiled, through)
                streams.append(_surviving(batches, self.levels[number + 1 :], view, compiled))
        return streams

    def read(self, view: View, ids: Selection, space: ScratchSpace, compiled: bool) -> Iterator[Grouped]:
        """Return the messages of some ids, in order. An id may go on in the next batch."""
        return merged(self.streams(view, ids, range(len(self.levels)), space, compiled), compiled)

    def first_in_scratch(self) -> int:
        """Return the level from which on all are in scratch space."""
        first = len(self.levels)
        while first > 0 and self.levels[first - 1].is_in_scratch:
            first -= 1
        return first

    def first_to_merge(self, oldest: int = 0) -> int:
        """Return the oldest level, from `oldest` on, that newer ones have outgrown; or else the newest."""
        first = len(self.levels) - 1
        newer = 0
        for number in reversed(range(oldest, len(self.levels))):
            size = self.levels[number].nbytes
            needed = _PATIENCE * size if size > _LARGE_LEVEL else size
            if newer >= needed:
                first = number
            newer += size
        return first

    @property
    def is_compact(self) -> bool:
        """Whether merging the levels would gain nothing."""
        return len(self.levels) <= 1 and not any(run.facts.edited for run in self.runs)

    @property
    def is_half_dead(self) -> bool:
        return self.dead > 0 and 2 * self.dead >= self.stored

    def merging(
        self, levels: range, view: View, setting: StoreSetting, write: RunWriter, compiled: bool
    ) -> Stack:
        """Return the stack with some neighbouring levels written as one."""
        old = Stack(self.levels[levels.start : levels.stop])
        survivors = 0

        def counted(batches: Iterator[Grouped]) -> Iterator[Grouped]:
            nonlocal survivors
            for rows in batches:
                survivors += rows.size
                yield rows

        batches = counted(merged(self.streams(view, EVERY_ID, levels, setting.space, compiled), compiled))
        level = Level(write(setting.messages, setting.folded(batches, compiled)))
        if levels.start > 0:  # there are older levels to clear
            runs = [each.tombstones for each in old.levels if each.tombstones]
            size = min(setting.space.merge_room // (2 * len(runs) + 1), _LARGEST_READ)
            streams = [run.read(view, EVERY_ID, size, compiled) for run in runs]
            tombstones = write(setting.tombstones, map(_greatest_of_each, merged(streams, compiled)))
            level = Level(level.messages, tombstones, _expiry(old.levels))
        middle = () if level.is_empty else (level,)
        kept = (*self.levels[: levels.start], *middle, *self.levels[levels.stop :])
        return Stack(kept, self.size, self.dead - (old.stored - survivors), self.compacting)


def _least_among_last(spans: list[Span], most: int) -> int:
    """Return the least key with which an older message could be among the last `most`, beside these."""
    if sum([stop - start for _, start, stop in spans]) < most:
        return LEAST_KEY
    return min([leaf.key_at(start) for leaf, start, _ in spans]) + 1


def _least_uncleared(tombstones: StoreRun, view: View, vertex: Id, prefix: bytes) -> int:
    """Return the least key of an id that a run of tombstones does not clear."""
    for leaf, row, _ in tombstones.spans(view, vertex, prefix, LEAST_KEY, GREATEST_KEY, 1):
        return leaf.key_at(row) + 1
    return LEAST_KEY


def tombstones_for(ids: Column, keys: int | np.ndarray) -> Grouped:
    """Return tombstones for distinct ascending ids."""
    return Grouped(ids, np.arange(len(ids) + 1), keys, np.zeros(len(ids), np.uint8))


def _greatest_of_each(tombstones: Grouped) -> Grouped:
    if isinstance(tombstones.keys, int):
        return tombstones_for(tombstones.ids, tombstones.keys)
    return tombstones_for(tombstones.ids, tombstones.keys[tombstones.offsets[1:] - 1])


def _expiry(levels: Sequence[Level]) -> int | None:
    return max((level.expiry for level in levels if level.expiry is not None), default=None)


def _surviving(
    batches: Iterator[Grouped], newer: Sequence[Level], view: View, compiled: bool
) -> Iterator[Grouped]:
    """Yield the messages that some newer levels have not cleared."""
    expiry = _expiry(newer)
    runs = [level.tombstones for level in newer if level.tombstones]
    if expiry is None and not runs:
        yield from batches
        return
    for rows in batches:
        keys = rows.key_array()
        kept = np.ones(rows.size, bool) if expiry is None else keys > expiry
        for run in runs:
            for tombstones in map(_greatest_of_each, run.read(view, rows.ids, _LARGEST_READ, compiled)):
                groups, _ = common_ids(rows.ids, tombstones.ids, compiled)
                counts = rows.offsets[groups + 1] - rows.offsets[groups]
                positions, _ = ranges(rows.offsets[groups], counts)
                kept[positions] &= keys[positions] > tombstones.key_array().repeat(counts)
        if kept.any():
            yield rows.where(kept, compiled)
