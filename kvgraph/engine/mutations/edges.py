"""Rewrites the edge partitions that have edits, by merging their blocks with the sorted edits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kvgraph.arrays.items import Batch
from kvgraph.engine.mutations.changes import CANCEL, CLEAR, IN, OUT, Changes
from kvgraph.engine.requests import ADD_EDGE, REMOVE_EDGE, SET_WEIGHT
from kvgraph.engine.run import Run
from kvgraph.graph.edge_types import blank
from kvgraph.graph.edges import TARGET, WEIGHT, EdgeBlock, EdgeColumns, EdgeWriter, masked
from kvgraph.graph.partitioning import edge_bytes

#: The bytes of edits that are worked on at once, unless one vertex has more.
_AT_ONCE = 1 << 21
#: The working memory that an edit takes at least.
_EDIT_BYTES = 64


def add_weights(run: Run) -> None:
    """Give a graph without weights a weight of 1 on every edge."""
    edges = run.own_graph().edges
    allocator = run.ctx.allocator
    for side in filter(None, (edges, edges.flipped)):
        side.attributes = side.attributes | {WEIGHT: np.dtype(np.float64)}
        for partition, own in side.partitions.items():
            ones = [allocator.put(np.ones(block.length())) for block in own.columns[TARGET]]
            side.partitions[partition] = replace(own, columns=own.columns | {WEIGHT: ones})


def change_edges(run: Run, changes: Changes) -> int:
    """Apply the edits. Return how many new edges were dropped, on all workers."""
    ctx = run.ctx
    edited = [(partition, side) for side in (OUT, IN) for partition in changes.edits[side].partitions()]
    if not any(ctx.comm.all_gather(bool(edited))):
        return 0
    graph = run.own_graph()
    counts = ctx.threads.each(range(len(edited)), lambda task: _Rewrite(run, *edited[task]).apply(changes))
    totals: Counter[str] = Counter()
    for count in ctx.comm.concatenate(counts):
        totals.update(count)
    graph.num_edges += totals["edges"]
    for side in filter(None, (graph.edges, graph.edges.flipped)):
        side.count = side.count + totals["stored"]
        side.routes = None
    return totals["dropped"]


def _pairs(vertices: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return a number for each edge that sorts by its local vertex, and then by its other end."""
    return vertices.astype(np.int64) << 32 | others


def _find(ordered: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return which keys are among some sorted ones, and the last place of each that is."""
    places = np.searchsorted(ordered, keys, "right") - 1
    found = ordered[places] == keys if len(ordered) else np.zeros(len(keys), bool)
    return found, places[found]


class _Edits:
    """All edits to some vertices, by kind."""

    def __init__(self, batch: Batch, size: int, by_other: bool) -> None:
        """`size` is the partition's. With `by_other`, a vertex's new edges are sorted by their other ends."""
        vertices = np.repeat(batch.ids, np.diff(batch.offsets))
        edits = batch.messages
        kinds = edits["kind"]
        pairs = _pairs(vertices, edits["other"])
        #: By local vertex: whether any of its old edges may change, and whether all of them go.
        self.edited = np.zeros(size, bool)
        self.edited[vertices[kinds != ADD_EDGE]] = True
        self.cleared = np.zeros(size, bool)
        self.cleared[vertices[kinds == CLEAR]] = True
        #: The edges to remove, as ascending pairs.
        self.removed = np.sort(pairs[kinds == REMOVE_EDGE])

        reweighed = np.flatnonzero(kinds == SET_WEIGHT)
        reweighed = reweighed[np.argsort(pairs[reweighed], kind="stable")]
        #: The edges that get new weights, as ascending pairs, and those weights. The last for a pair wins.
        self.reweighed = pairs[reweighed]
        self.weights = edits["weight"][reweighed]

        added = np.flatnonzero(kinds == ADD_EDGE)
        cancelled, _ = _find(np.sort(pairs[kinds == CANCEL]), pairs[added])
        #: The new edges that have a removed vertex at an end.
        self.dropped = pairs[added[cancelled]]
        added = added[~cancelled]
        if by_other:
            added = added[np.argsort(pairs[added], kind="stable")]
        #: The edges to add, in their final order; their weights; and the keys that they are in order of.
        self.added = pairs[added]
        self.added_weights = edits["weight"][added]
        self.added_keys = self.added if by_other else vertices[added]


class _Rewrite:
    """One side of one partition. New out-edges follow a vertex's old ones; in-edges stay sorted by source."""

    def __init__(self, run: Run, partition: int, side: int) -> None:
        self._run = run
        self._partition = partition
        self._side = side
        self._adjacency = adjacency = run.adjacency(incoming=side == IN)
        self._old = adjacency.partitions[partition]
        self._writer = EdgeWriter(run.ctx.allocator, adjacency.partitioning, partition, adjacency.attributes)
        self._blocks = self._old.batches()
        #: What is unread of the last block.
        self._rest: EdgeBlock = np.empty(0, np.int32), {}
        self._counts: Counter[str] = Counter()

    def apply(self, changes: Changes) -> Counter[str]:
        """Return the changes in the counts of edges."""
        store = changes.edits[self._side]
        size = len(self._writer.degrees)
        # A new edge has every attribute, and is copied as it is merged in.
        edit_bytes = max(_EDIT_BYTES, 3 * edge_bytes(self._adjacency.attributes.values()))
        for batch in store.read_batches(self._partition):
            part_of_vertex = batch.offsets[:-1] * edit_bytes // _AT_ONCE
            cuts = np.unique(part_of_vertex, return_index=True)[1].tolist()
            for start, stop in zip(cuts, [*cuts[1:], len(batch.ids)], strict=True):
                part = batch.part(start, stop)
                self._run.ctx.options.require(len(part.messages) * edit_bytes, "the changes to one vertex")
                self._merge(_Edits(part, size, by_other=self._side == IN), int(part.ids[-1]) + 1)
        store.clear(self._partition)
        for vertices, columns in self._old_edges(size):
            self._writer.add(vertices, columns)
        new = self._adjacency.partitions[self._partition] = self._writer.finish()
        self._counts["stored"] = new.count - self._old.count
        return self._counts if self._side == OUT else Counter()

    def _old_edges(self, end: int) -> Iterator[EdgeBlock]:
        """Yield the old edges that are still unread, of the local vertices before `end`."""
        while True:
            block = self._rest if len(self._rest[0]) else next(self._blocks, None)
            if block is None:
                return
            vertices, columns = block
            cut = int(np.searchsorted(vertices, end))
            self._rest = vertices[cut:], {name: column[cut:] for name, column in columns.items()}
            if not cut:
                return
            yield vertices[:cut], {name: column[:cut] for name, column in columns.items()}

    def _merge(self, edits: _Edits, end: int) -> None:
        """Write the edges of the local vertices before `end`, with the edits applied."""
        done = 0
        for vertices, columns in self._old_edges(end):
            vertices, columns = self._without_removed(edits, vertices, columns)
            keys = _pairs(vertices, columns[TARGET]) if self._side == IN else vertices
            # The last key may go on in the next block, so edges added under it wait.
            stop = int(np.searchsorted(edits.added_keys, keys[-1])) if len(keys) else done
            if stop > done:
                places = np.searchsorted(keys, edits.added_keys[done:stop], "right")
                new_vertices, new = self._added(edits, slice(done, stop))
                vertices = np.insert(vertices, places, new_vertices)
                done = stop
                columns = {name: np.insert(column, places, new[name], 0) for name, column in columns.items()}
            self._writer.add(vertices, columns)
        self._writer.add(*self._added(edits, slice(done, None)))
        self._counts["edges"] += self._count(edits.added)
        self._counts["dropped"] += self._count(edits.dropped)

    def _without_removed(self, edits: _Edits, vertices: np.ndarray, columns: EdgeColumns) -> EdgeBlock:
        """Return the old edges that are not removed, with their new weights."""
        suspects = np.flatnonzero(edits.edited[vertices])
        pairs = _pairs(vertices[suspects], columns[TARGET][suspects])
        if len(edits.reweighed) and WEIGHT in columns:
            found, places = _find(edits.reweighed, pairs)
            columns[WEIGHT] = columns[WEIGHT].copy()
            columns[WEIGHT][suspects[found]] = edits.weights[places]
        going = edits.cleared[vertices[suspects]] | _find(edits.removed, pairs)[0]
        self._counts["edges"] -= self._count(pairs[going])
        keep = np.ones(len(vertices), bool)
        keep[suspects[going]] = False
        return masked(vertices, columns, keep)

    def _added(self, edits: _Edits, which: slice) -> EdgeBlock:
        """Return some of the new edges, with zeros or nulls for the attributes other than their weight."""
        pairs = edits.added[which]
        columns = {name: blank(len(pairs), dtype) for name, dtype in self._adjacency.attributes.items()}
        if WEIGHT in columns:
            columns[WEIGHT] = edits.added_weights[which]
        return pairs >> 32, columns | {TARGET: pairs.astype(np.int32)}

    def _count(self, pairs: np.ndarray) -> int:
        """Count edges, an undirected one only at its smaller end."""
        if self._run.graph.directed:
            return len(pairs)
        vertices = (pairs >> 32) + self._adjacency.partitioning.start(self._partition)
        return int(np.count_nonzero(vertices <= pairs.astype(np.int32)))
