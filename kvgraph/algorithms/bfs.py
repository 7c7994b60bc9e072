"""The fewest hops from a start to every vertex, by breadth-first search (Moore, 1959).

Top-down, a vertex broadcasts once, when it is first reached. The *frontier* is the vertices that the latest
hop has reached. On a wide graph a few frontiers have most of the edges, and nearly all of those lead to
vertices that are reached anyway. Such hops go bottom-up: an unreached vertex looks through its own edges for
one to the frontier, and skips the rest (Beamer, Asanović and Patterson, SC 2012). That is for undirected
graphs, since finding a directed one's in-edges costs more than the search.

A value holds a vertex's hops and its predecessor. Parameters and an aggregator call the frontier's hops its
"level", and checkpoints know them by that name.
"""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any, NamedTuple, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.inputs import id_list, is_among

#: The value of a vertex that has not been reached. Its hops and its predecessor both read as -1.
_UNREACHED = -1
#: A value's high half is the hops, and its low half is the predecessor's index as an int32.
_HALF_BITS = 32
_NO_PREDECESSOR = (1 << _HALF_BITS) - 1
#: Bottom-up is tried on a graph with at least this many edges.
_MIN_EDGES = 1 << 18
#: It also needs this many edges for each vertex.
_MIN_DEGREE = 4
#: The most vertices for bottom-up, since every worker holds a bit for each.
_MAX_VERTICES = 1 << 26
#: A frontier is wide if its edges, times this, outnumber those that are left.
_WIDE = 20
#: A graph counts as deep if it takes more hops than this to become wide, or stays wide for more.
_PATIENCE = 12
#: Threads take turns at the interpreter between two kernels, so one is given several blocks.
_BLOCKS_AT_ONCE = 16
#: In place of the frontier's hops: the search is over.
_DONE = -1
#: The hops of the frontier at which a stage has stopped, and from which the next has to go on.
_STOPPED_AT = {"level": kg.Aggregator("max", "int64", initial=_DONE)}


class _Step(NamedTuple):
    """One hop, bottom-up."""

    #: A bit for each vertex of the graph.
    frontier: np.ndarray
    #: The hops of the vertices that it reaches.
    hops: int
    #: Whether a vertex goes on to find its least predecessor.
    thorough: bool


@kg.algorithm
def bfs(
    graph: kg.Graph, source: Any, *, predecessors: bool = False, **options: Unpack[kg.RunOptions]
) -> kg.Result:
    """Count the out-edges on a shortest path from `source`, an id or several. Weights are ignored.

    An unreached vertex has a null: -1 in NumPy, None in a dict. `predecessors` adds the column
    "predecessor": the smallest id one hop nearer the start, or null.

    >>> graph = kg.Graph.from_edge_tuples([("a", "b"), ("b", "c"), ("d", "a")])
    >>> result = bfs(graph, "a", predecessors=True)
    >>> result.to_dict()
    {'a': 0, 'b': 1, 'c': 2, 'd': None}
    >>> result.to_dict("predecessor")
    {'a': None, 'b': 'a', 'c': 'b', 'd': None}
    """
    with kg.Job(graph, "bfs", version=2, **options) as job:
        starts = np.unique(job.indexes_of(id_list(source, "source")))
        found: Any = _UNREACHED
        params = {"starts": starts, "level": 0, "wide": 2 * graph.num_edges // _WIDE}
        if _may_be_wide(graph):
            found = job.run(graph, replace(_top_down, master=_stop_when_wide), params, found)
            hops = job.aggregated["level"]
            if hops != _DONE and hops < _PATIENCE:
                frontier = _joined(job.collect(lambda values: _bitmap(_hops_of(values) == hops), found))
                how = {"frontier": frontier, "level": hops, "thorough": bool(predecessors)}
                found = job.run(graph, _bottom_up, how, found)
            params["level"] = job.aggregated["level"]
        if params["level"] != _DONE:
            found = job.run(graph, _top_down, params, found, last=True)
        job.aggregated = {}
        extras = {}
        if predecessors:
            extras["predecessor"] = job.ids_at(job.map(np.int32, _predecessors_of, found))
        return job.result(job.map(np.int64, _hops_of, found), extras, null_value=_UNREACHED)


def _may_be_wide(graph: kg.Graph) -> bool:
    if graph.directed or graph.num_vertices > _MAX_VERTICES:
        return False
    return graph.num_edges >= max(_MIN_EDGES, _MIN_DEGREE * graph.num_vertices)


def _value_of(hops: int, predecessor: int) -> int:
    """Return a value. Of two with the same hops, that with the smaller predecessor is the smaller."""
    return hops << _HALF_BITS | predecessor


def _hops_of(value: Any) -> Any:
    return value >> _HALF_BITS


def _predecessors_of(values: np.ndarray) -> np.ndarray:
    return values.astype(np.int32)


@kg.program(value="int64", message="int32", combiner="min", aggregators=_STOPPED_AT)
def _top_down(v: kg.Vertex, messages: np.ndarray, starts: np.ndarray, level: int, wide: int) -> None:
    hops = level + v.superstep
    if v.value == _UNREACHED:
        if len(messages):
            v.value = _value_of(hops, messages[0])
        elif is_among(starts, v.index):
            v.value = _value_of(hops, _NO_PREDECESSOR)
    if _hops_of(v.value) == hops:
        v.send_to_neighbors(v.index)
    v.vote_to_halt()


def _stop_when_wide(master: kg.Master) -> None:
    if master.messages and (master.messages > master.params["wide"] or master.superstep == _PATIENCE):
        master.set_aggregated("level", master.superstep)
        master.halt()


def _next_hop(master: kg.Master) -> None:
    """Hand out the new frontier, unless the search is over or is better continued top-down."""
    surveys = master.aggregated("surveys")
    frontier_edges = sum(survey["frontier edges"] for survey in surveys)
    unreached_edges = sum(survey["unreached edges"] for survey in surveys)
    hops = master.params["level"] + 1
    is_narrow = unreached_edges > max(_WIDE * frontier_edges, master.num_vertices)
    if frontier_edges == 0 or unreached_edges == 0:
        master.halt()
    elif is_narrow or master.superstep == _PATIENCE:
        master.set_aggregated("level", hops)
        master.halt()
    else:
        master.broadcast(frontier=_joined([survey["frontier"] for survey in surveys]), level=hops)


@kg.program(
    value="int64",
    # The sum of lists is a list, here of each partition's survey in order.
    aggregators={**_STOPPED_AT, "surveys": kg.Aggregator("sum", object)},
    master=_next_hop,
    per_partition=True,
)
def _bottom_up(part: kg.Part, frontier: np.ndarray, level: int, thorough: bool) -> None:
    edges = part.edges
    offsets = edges.offsets
    step = _Step(frontier, level + 1, thorough)
    blocks = edges.column("target")
    for start in range(0, edges.count, _BLOCKS_AT_ONCE << edges.edge_bits):
        some = list(itertools.islice(blocks, _BLOCKS_AT_ONCE))
        padding = [some[0][:0]] * (_BLOCKS_AT_ONCE - len(some))  # another length would be compiled again
        _find_predecessors(part.values, offsets, start, (*some, *padding), step)
    reached = np.empty(part.size, np.bool_)
    frontier_edges, unreached_edges = _survey(part.values, offsets, step.hops, reached)
    survey = {
        "frontier": _bitmap(reached),
        "frontier edges": frontier_edges,
        "unreached edges": unreached_edges,
    }
    part.aggregate("surveys", [survey])


def _bitmap(marks: np.ndarray) -> bytes:
    return np.packbits(marks, bitorder="little").tobytes()


def _joined(bitmaps: list[bytes]) -> np.ndarray:
    return np.frombuffer(bytearray().join(bitmaps), np.uint8)


def _is_in(bitmap: np.ndarray, index: int) -> bool:
    return (bitmap[np.uint64(index >> 3)] >> (index & 7)) & 1 == 1


@kg.kernel
def _find_predecessors(
    values: np.ndarray, offsets: np.ndarray, start: int, blocks: tuple[Any, ...], step: _Step
) -> None:
    """Take a step in some consecutive blocks of targets, of which the first is at position `start`."""
    for targets in blocks:
        block = kg.BlockOfEdges(offsets, start, targets)
        _step_in_block(kg.borrowed(values), kg.borrowed(block), kg.borrowed(step))
        start += len(targets)


def _step_in_block(values: np.ndarray, block: kg.BlockOfEdges, step: _Step) -> None:
    """Reach each unreached vertex that has an edge to the frontier in this block."""
    for vertex in kg.vertices_in(block):
        value = values[np.uint64(vertex)]
        may_improve = step.thorough and _hops_of(value) == step.hops  # an earlier block has reached it
        if value != _UNREACHED and not may_improve:
            continue
        for edge in kg.edges_in(block, vertex):
            neighbor = block.items[np.uint64(edge)]
            if _is_in(step.frontier, neighbor):
                offer = _value_of(step.hops, neighbor)
                value = offer if value == _UNREACHED else min(value, offer)
                values[np.uint64(vertex)] = value
                if not step.thorough:
                    break


@kg.kernel
def _survey(values: np.ndarray, offsets: np.ndarray, hops: int, reached: np.ndarray) -> tuple[int, int]:
    """Mark the new frontier. Return how many edges it has, and how many the unreached vertices have."""
    frontier_edges = 0
    unreached_edges = 0
    for vertex in range(len(reached)):
        own_hops = _hops_of(values[vertex])
        degree = offsets[np.uint64(vertex + 1)] - offsets[vertex]
        reached[vertex] = own_hops == hops
        frontier_edges += degree if own_hops == hops else 0
        unreached_edges += degree if own_hops == _UNREACHED else 0
    return frontier_edges, unreached_edges
