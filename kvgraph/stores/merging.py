"""Streams of sorted batches: merging them, and joining up the vertices that are spread over several."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kvgraph.arrays.combiners import Combiner
from kvgraph.arrays.items import Batch, Piece, concatenate
from kvgraph.arrays.repeats import Repeats
from kvgraph.arrays.sorting import group_pieces
from kvgraph.storage.budget import Budget
from kvgraph.storage.process import BUFFER_POOL
from kvgraph.stores.runs import merge_windows


def selected(batch: Batch, mask: np.ndarray) -> Batch:
    """Return a new batch with the vertices that a mask marks."""
    counts = np.diff(batch.offsets)
    offsets = np.concatenate([[0], counts[mask].cumsum()])
    return Batch(batch.ids[mask], offsets, batch.messages[np.flatnonzero(mask.repeat(counts))])


def merged(streams: list[Iterator[Batch]]) -> Iterator[Batch]:
    """Merge streams of ascending ids, a batch at a time. A vertex's messages go by stream."""

    def as_piece(batch: Batch) -> Piece:
        return Piece(Repeats(batch.ids, batch.offsets[1:].astype(np.uint32)), batch.messages)

    def as_batch(pieces: list[Piece]) -> Batch:
        ids, messages = pieces[0]
        return group_pieces(pieces) if pieces[1:] else Batch(ids.ids, np.append(0, ids.ends), messages)

    if len(streams) == 1:
        return streams[0]
    return map(as_batch, merge_windows([map(as_piece, stream) for stream in streams], 0))


def whole_vertices(fragments: Iterator[Batch], budget: Budget, name: Callable[[int], str]) -> Iterator[Batch]:
    """Hold each batch's last vertex back until it is known to be complete."""
    vertex, size, reserved = np.empty(0, np.int64), 0, 0
    held: list[Any] = []

    def release() -> Iterator[Batch]:
        nonlocal reserved
        if size > budget.workspace:
            budget.options.require(size, f"the messages of {name(int(vertex[0]))}")
        messages = _drained(held)
        yield Batch(vertex, np.array([0, len(messages)]), messages)
        budget.charge(-reserved)
        reserved = 0

    try:
        for batch in fragments:
            last = len(batch.ids) - 1
            continues = int(size > 0 and batch.ids[0] == vertex[0])
            if continues:
                more = batch.part(0, 1).messages
                size += more.nbytes
                if size <= max(budget.options.room, budget.workspace):  # past that, only count for the error
                    held.append(more if last == 0 else more.copy())
                    if budget.is_large(size):
                        reserved += more.nbytes
                        budget.charge(more.nbytes)
                if last == 0:
                    continue
            if size:
                yield from release()
            vertex, held = batch.ids[last:].copy(), [batch.part(last, last + 1).messages.copy()]
            size = held[0].nbytes
            if continues < last:
                yield batch.part(continues, last)
        if size:
            yield from release()
    finally:
        budget.charge(-reserved)


def _drained(columns: list[Any]) -> Any:
    """Join columns, freeing each as it is copied, so that a hub's messages are not in memory twice."""
    if len(columns) == 1 or not isinstance(columns[0], np.ndarray):
        return concatenate(columns)
    stop = sum(map(len, columns))
    joined = np.empty((stop, *columns[0].shape[1:]), columns[0].dtype)
    while columns:
        column = columns.pop()
        joined[stop - len(column) : stop] = column
        stop -= len(column)
        del column
        BUFFER_POOL.trim()  # which also hands the freed memory back
    return joined


def combined(fragments: Iterator[Batch], combiner: Combiner, name: Callable[[int], str]) -> Iterator[Batch]:
    """Fold each vertex's messages in order, carrying an unfinished fold into the next batch."""

    def checked(batch: Batch, carries: np.ndarray) -> Batch:
        combiner.check(carries[: len(batch.ids)], lambda row: f"the messages of {name(int(batch.ids[row]))}")
        return batch

    pending: Batch | None = None
    carries = combiner.carries(0)
    for batch in fragments:
        carried = 0
        if pending and pending.ids[-1] == batch.ids[0]:
            offsets, carried = batch.offsets + 1, carries[-1]
            offsets[0] = 0
            batch = Batch(batch.ids, offsets, concatenate([pending.messages[-1:], batch.messages]))
            pending = pending.part(0, len(pending.ids) - 1)
        if pending and len(pending.ids):
            yield checked(pending, carries)
        folded, carries = combiner.fold(batch)
        carries[0] += carried
        pending = Batch(batch.ids, np.arange(len(batch.ids) + 1), folded)
    if pending:
        yield checked(pending, carries)
