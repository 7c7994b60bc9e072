"""Removes and adds vertices. A new index starts out removed, so adding and bringing back are one step."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import ragged_to_text
from kvgraph.arrays.cutting import cuts, joined, row_bytes, take
from kvgraph.arrays.items import Column, ItemType
from kvgraph.engine.mutations.changes import (
    CANCEL,
    CLEAR,
    IN,
    MESSAGED,
    OUT,
    UNWANTED,
    WANTED,
    Changes,
    send_edits,
)
from kvgraph.engine.requests import ADD_EDGE, REMOVE_EDGE
from kvgraph.engine.run import Run
from kvgraph.errors import ProgramError
from kvgraph.graph.build.dictionary import common_dtype
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.edges import TARGET, EdgeWriter
from kvgraph.graph.partitioning import Partitioning
from kvgraph.runtime.shuffle import ShuffleWriter, shuffle_into


def add_indexes(run: Run, partitioning: Partitioning, new_ids: Callable[[int], Iterable[Column]]) -> None:
    """Grow the graph to a larger partitioning. `new_ids(partition)` yields the ids that a partition gains."""
    ctx = run.ctx
    graph = run.own_graph()
    old = graph.partitioning
    mine = partitioning.owned_by(ctx.comm.rank)
    if graph.ids.is_plain and graph.ids.kind.dtype.itemsize < 8:
        graph.ids = _widened(run, graph.ids)
    sides = [side for side in (graph.edges, graph.edges.flipped) if side]
    for side in sides:
        side.partitioning = partitioning
        side.routes = None

    def grow(partition: int) -> None:
        size = partitioning.size(partition)
        had = max(old.size(partition), 0)
        ids = new_ids(partition)
        earlier = graph.ids.chunks(partition) if had else ()
        if graph.has_text_ids:
            ids = (ragged_to_text(text.copy()).cast(graph.ids.kind) for text in ids)
        graph.ids.write(ctx.allocator, partition, itertools.chain(earlier, ids))
        _keep_attributes(run, partition, np.arange(size) < had)
        for side in sides:
            if had:
                edges = side.partitions[partition]
                index = ctx.allocator.put(np.pad(edges.offsets, (0, size - had), "edge"))
                side.partitions[partition] = replace(edges, index=index)
            else:
                empty = EdgeWriter(ctx.allocator, partitioning, partition, side.attributes)
                side.partitions[partition] = empty.finish()
        run.state.grow(partition, size)

    ctx.threads.each([p for p in mine if partitioning.size(p) > old.size(p)], grow)


def _widened(run: Run, narrow: VertexColumn) -> VertexColumn:
    """Return integer ids in 64 bits, so that any new one fits beside them."""
    wide = VertexColumn(ItemType.parse(common_dtype({narrow.kind.dtype})), {})
    for partition in narrow.blocks:
        wide.put(run.ctx.allocator, partition, narrow.get(partition).astype(wide.kind.dtype))
    return wide


def change_vertices(run: Run, changes: Changes) -> None:
    """Apply the marks, and send the edits that follow from them."""

    def change(partition: int, *edits: ShuffleWriter) -> None:
        if changes.marks.count(partition):
            _apply_marks(run, changes, partition, edits)
        if partition in run.state.removed:
            _cancel_edges(run, changes, partition, edits)

    edited = {partition for side in changes.edits for partition in side.partitions()}
    affected = sorted({*changes.marks.partitions(), *(edited & run.state.removed.keys())})
    shuffle_into(run.ctx, changes.edit_outputs, change, affected)


def _apply_marks(run: Run, changes: Changes, partition: int, edits: Sequence[ShuffleWriter]) -> None:
    """Remove and then add a partition's marked vertices."""
    state = run.state
    partitioning = run.graph.partitioning
    marked = np.zeros((3, partitioning.size(partition)), bool)
    for piece in changes.marks.scan(partition):
        marked[piece.messages, piece.id_array()] = True
    changes.marks.clear(partition)
    before = state.get_removed(partition)
    leaving = marked[UNWANTED] & ~before
    absent = marked[UNWANTED] | before
    lost = absent & marked[MESSAGED] & ~marked[WANTED]
    if run.program.missing_ids == "error" and lost.any():
        raise ProgramError(
            f"{run.program.name} sent a message in superstep {run.superstep} to the id "
            f"{run.graph.id_at(partitioning.start(partition) + int(lost.argmax()))!r}, which no vertex has"
        )
    added = absent & (marked[WANTED] | marked[MESSAGED])
    if leaving.any():
        _remove_edges(run, partition, np.flatnonzero(leaving), edits)
    if added.any():
        _give_values(run, changes, partition, added)
        _keep_attributes(run, partition, ~added)
    changes.values.clear(partition)
    if (leaving | added).any():
        state.set_removed(partition, absent & ~added)
        state.set_flags(partition, (state.get_flags(partition) & ~absent) | added)


def _sides(run: Run) -> list[tuple[int, int]]:
    """Return pairs of sides: where a vertex holds an edge, and where its other end holds that edge."""
    return [(OUT, IN), (IN, OUT)] if run.graph.directed else [(OUT, OUT)]


def _remove_edges(run: Run, partition: int, leaving: np.ndarray, edits: Sequence[ShuffleWriter]) -> None:
    indexes = leaving + run.graph.partitioning.start(partition)
    for side, far_side in _sides(run):
        edges = run.adjacency(incoming=side == IN).partitions[partition]
        send_edits(edits[side], indexes[np.diff(edges.offsets)[leaving] > 0], 0, CLEAR)
        for which, found in edges.expand(leaving):
            send_edits(edits[far_side], found[TARGET], indexes[which], REMOVE_EDGE)


def _cancel_edges(run: Run, changes: Changes, partition: int, edits: Sequence[ShuffleWriter]) -> None:
    """Cancel a new edge at both its ends if either is a removed vertex."""
    removed = run.state.get_removed(partition)
    start = run.graph.partitioning.start(partition)
    for side, far_side in _sides(run):
        for piece in changes.edits[side].scan(partition):
            local = piece.id_array().astype(np.int64)
            dangling = (piece.messages["kind"] == ADD_EDGE) & removed[local]
            near = local[dangling] + start
            far = piece.messages["other"][dangling]
            send_edits(edits[side], near, far, CANCEL)
            send_edits(edits[far_side], far, near, CANCEL)


def _give_values(run: Run, changes: Changes, partition: int, added: np.ndarray) -> None:
    """Give each added vertex the first value that was requested for it, or else the default."""
    waiting = added.copy()
    for local, offsets, values in changes.values.read_batches(partition, whole=False):
        first = waiting[local]
        run.state.replace(partition, local[first], values, offsets[:-1][first])
        waiting[local] = False
    local = np.flatnonzero(waiting)
    run.state.replace(partition, local, run.initial.default(), np.zeros_like(local))


def _keep_attributes(run: Run, partition: int, keep: np.ndarray) -> None:
    """Rewrite a partition's attributes: vertices that `keep` marks keep theirs, and the rest get blanks."""
    for column in run.own_graph().attributes.values():
        column.write(run.ctx.allocator, partition, _kept(column, partition, keep))


def _kept(column: VertexColumn, partition: int, keep: np.ndarray) -> Iterator[Any]:
    """Yield a partition's items where `keep` is set, and blanks elsewhere. It may be longer than they are."""
    blank = column.kind.zeros(1) if column.is_plain else pa.nulls(1, column.kind)
    done = 0
    if keep.any():
        for rows, chunk in column.placed_chunks(partition):
            after_blank = np.arange(len(chunk)) + 1
            yield take(joined([blank, chunk]), np.where(keep[rows], after_blank, 0))
            done = rows.stop
    for rows in cuts(np.full(len(keep) - done, row_bytes(blank)[0])):
        yield take(blank, np.zeros(rows.stop - rows.start, np.int64))
