"""Removes and adds vertices. A new index starts out removed, so adding and bringing back are one step."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.engine.context import Run
from kvgraph.engine.mutations.changes import (
    CANCEL,
    CLEAR,
    IN,
    MESSAGED,
    OUT,
    SIDES,
    UNWANTED,
    WANTED,
    Changes,
    EditBins,
)
from kvgraph.engine.mutations.requests import ADD_EDGE, REMOVE_EDGE
from kvgraph.errors import ProgramError
from kvgraph.graph.arrow import ragged_to_text
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.cutting import cuts, joined, row_bytes, take
from kvgraph.graph.dictionary import common_dtype
from kvgraph.graph.edges import TARGET, EdgeWriter
from kvgraph.graph.layout import Layout
from kvgraph.stores.messages import Column, ItemType


def add_indexes(run: Run, layout: Layout, new_ids: Callable[[int], Iterable[Column]]) -> None:
    """Take on a larger layout. `new_ids(partition)` yields the ids that a partition gains."""
    job, graph = run.job, run.own_graph()
    old, mine = graph.layout, layout.owned_by(job.team.rank)
    if graph.ids.is_plain and graph.ids.kind.dtype.itemsize < 8:
        narrow, graph.ids = graph.ids, VertexColumn(ItemType.parse(common_dtype({graph.ids.kind.dtype})), {})
        for partition in narrow.blocks:
            graph.ids.put(job.shelf, partition, narrow.get(partition).astype(graph.ids.kind.dtype))
    sides = [side for side in (graph.edges, graph.edges.flipped) if side]
    for side in sides:
        side.layout, side.routes = layout, None

    def grow(partition: int) -> None:
        size, had = layout.size(partition), max(old.size(partition), 0)
        ids, earlier = new_ids(partition), graph.ids.chunks(partition) if had else ()
        if graph.has_text_ids:
            ids = (ragged_to_text(text.copy()).cast(graph.ids.kind) for text in ids)
        graph.ids.write(job.shelf, partition, itertools.chain(earlier, ids))
        _keep_attributes(run, partition, np.arange(size) < had)
        for side in sides:
            if had:
                edges = side.partitions[partition]
                index = job.shelf.put(np.pad(edges.offsets, (0, size - had), "edge"))
                side.partitions[partition] = replace(edges, index=index)
            else:
                side.partitions[partition] = EdgeWriter(
                    job.shelf, layout, partition, side.attributes
                ).finish()
        run.state.grow(partition, size)

    job.lanes.each([p for p in mine if layout.size(p) > old.size(p)], grow)


def change_vertices(run: Run, changes: Changes) -> None:
    """Apply the marks, and send the edits that follow from them."""
    job, layout = run.job, run.graph.layout

    def work(lane: int, first: int, stretch: Iterator[int]) -> None:
        edits = EditBins(changes, layout, job.options.workspace // 4, first)
        for partition in stretch:
            if changes.marks.count(partition):
                _apply_marks(run, changes, partition, edits)
            if partition in run.state.removed:
                _cancel_edges(run, changes, partition, edits)
        edits.flush()

    job.lanes.run(sorted({*changes.marks.partitions(), *(changes.edited() & run.state.removed.keys())}), work)
    job.team.gather(None)


def _apply_marks(run: Run, changes: Changes, partition: int, edits: EditBins) -> None:
    state, layout = run.state, run.graph.layout
    marked = np.zeros((3, layout.size(partition)), bool)
    for piece in changes.marks.scan(partition):
        marked[piece.messages, piece.id_array()] = True
    changes.marks.clear(partition)
    before = state.get_removed(partition)
    leaving, absent = marked[UNWANTED] & ~before, marked[UNWANTED] | before
    if run.program.missing_ids == "error" and (lost := absent & marked[MESSAGED] & ~marked[WANTED]).any():
        raise ProgramError(
            f"{run.program.name} sent a message in superstep {run.superstep} to the id "
            f"{run.graph.id_at(layout.start(partition) + int(lost.argmax()))!r}, which no vertex has"
        )
    born = absent & (marked[WANTED] | marked[MESSAGED])
    if leaving.any():
        _cut_loose(run, partition, np.flatnonzero(leaving), edits)
    if born.any():
        _give_values(run, changes, partition, born)
        _keep_attributes(run, partition, ~born)
    changes.values.clear(partition)
    if (leaving | born).any():
        state.set_removed(partition, absent & ~born)
        state.set_flags(partition, (state.get_flags(partition) & ~absent) | born)


def _sides(run: Run) -> list[tuple[int, int]]:
    """Each side that holds edges, with the side on which their other ends hold them."""
    return [(OUT, IN), (IN, OUT)] if run.graph.directed else [(OUT, OUT)]


def _cut_loose(run: Run, partition: int, leaving: np.ndarray, edits: EditBins) -> None:
    indexes = leaving + run.graph.layout.start(partition)
    for side, far_side in _sides(run):
        edges = run.adjacency(incoming=side == IN).partitions[partition]
        edits.send(side, indexes[np.diff(edges.offsets)[leaving] > 0], 0, CLEAR)
        for which, found in edges.expand(leaving):
            edits.send(far_side, found[TARGET], indexes[which], REMOVE_EDGE)


def _cancel_edges(run: Run, changes: Changes, partition: int, edits: EditBins) -> None:
    """A new edge is dropped at both ends if either is the index of a removed vertex."""
    removed, start = run.state.get_removed(partition), run.graph.layout.start(partition)
    for side, far_side in _sides(run):
        for piece in changes.edits.scan(partition * SIDES + side):
            local = piece.id_array().astype(np.int64)
            doomed = (piece.messages["kind"] == ADD_EDGE) & removed[local]
            near, far = local[doomed] + start, piece.messages["other"][doomed]
            edits.send(side, near, far, CANCEL)
            edits.send(far_side, far, near, CANCEL)


def _give_values(run: Run, changes: Changes, partition: int, born: np.ndarray) -> None:
    """The first value that was asked for, or else the default."""
    waiting = born.copy()
    for local, offsets, values in changes.values.read_batches(partition, whole=False):
        first = waiting[local]
        run.state.replace(partition, local[first], values, offsets[:-1][first])
        waiting[local] = False
    local = np.flatnonzero(waiting)
    run.state.replace(partition, local, run.initial.default(), np.zeros_like(local))


def _keep_attributes(run: Run, partition: int, keep: np.ndarray) -> None:
    """Give a partition an item of each attribute for each in `keep`: the old one, or a null or zero."""
    for column in run.own_graph().attributes.values():
        column.write(run.job.shelf, partition, _kept(column, partition, keep))


def _kept(column: VertexColumn, partition: int, keep: np.ndarray) -> Iterator[Any]:
    blank, done = column.kind.zeros(1) if column.is_plain else pa.nulls(1, column.kind), 0
    for rows, chunk in column.placed_chunks(partition) if keep.any() else ():
        yield take(joined([blank, chunk]), np.where(keep[rows], np.arange(len(chunk)) + 1, 0))
        done = rows.stop
    for rows in cuts(np.full(len(keep) - done, row_bytes(blank)[0])):
        yield take(blank, np.zeros(rows.stop - rows.start, np.int64))
