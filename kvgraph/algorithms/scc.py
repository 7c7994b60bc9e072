"""The smallest id in every vertex's strongly connected component.

The graph is cut down until what is left fits in the budget, and Tarjan's search finishes it in linear
time (`_tarjan`). Under an ample budget that is all there is to it.

The cutting is Orzan's colouring (2004). Each vertex takes the colour of the first vertex that reaches it,
in a scrambled order. Those that reach that vertex in turn are its component, and leave the graph with
all edges between two colours. A few rounds remove nearly everything, but each takes a superstep per hop.
So a colouring that drags on is dropped, the chains are shortened (`_bypass`), and the next gets twice
the patience.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Unpack

import numpy as np

from kvgraph.algorithms._columns import INDEX, NOBODY, mapped, own_indexes
from kvgraph.algorithms._contraction import BYPASS, bypassing, restoring, shortcuts
from kvgraph.algorithms._pointer_jumping import smallest_ids
from kvgraph.algorithms._priorities import priority
from kvgraph.algorithms._tarjan import search_in_memory
from kvgraph.algorithms.components import components
from kvgraph.arrays.items import ItemType
from kvgraph.engine.job import Job
from kvgraph.engine.master import Master
from kvgraph.engine.part import Part
from kvgraph.engine.program import program
from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.edges import TARGET, EdgePartition, EdgeWriter
from kvgraph.graph.graph import Graph
from kvgraph.graph.result import Result
from kvgraph.options import RunOptions
from kvgraph.runtime.buffers import SendBuffers
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.dispatch import clustered
from kvgraph.storage.workspace import Use

#: The supersteps that the first colouring may take: enough for social and web graphs.
_PATIENCE = 32
#: The rounds of shortening after a colouring is dropped. They leave a twenty-fifth of a chain.
_BYPASS_ROUNDS = 8
_INDEX_MASK = (1 << 31) - 1
_Edges = Iterable[tuple[np.ndarray, np.ndarray]]


@clustered
def scc(graph: Graph, **options: Unpack[RunOptions]) -> Result:
    """Label each vertex with the smallest id that it both reaches and is reached from.

    Loops and parallel edges change nothing. On an undirected graph this is `components`.

    >>> scc(Graph.from_edge_tuples([(1, 2), (2, 3), (3, 2), (3, 4)])).to_dict()
    {1: 1, 2: 2, 3: 2, 4: 4}
    """
    if isinstance(graph, Graph) and not graph.directed:
        return components(graph, **options)
    with Job(graph, **options) as job:
        return job.result(smallest_ids(job, _Search(job).leaders()))


class _Search:
    """What is left of the graph, and what is known of the vertices that are gone from it."""

    def __init__(self, job: Job) -> None:
        self._job, self._ctx, self._left = job, job.ctx, job.graph.contents
        self._own, self._turns = VertexColumn(INDEX, {}), 0
        partitioning = self._left.partitioning
        for partition in partitioning.owned_by(self._ctx.comm.rank):
            indexes = np.arange(partitioning.size(partition), dtype=np.int32) + partitioning.start(partition)
            self._own.put(self._ctx.allocator, partition, indexes)
        self._leaders = self._own
        self._bypassed: VertexColumn | None = None

    def leaders(self) -> VertexColumn:
        """For each vertex, the index of one and the same vertex in its component."""
        patience, rounds_left = _PATIENCE, 0
        while self._left.edges.count and self._job.converged:
            if found := search_in_memory(self._job, self._left):
                self._note(found, lambda leaders: leaders)
                break
            if rounds_left:
                rounds_left = rounds_left - 1 if self._shorten() else 0
            elif not self._color(patience):
                patience, rounds_left = 2 * patience, _BYPASS_ROUNDS
        if not self._bypassed:
            return self._leaders
        initial = {"leader": self._leaders, "bypass": self._bypassed}
        restored = self._job.run(self._left, restoring, {"turns": self._turns}, initial)
        return mapped(self._ctx, INDEX, lambda values: values["leader"], restored)

    def _color(self, patience: int) -> bool:
        """Find and remove some components, unless that takes too many supersteps."""
        colors = self._job.run(self._left, _coloring, {"patience": patience})
        if not self._job.converged or self._job.aggregated["dropped"]:
            return False
        self._note(colors, lambda values: np.where(values["found"], values["color"] & _INDEX_MASK, NOBODY))
        groups = mapped(
            self._ctx, INDEX, lambda v: np.where(v["found"], NOBODY, v["color"] & _INDEX_MASK), colors
        )
        self._left = _pruned(self._ctx, self._left, groups, lambda partition: ())
        return True

    def _shorten(self) -> bool:
        """Remove dead ends and some thin vertices, if there are any."""
        chosen = self._job.run(self._left, bypassing, {"turn": self._turns + 1})
        if not (self._job.converged and self._job.aggregated["removed"]):
            return False
        self._turns += 1
        self._bypassed = mapped(
            self._ctx,
            ItemType(BYPASS),
            lambda new, old: np.where(new["turn"] > 0, new, old),
            chosen,
            self._bypassed or chosen,
        )
        groups = mapped(self._ctx, INDEX, lambda values: np.where(values["turn"], NOBODY, 0), chosen)
        self._left = _pruned(
            self._ctx, self._left, groups, lambda partition: shortcuts(chosen.get(partition))
        )
        return True

    def _note(self, values: VertexColumn, leaders_in: Callable[[np.ndarray], np.ndarray]) -> None:
        """Take over a stage's leaders. A vertex that went earlier has no edges, and so leads itself there."""

        def merge(items: np.ndarray, known: np.ndarray, own: np.ndarray) -> np.ndarray:
            found = leaders_in(items)
            return np.where((found == NOBODY) | (found == own), known, found)

        self._leaders = mapped(self._ctx, INDEX, merge, values, self._leaders, self._own)


def _turn_back(master: Master) -> None:
    if master.messages and master.superstep >= master.params["patience"]:
        master.set_aggregated("dropped", 1)
        master.halt()
    elif not master.messages and master.params["forward"]:
        master.broadcast(forward=False)
        master.wake_all()


@program(
    value=[("color", "int64"), ("found", "bool")],
    message="int64",
    combiner="min",
    aggregators={"dropped": "sum"},
    master=_turn_back,
    per_partition=True,
)
def _coloring(part: Part, patience: int, forward: bool = True) -> None:
    """A colour is a vertex's priority, followed by its index."""
    colors, found = part.values["color"], part.values["found"]
    changed = [np.flatnonzero(part.awake)]
    part.vote_to_halt()
    if forward:
        if part.superstep == 0:
            colors[:] = priority(own_indexes(part), 0) << 31 | own_indexes(part)
        for targets, _, offers in part.messages():
            better = offers < colors[targets]
            colors[targets[better]] = offers[better]
            changed.append(targets[better])
        senders = np.concatenate(changed)
        return part.send_to_neighbors(senders, colors[senders])
    # An out-neighbour's colour is never later than one's own. Negated, the latest wins in the combiner.
    changed = [changed[0][colors[changed[0]] & _INDEX_MASK == changed[0] + part.start]]
    changed += [
        targets[(-offers == colors[targets]) & ~found[targets]] for targets, _, offers in part.messages()
    ]
    senders = np.concatenate(changed)
    found[senders], negated = True, -colors[senders]
    for which, edges in part.in_edges.expand(senders):
        part.send(edges[TARGET], negated, which)


def _pruned(
    ctx: ExecutionContext, graph: Contents, groups: VertexColumn, added: Callable[[int], _Edges]
) -> Contents:
    """The edges within groups, without loops and most repeats, and those `added` to group 0.

    An edge goes to its target to compare the groups, and is left there. That reverses the graph, which
    changes no strong component.
    """
    partitioning, kind = graph.partitioning, ItemType.parse((np.int32, 2))
    mine = partitioning.owned_by(ctx.comm.rank)
    sink, store = ctx.exchange(kind, partitioning.owner)

    def send(thread: int, first: int, assigned: Iterator[int]) -> None:
        buffers = SendBuffers(sink, kind, partitioning.partitions, ctx.budget.reserve(Use.SEND))
        buffers.key = first
        for partition in assigned:
            group = groups.get(partition)
            for sources, edges in graph.edges.partitions[partition].batches([TARGET]):
                kept = group[sources] != NOBODY
                rows = np.stack([sources[kept] + partitioning.start(partition), group[sources[kept]]], axis=1)
                buffers.send(edges[TARGET][kept], partitioning.bits, rows)
            for sources, targets in added(partition):
                buffers.send(targets, partitioning.bits, np.stack([sources, np.zeros_like(sources)], axis=1))
        buffers.flush()

    def receive(partition: int) -> EdgePartition:
        writer, group = EdgeWriter(ctx.allocator, partitioning, partition, ()), groups.get(partition)
        for ids, offsets, rows in store.read_batches(partition, whole=False):
            targets = ids.repeat(np.diff(offsets))
            kept = (rows[:, 1] == group[targets]) & (rows[:, 0] != targets + partitioning.start(partition))
            pairs = np.sort(targets[kept] << 31 | rows[kept, 0])
            pairs = pairs[np.diff(pairs, prepend=-1) != 0]
            writer.add(pairs >> 31, {TARGET: (pairs & _INDEX_MASK).astype(np.int32)})
        store.clear(partition)
        return writer.finish()

    ctx.threads.run(mine, send, partitioning.group)
    ctx.comm.barrier()
    edges = Adjacency.of(ctx, partitioning, {}, dict(zip(mine, ctx.threads.each(mine, receive), strict=True)))
    store.close()
    return replace(graph, attributes={}, edges=edges, num_edges=edges.count)
