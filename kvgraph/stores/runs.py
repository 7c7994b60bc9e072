"""A run: messages in order of id, key and age, in leaves. Here is how any run is read, wherever it lies."""

from __future__ import annotations

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from kvgraph.arrays.items import Column
from kvgraph.stores.codec import Codec, LeafLot
from kvgraph.stores.fences import (
    BOTTOM,
    END_OF_ID,
    GREATEST_KEY,
    LEAST_KEY,
    TOP,
    Id,
    after_key,
    before_key,
    just_above,
    past_later_keys,
    prefix_of,
)
from kvgraph.stores.ids import EVERY_ID, IdRange, Selection
from kvgraph.stores.leaves import Leaf, Span, fences_of
from kvgraph.stores.rows import Grouped, common_ids, id_at, ids_below, longest_fence

#: The bytes of leaves that a read of one id may hold. It is outside the budget.
MAX_POINT_READ = 1 << 22
#: The commit through which a durable run is read. Other runs ignore it.
View = Any


class LargeVertexError(Exception):
    """An id has too many messages for a point read. They have to be streamed, under the budget."""


@dataclass
class RunFacts:
    """What is known of a run without reading it."""

    #: The bytes at which a leaf is split.
    leaf_size: int
    leaves: int = 0
    messages: int = 0
    nbytes: int = 0
    #: Bounds, which removing messages does not tighten.
    largest_leaf: int = 0
    least_key: int = GREATEST_KEY
    greatest_key: int = LEAST_KEY
    longest_fence: int = 0
    #: Whether single leaves have been changed since it was written.
    edited: bool = False

    def watch(self, batches: Iterable[Grouped]) -> Iterator[Grouped]:
        """Yield the messages of a new run, and note their bounds."""
        for rows in batches:
            least = rows.keys if isinstance(rows.keys, int) else int(rows.keys.min())
            greatest = rows.keys if isinstance(rows.keys, int) else int(rows.keys.max())
            self.least_key = min(self.least_key, least)
            self.greatest_key = max(self.greatest_key, greatest)
            self.longest_fence = max(self.longest_fence, longest_fence(rows.ids))
            yield rows

    def count(self, leaf: Leaf, sign: int = 1) -> None:
        """Count a leaf in, or with the sign -1 out."""
        self.leaves += sign
        self.messages += sign * leaf.size
        self.nbytes += sign * leaf.end
        self.largest_leaf = max(self.largest_leaf, leaf.end)

    def count_lot(self, lot: LeafLot) -> None:
        self.leaves += len(lot.blocks)
        self.messages += lot.messages
        self.nbytes += sum(map(len, lot.blocks))
        self.largest_leaf = max(self.largest_leaf, *map(len, lot.blocks))

    def copy(self) -> Self:
        return type(self)(**vars(self))


class LeafList:
    """Leaves in memory, in order."""

    def __init__(self, leaves: Iterable[Leaf] = ()) -> None:
        self.leaves = list(leaves)
        self.highs = [leaf.high for leaf in self.leaves]

    def copy(self) -> LeafList:
        twin = LeafList()
        twin.leaves = self.leaves.copy()
        twin.highs = self.highs.copy()
        return twin

    def at(self, place: bytes) -> Leaf | None:
        """Return the leaf whose fences enclose a place, if it is in the list."""
        position = bisect_left(self.highs, place)
        if position < len(self.highs) and self.leaves[position].low < place:
            return self.leaves[position]
        return None

    def replace(self, old: Leaf, new: list[Leaf]) -> None:
        """Put some leaves where another belongs, and take that one out if it is in the list."""
        high = old.high
        start = bisect_left(self.highs, high)
        stop = start + 1 if self.highs[start : start + 1] == [high] else start
        self.leaves[start:stop] = new
        self.highs[start:stop] = [leaf.high for leaf in new]


class StoreRun(ABC):
    """A run never changes once a stack holds it. An edit changes a copy, which shares its leaves."""

    def __init__(self, codec: Codec, facts: RunFacts) -> None:
        self.codec = codec
        self.facts = facts

    @abstractmethod
    def leaf_at(self, view: View, place: bytes) -> Leaf:
        """Return the leaf whose fences enclose a place."""

    def blocks_from(self, view: View, place: bytes, count: int) -> list[bytes]:
        """Return the bytes of `leaf_at` and of some leaves that follow it, up to `count` in all."""
        return [self.leaf_at(view, place).block]

    def spans(
        self, view: View, vertex: Id, prefix: bytes, least: int, greatest: int, most: int
    ) -> list[Span]:
        """Return an id's last `most` messages with keys in `least`..`greatest`, last span first."""
        spans = []
        size = 0
        place = prefix + END_OF_ID if greatest == GREATEST_KEY else after_key(prefix, greatest)
        while most:
            leaf = self.leaf_at(view, place)
            _, start, stop = leaf.find(vertex, least, greatest)
            if stop - start >= most:
                spans.append((leaf, stop - most, stop))
                return spans
            if start < stop:
                spans.append((leaf, start, stop))
            if start > 0:
                return spans
            place = leaf.low  # which is the upper fence of the leaf before
            if place < before_key(prefix, least):
                return spans
            most -= stop - start
            size += leaf.end
            if size > MAX_POINT_READ:
                raise LargeVertexError
        return spans

    def _blocks_in(
        self, view: View, ids: IdRange, most: int, through: int = GREATEST_KEY
    ) -> Iterator[list[bytes]]:
        """Yield the leaves that may hold a range of ids, up to `most` at a time."""
        place = just_above(BOTTOM) if ids.start is None else prefix_of(ids.start)
        end = TOP if ids.stop is None else prefix_of(ids.stop)
        count = most if ids.stop is None and through == GREATEST_KEY else 1
        held: list[bytes] = []
        while place <= end:
            held += self.blocks_from(view, place, count - len(held))
            _, high = fences_of(held[-1])
            passed = past_later_keys(high, through)
            place = just_above(passed)
            if len(held) >= count or place > end:
                count = min(4 * count, most) if passed == high else max(count // 2, 1)
                yield held
                held = []

    def all_leaves(self, view: View) -> Iterator[Leaf]:
        return (Leaf(block) for lot in self._blocks_in(view, EVERY_ID, 1) for block in lot)

    def count_messages(self, view: View) -> int:
        """Read every leaf, and return how many messages they hold."""
        most = max(MAX_POINT_READ // self.facts.largest_leaf, 1)
        return sum(Leaf(block).size for lot in self._blocks_in(view, EVERY_ID, most) for block in lot)

    def read(
        self, view: View, ids: Selection, size: int, compiled: bool, through: int = GREATEST_KEY
    ) -> Iterator[Grouped]:
        """Yield the messages of some ids, about `size` bytes at a time. It may skip keys above `through`."""
        most = max(size // self.facts.largest_leaf, 1)
        if isinstance(ids, IdRange):
            lots = self._blocks_in(view, ids, most, through)
            batches = (_within(self.codec.decode_blocks(lot, compiled), ids) for lot in lots)
        else:
            lots = self._blocks_of(view, ids, most, through)
            batches = (_among(self.codec.decode_blocks(lot, compiled), ids, compiled) for lot in lots)
        return filter(None, batches)

    def _blocks_of(self, view: View, wanted: Column, most: int, through: int) -> Iterator[list[bytes]]:
        """Yield the leaves that may hold some ids. Where those are neighbours, it reads ahead."""

        def end_of(position: int) -> bytes:
            return prefix_of(id_at(wanted, position)) + END_OF_ID

        positions = range(len(wanted))
        position = 0
        passed = BOTTOM
        count = 1
        held: list[bytes] = []
        while position < len(wanted):
            place = max(prefix_of(id_at(wanted, position)), just_above(passed))
            blocks = self.blocks_from(view, place, count)
            low, _ = fences_of(blocks[0])
            _, high = fences_of(blocks[-1])
            count = min(2 * count, most) if low == passed else max(count // 4, 1)
            passed = past_later_keys(high, through)
            if end_of(position) <= passed:
                position += 1
            if position < len(wanted) and end_of(position) <= passed:
                position = bisect_left(positions, just_above(passed), position, key=end_of)
            held += blocks
            if len(held) >= most or position == len(wanted):
                yield held
                held = []


class EditableRun(StoreRun):
    """A run whose copies can be changed a leaf at a time."""

    @abstractmethod
    def replace(self, old: Leaf, new: list[Leaf]) -> None:
        """In a copy that no stack holds yet, put some leaves in the place of another."""


def _within(rows: Grouped | None, ids: IdRange) -> Grouped | None:
    """Return the messages in a range of ids, if there are any."""
    if rows is None:
        return None
    start = 0 if ids.start is None else int(rows.offsets[ids_below(rows.ids, ids.start)])
    stop = rows.size if ids.stop is None else int(rows.offsets[ids_below(rows.ids, ids.stop)])
    return rows.part(start, stop) if start < stop else None


def _among(rows: Grouped | None, wanted: Column, compiled: bool) -> Grouped | None:
    """Return the messages of some ascending ids, if there are any."""
    if rows is None:
        return None
    groups, _ = common_ids(rows.ids, wanted, compiled)
    return rows.of_ids(groups, compiled) if len(groups) else None
