"""StackReader: one partition as a read found it, in the forms in which users get their messages."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from kvgraph.arrays.items import Batch, Column, Piece, concatenate
from kvgraph.arrays.ragged import Bytes
from kvgraph.stores.changes import SMALL_CHANGE
from kvgraph.stores.codec import Codec
from kvgraph.stores.fences import Id
from kvgraph.stores.ids import IdRange, IdType, Selection
from kvgraph.stores.leaves import Span
from kvgraph.stores.levels import Stack, StoreSetting
from kvgraph.stores.merging import combined, whole_vertices
from kvgraph.stores.rows import Grouped, common_ids, distinct, offsets_of, ranges, taken
from kvgraph.stores.runs import View


def joined_spans(codec: Codec, spans: list[Span], most: int, with_keys: bool) -> tuple[Any, Any]:
    """Return the keys, if they are asked for, and the last `most` messages of what `Stack.spans` gave."""
    spans = spans[::-1]
    messages = codec.messages_in(spans)
    is_in_order = all(
        leaf.key_at(stop - 1) <= following.key_at(start)
        for (leaf, _, stop), (following, start, _) in itertools.pairwise(spans)
    )
    first = max(len(messages) - most, 0)
    if is_in_order and not with_keys:
        return None, messages[first:]
    keys = np.frombuffer(
        bytearray().join([leaf.keys_of(start, stop) for leaf, start, stop in spans]), np.int64
    )
    if is_in_order:
        return keys[first:], messages[first:]
    order = keys.argsort(kind="stable")[first:]
    return keys[order], messages[order] if codec.width else [messages[row] for row in order.tolist()]


class StackReader:
    """It keeps the stack's runs, and the commit that they are read through, for as long as it lives."""

    def __init__(
        self, setting: StoreSetting, id_type: IdType, partition: int, stack: Stack, view: View
    ) -> None:
        self._setting = setting
        self._id_type = id_type
        self._kind = setting.messages.kind
        self._partition = partition
        self._stack = stack
        self._view = view

    def rows(self, ids: Selection) -> Iterator[Grouped]:
        """Return the messages of some ids as they are stored. A read of a few ids uses no kernel."""
        compiled = isinstance(ids, IdRange) or len(ids) > SMALL_CHANGE
        return self._stack.read(self._view, ids, self._setting.space, compiled)

    def batches(self, rows: Iterator[Grouped], whole: bool) -> Iterator[Batch]:
        """Fold the messages if there is a combiner, or else join up the vertices if they must be `whole`."""
        batches = (self.batch(each) for each in rows)
        if self._setting.folding:
            return combined(batches, self._setting.folding.combiner, self._name)
        return whole_vertices(batches, self._setting.space.budget, self._name) if whole else batches

    def batch(self, rows: Grouped) -> Batch:
        return Batch(self._id_type.public(rows.ids), rows.offsets, rows.messages)

    def piece(self, rows: Grouped) -> Piece:
        """Return messages with an id for each."""
        groups = np.arange(len(rows.ids)).repeat(np.diff(rows.offsets))
        return Piece(self._id_type.public(taken(rows.ids, groups, compiled=True)), rows.messages)

    def count(self, vertex: Id) -> int:
        return sum(rows.size for rows in self.rows(_column_of(vertex)))

    def streamed(self, vertex: Id, least: int, most: int, with_keys: bool) -> tuple[Any, Any]:
        """`joined_spans` under the budget, for an id past `MAX_POINT_READ` or one that needs the combiner."""
        total = (
            sum(rows.size for rows in self._from_key(vertex, least, 0)) if most < self._stack.stored else 0
        )
        skipped = max(total - most, 0)
        batches = list(self.batches(self._from_key(vertex, least, skipped), whole=True))
        messages = batches[0].messages if batches else self._kind.zeros(0)
        if self._kind.varying:
            messages = list(messages)
        if not with_keys:
            return None, messages
        keys = self._setting.space.budget.allocate(len(messages), np.dtype(np.int64), "the keys of one id")
        start = 0
        for rows in self._from_key(vertex, least, skipped):
            keys[start : start + rows.size] = rows.keys
            start += rows.size
        return keys, messages

    def gathered(self, asked: Column) -> Batch:
        """Return a batch with a group, which may be empty, for each of some ids in any order."""
        public = self._id_type.public(asked.copy())
        if not len(asked):
            return Batch(public, np.zeros(1, np.int64), self._kind.zeros(0))
        compiled = len(asked) > SMALL_CHANGE
        wanted, places = distinct(asked, compiled)
        counts = np.zeros(len(wanted), np.int64)
        found = []
        for batch in self.batches(self.rows(wanted), whole=False):
            _, positions = common_ids(self._id_type.column(batch.ids), wanted, compiled)
            counts[positions] += np.diff(batch.offsets)
            found.append(batch.messages)
        messages = concatenate(found or [self._kind.zeros(0)])
        if np.array_equal(places, np.arange(len(asked))):
            return Batch(public, offsets_of(counts), messages)
        # Copy each vertex's messages to every place at which it was asked for.
        positions, offsets = ranges(offsets_of(counts)[places], counts[places])
        return Batch(public, offsets, taken(messages, positions, compiled))

    def _from_key(self, vertex: Id, least: int, skipped: int) -> Iterator[Grouped]:
        """Yield an id's messages with keys from `least` on, but for the first `skipped` of those."""
        for rows in self.rows(_column_of(vertex)):
            below = rows.count_below(vertex, least)
            start = min(below + skipped, rows.size)
            skipped -= start - below
            if start < rows.size:
                yield rows.part(start, rows.size)

    def _name(self, vertex: Any) -> str:
        shown = repr(vertex) if isinstance(vertex, str | bytes) else vertex
        return f"vertex {shown} in partition {self._partition}"


def _column_of(vertex: Id) -> Column:
    return np.array([vertex]) if isinstance(vertex, int) else Bytes.of([vertex])
