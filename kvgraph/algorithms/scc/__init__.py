"""The smallest id in every vertex's strongly connected component.

The graph is cut down until what is left fits in the budget, and Tarjan's search finishes it in linear
time (`tarjan`). Under an ample budget that is all there is to it.

The cutting is Orzan's colouring (2004). Each vertex takes the colour of the first vertex that reaches it,
in a scrambled order. Those that reach that vertex in turn are its component, and leave the graph with
all edges between two colours. A few rounds remove nearly everything, but each takes a superstep per hop.
So a colouring that drags on is dropped, and the chains are contracted (`contraction`). What is left then
is deep, and Tarjan's search goes through it by pages. Only the memory backend, which has no disk for those,
colours again with twice the patience.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.pointer_jumping import least_indexes
from kvgraph.algorithms.priorities import INDEX_BITS, INDEX_MASK, priority
from kvgraph.algorithms.scc.contraction import CONTRACTED, contracting, restoring, shortcuts
from kvgraph.algorithms.scc.tarjan import tarjan
from kvgraph.algorithms.searches.choice import is_deep
from kvgraph.algorithms.serial import run_serially

#: The supersteps that the first colouring may take: enough for social and web graphs.
_PATIENCE = 32
#: The same where a trial search finds the graph deep: enough if it is only made of tiny components.
_PATIENCE_IF_DEEP = 6
#: A round of contraction pays if it takes out a vertex for this many edges. Of a chain it takes a third.
_EDGES_PER_CONTRACTED = 16


@kg.algorithm
def scc(graph: kg.Graph, **options: Unpack[kg.RunOptions]) -> kg.Result:
    """Label each vertex with the smallest id that it both reaches and is reached from.

    Loops and parallel edges change nothing. On an undirected graph this is `components`.

    >>> scc(kg.Graph.from_edge_tuples([(1, 2), (2, 3), (3, 2), (3, 4)])).to_dict()
    {1: 1, 2: 2, 3: 2, 4: 4}
    """
    if isinstance(graph, kg.Graph) and not graph.directed:
        return kg.components(graph, **options)
    with kg.Job(graph, "scc", version=2, **options) as job:
        return job.result(job.ids_at(least_indexes(job, _leaders(job))), labels=True)


def _leaders(job: kg.Job) -> kg.VertexColumn:
    """Return for each vertex the index of one and the same vertex in its component."""
    left = job.graph
    leaders = job.map(np.int32, lambda own: own, job.indexes)
    contracted: kg.VertexColumn | None = None
    patience = 0
    has_dragged = False
    is_contracting = False
    turns = 0  # the rounds of contraction so far
    while left.num_edges and job.converged:
        found = run_serially(job, left, tarjan, by_pages=has_dragged and not is_contracting)
        if found is not None:
            leaders = job.map(np.int32, _with_found, leaders, found, job.indexes)
            break
        if is_contracting:
            chosen = job.run(left, contracting, {"turn": turns + 1})
            if not job.converged or job.aggregated["removed"] * _EDGES_PER_CONTRACTED < left.num_edges:
                is_contracting = False
                continue
            turns += 1
            contracted = job.map(CONTRACTED, _with_chosen, contracted or chosen, chosen)
            groups = job.map(np.int32, lambda rows: np.where(rows["turn"], kg.NO_VERTEX, 0), chosen)
            left = _pruned(job, left, groups, chosen)
            continue
        if not patience:
            patience = _PATIENCE_IF_DEEP if is_deep(job) else _PATIENCE
        colors = job.run(left, _coloring, {"patience": patience})
        if not job.converged or job.aggregated["dropped"]:
            patience *= 2
            has_dragged = True
            is_contracting = True
            continue
        found = job.map(np.int32, lambda rows: _color_where(rows, rows["found"]), colors)
        leaders = job.map(np.int32, _with_found, leaders, found, job.indexes)
        groups = job.map(np.int32, lambda rows: _color_where(rows, ~rows["found"]), colors)
        left = _pruned(job, left, groups)
    if contracted is None:
        return leaders
    restored = job.run(left, restoring, {"turns": turns}, {"leader": leaders, "contracted": contracted})
    return job.map(np.int32, lambda rows: rows["leader"], restored)


def _with_chosen(earlier: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Return the records of the contracted vertices after one more round."""
    return np.where(chosen["turn"] > 0, chosen, earlier)


def _with_found(known: np.ndarray, found: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Return the leaders after a stage. A vertex removed earlier has no edges there, and leads itself."""
    return np.where((found == kg.NO_VERTEX) | (found == own), known, found)


def _color_where(values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return the index in each wanted vertex's colour, and NO_VERTEX for the others."""
    return np.where(wanted, values["color"] & INDEX_MASK, kg.NO_VERTEX)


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
    awake = np.flatnonzero(part.awake)
    part.vote_to_halt()
    if forward:
        _spread_colors(part, awake)
    else:
        _trace_back(part, awake)


def _spread_colors(part: kg.Part, awake: np.ndarray) -> None:
    """Let each vertex take the earliest colour that it is offered, and pass that on."""
    colors = part.values["color"]
    if part.superstep == 0:
        colors[:] = priority(part.indexes, 0) << INDEX_BITS | part.indexes
    changed = [awake]
    for targets, _, offers in part.messages():
        better = offers < colors[targets]
        colors[targets[better]] = offers[better]
        changed.append(targets[better])
    senders = np.concatenate(changed)
    part.send_to_neighbors(senders, colors[senders])


def _trace_back(part: kg.Part, awake: np.ndarray) -> None:
    """Search against the edges and within each colour, from the vertex that it began at."""
    colors = part.values["color"]
    found = part.values["found"]
    has_own_color = (colors[awake] & INDEX_MASK) == awake + part.start
    reached = [awake[has_own_color]]
    # An out-neighbour's colour is never later than one's own. Negated, the latest wins in the combiner.
    for targets, _, negated_colors in part.messages():
        is_new = (-negated_colors == colors[targets]) & ~found[targets]
        reached.append(targets[is_new])
    senders = np.concatenate(reached)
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
        if chosen:
            for sources, targets in shortcuts(*chosen):
                yield targets, np.stack([sources, np.zeros_like(sources)], axis=1)

    def within_groups(group: np.ndarray, received: Iterable[Any]) -> Iterator[Any]:
        for targets, rows in received:
            kept = rows[:, 1] == group[targets]
            yield targets[kept], {"target": rows[kept, 0]}

    rows = job.shuffle((np.int32, 2), send, job.indexes, groups, graph, *contracted)
    return job.simplify(job.with_edges(within_groups, groups, rows), directed=True)
