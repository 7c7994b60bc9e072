"""The smallest id in every vertex's strongly connected component.

The graph is cut down until what is left fits in the budget, and Tarjan's search finishes it in linear
time (`tarjan`). Under an ample budget that is all there is to it.

The cutting is Orzan's colouring (2004). Each vertex takes the colour of the first vertex that reaches it,
in a scrambled order. Those that reach that vertex in turn are its component, and leave the graph with
all edges between two colours. A few rounds remove nearly everything, but each takes a superstep per hop.
So a colouring that drags on is dropped, the chains are contracted (`contraction`), and the next gets twice
the patience.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.pointer_jumping import smallest_ids
from kvgraph.algorithms.priorities import priority
from kvgraph.algorithms.scc.contraction import CONTRACTED, contracting, restored, shortcuts
from kvgraph.algorithms.scc.tarjan import search_in_memory

#: The supersteps that the first colouring may take: enough for social and web graphs.
_PATIENCE = 32
#: The rounds of contraction after a colouring is dropped. They leave a twenty-fifth of a chain.
_CONTRACTION_ROUNDS = 8
_INDEX_MASK = (1 << 31) - 1


@kg.algorithm
def scc(graph: kg.Graph, **options: Unpack[kg.RunOptions]) -> kg.Result:
    """Label each vertex with the smallest id that it both reaches and is reached from.

    Loops and parallel edges change nothing. On an undirected graph this is `components`.

    >>> scc(kg.Graph.from_edge_tuples([(1, 2), (2, 3), (3, 2), (3, 4)])).to_dict()
    {1: 1, 2: 2, 3: 2, 4: 4}
    """
    if isinstance(graph, kg.Graph) and not graph.directed:
        return kg.components(graph, **options)
    with kg.Job(graph, "scc", version=1, **options) as job:
        return job.result(smallest_ids(job, _Search(job).leaders()))


class _Search:
    """What is left of the graph, and what is known of the vertices that are gone from it."""

    def __init__(self, job: kg.Job) -> None:
        self._job, self._left, self._turns = job, job.graph, 0
        self._leaders = job.map(np.int32, lambda indexes: indexes, job.indexes)
        self._contracted: Any = None

    def leaders(self) -> kg.VertexColumn:
        """Return for each vertex the index of one and the same vertex in its component."""
        patience, rounds_left = _PATIENCE, 0
        while self._left.num_edges and self._job.converged:
            if found := search_in_memory(self._job, self._left):
                self._note(found, lambda leaders: leaders)
                break
            if rounds_left:
                rounds_left = rounds_left - 1 if self._contract() else 0
            elif not self._color(patience):
                patience, rounds_left = 2 * patience, _CONTRACTION_ROUNDS
        for turn in range(self._turns, 0, -1):
            self._leaders = restored(self._job, self._leaders, self._contracted, turn)
        return self._leaders

    def _color(self, patience: int) -> bool:
        """Find and remove some components. Return False if that took too many supersteps."""
        colors = self._job.run(self._left, _coloring, {"patience": patience})
        if not self._job.converged or self._job.aggregated["dropped"]:
            return False
        self._note(
            colors, lambda values: np.where(values["found"], values["color"] & _INDEX_MASK, kg.NO_VERTEX)
        )
        groups = self._job.map(
            np.int32, lambda v: np.where(v["found"], kg.NO_VERTEX, v["color"] & _INDEX_MASK), colors
        )
        self._left = _pruned(self._job, self._left, groups)
        return True

    def _contract(self) -> bool:
        """Remove dead ends and some thin vertices. Return whether there were any."""
        chosen = self._job.run(self._left, contracting, {"turn": self._turns + 1})
        if not (self._job.converged and self._job.aggregated["removed"]):
            return False
        self._turns += 1
        earlier = self._contracted or chosen
        self._contracted = self._job.map(
            CONTRACTED, lambda new, old: np.where(new["turn"] > 0, new, old), chosen, earlier
        )
        groups = self._job.map(np.int32, lambda values: np.where(values["turn"], kg.NO_VERTEX, 0), chosen)
        self._left = _pruned(self._job, self._left, groups, chosen)
        return True

    def _note(self, values: kg.VertexColumn, leaders_in: Callable[[np.ndarray], np.ndarray]) -> None:
        """Merge in a stage's leaders. A vertex removed earlier has no edges there, and leads itself."""

        def merge(items: np.ndarray, known: np.ndarray, own: np.ndarray) -> np.ndarray:
            found = leaders_in(items)
            return np.where((found == kg.NO_VERTEX) | (found == own), known, found)

        self._leaders = self._job.map(np.int32, merge, values, self._leaders, self._job.indexes)


def _turn_back(master: kg.Master) -> None:
    if master.messages and master.superstep >= master.params["patience"]:
        master.set_aggregated("dropped", 1)
        master.halt()
    elif not master.messages and master.params["forward"]:
        master.broadcast(forward=False)
        master.wake_all()


@kg.program(
    value=[("color", "int64"), ("found", "bool")],
    message="int64",
    combiner="min",
    aggregators={"dropped": "sum"},
    master=_turn_back,
    per_partition=True,
)
def _coloring(part: kg.Part, patience: int, forward: bool = True) -> None:
    """A colour is a vertex's priority, followed by its index."""
    colors, found = part.values["color"], part.values["found"]
    changed = [np.flatnonzero(part.awake)]
    part.vote_to_halt()
    if forward:
        if part.superstep == 0:
            colors[:] = priority(part.indexes, 0) << 31 | part.indexes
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
    found[senders] = True
    part.send_to_in_neighbors(senders, -colors[senders])


def _pruned(job: kg.Job, graph: kg.Graph, groups: kg.VertexColumn, *contracted: kg.VertexColumn) -> kg.Graph:
    """Return the simple graph of the edges within groups, with the shortcuts past `contracted` in group 0.

    An edge goes to its target to compare the groups, and is left there. That reverses the graph, which
    changes no strong component.
    """

    def send(
        indexes: np.ndarray, group: np.ndarray, edges: kg.EdgePartition, *chosen: np.ndarray
    ) -> Iterator[Any]:
        for sources, columns in edges.batches(["target"]):
            kept = group[sources] != kg.NO_VERTEX
            rows = np.stack([sources[kept] + int(indexes[0]), group[sources[kept]]], axis=1)
            yield columns["target"][kept], rows
        for sources, targets in shortcuts(*chosen) if chosen else ():
            yield targets, np.stack([sources, np.zeros_like(sources)], axis=1)

    def within_groups(group: np.ndarray, received: Iterable[Any]) -> Iterator[Any]:
        for targets, rows in received:
            kept = rows[:, 1] == group[targets]
            yield targets[kept], {"target": rows[kept, 0]}

    rows = job.shuffle((np.int32, 2), send, job.indexes, groups, graph, *contracted)
    return job.simplify(job.with_edges(within_groups, groups, rows), directed=True)
