"""The fewest hops from a start to every vertex, by level-synchronous breadth-first search (Moore, 1959).

Top-down, a vertex broadcasts once, when it is first reached. On a wide graph a few levels have most of the
edges, and nearly all of those lead to vertices that are reached anyway. Such levels go bottom-up: a vertex
looks through its own edges for one in the frontier, and skips the rest (Beamer, Asanović and Patterson,
SC 2012). That is for undirected graphs, since finding a directed one's in-edges costs more than the search.
"""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.inputs import id_list, is_among

_UNREACHED = _DONE = -1
#: A value is the hops, shifted by so much, and the predecessor's index as an int32. Unreached, both are -1.
_SHIFT, _LOW = 32, (1 << 32) - 1
#: Bottom-up is tried from so many edges, and so many for each vertex. Its bitmap limits the vertices.
_MIN_EDGES, _MIN_DEGREE, _MAX_VERTICES = 1 << 18, 4, 1 << 26
#: A level is wide if it has one in so many of the edges that are left.
_WIDE = 20
#: A graph that is not wide within so many levels, or is still so after as many more, counts as deep.
_PATIENCE = 12
#: Threads take turns at the interpreter between two kernels, so one is given several blocks.
_BLOCKS_AT_ONCE = 16
#: A stage's last level, from which the next has to go on; or _DONE.
_LEVEL = {"level": kg.Aggregator("max", "int64", initial=_DONE)}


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
        edges, vertices = graph.num_edges, graph.num_vertices
        if (
            not graph.directed
            and edges >= max(_MIN_EDGES, _MIN_DEGREE * vertices)
            and vertices <= _MAX_VERTICES
        ):
            found = job.run(graph, replace(_top_down, master=_stop_when_wide), params, found)
            level = job.aggregated["level"]
            if 0 <= level < _PATIENCE:
                frontier = _joined(job.collect(lambda rows: _bitmap(rows >> _SHIFT == level), found))
                how = {"frontier": frontier, "level": level, "thorough": bool(predecessors)}
                found = job.run(graph, _bottom_up, how, found)
            params["level"] = job.aggregated["level"]
        if params["level"] != _DONE:
            found = job.run(graph, _top_down, params, found, last=True)
        extras, job.aggregated = {}, {}
        if predecessors:
            extras["predecessor"] = job.ids_at(job.map(np.int32, lambda rows: rows.astype(np.int32), found))
        return job.result(
            job.map(np.int64, lambda rows: rows >> _SHIFT, found), extras, null_value=_UNREACHED
        )


@kg.program(value="int64", message="int32", combiner="min", aggregators=_LEVEL)
def _top_down(v: kg.Vertex, messages: np.ndarray, starts: np.ndarray, level: int, wide: int) -> None:
    if v.value == _UNREACHED and (len(messages) or is_among(starts, v.index)):
        v.value = (level + v.superstep) << _SHIFT | (messages[0] if len(messages) else _LOW)
    if v.value >> _SHIFT == level + v.superstep:
        v.send_to_neighbors(v.index)
    v.vote_to_halt()


def _stop_when_wide(master: kg.Master) -> None:
    if master.messages and (master.messages > master.params["wide"] or master.superstep == _PATIENCE):
        master.set_aggregated("level", master.superstep)
        master.halt()


def _next_level(master: kg.Master) -> None:
    surveys = master.aggregated("surveys")
    own, left = sum(surveys[1::3]), sum(surveys[2::3])
    if not (own and left):
        return master.halt()
    if master.superstep == _PATIENCE or left > max(_WIDE * own, master.num_vertices):
        master.set_aggregated("level", master.params["level"] + 1)
        return master.halt()
    master.broadcast(frontier=_joined(surveys[::3]), level=master.params["level"] + 1)


@kg.program(
    value="int64",
    # For each partition in turn: the new level's bitmap and edges, and the edges of the vertices unreached.
    aggregators={**_LEVEL, "surveys": kg.Aggregator("sum", object)},
    master=_next_level,
    per_partition=True,
)
def _bottom_up(part: kg.Part, frontier: np.ndarray, level: int, thorough: bool) -> None:
    edges, values, reached = part.edges, part.values, np.empty(part.size, np.bool_)
    offsets, blocks = edges.offsets, edges.column("target")
    for first in range(0, edges.count, _BLOCKS_AT_ONCE << edges.edge_bits):
        some = list(itertools.islice(blocks, _BLOCKS_AT_ONCE))
        some += [some[0][:0]] * (_BLOCKS_AT_ONCE - len(some))
        _look(values, offsets, first, tuple(some), frontier, (level + 1, int(thorough)))
    own, left = _survey(values, offsets, level + 1, reached)
    part.aggregate("surveys", [_bitmap(reached), own, left])


def _bitmap(marks: np.ndarray) -> bytes:
    return np.packbits(marks, bitorder="little").tobytes()


def _joined(bitmaps: list[bytes]) -> np.ndarray:
    return np.frombuffer(bytearray().join(bitmaps), np.uint8)


@kg.kernel
def _look(
    values: np.ndarray,
    offsets: np.ndarray,
    first: int,
    blocks: tuple[Any, ...],
    frontier: np.ndarray,
    how: tuple[int, int],
) -> None:
    """Find the vertices of a level in some blocks of edges, from position `first` on.

    If the search is `thorough`, a vertex goes on to find its least predecessor.
    """
    level, thorough = how
    for targets in blocks:
        end = first + len(targets)
        for vertex in range(np.searchsorted(offsets, first, "right") - 1, np.searchsorted(offsets, end)):
            own = values[np.uint64(vertex)]
            if own != _UNREACHED and not (thorough and own >> _SHIFT == level):
                continue
            start, stop = offsets[np.uint64(vertex)], offsets[np.uint64(vertex + 1)]
            for edge in range(max(start, first) - first, min(stop, end) - first):
                neighbor = targets[np.uint64(edge)]
                if frontier[np.uint64(neighbor >> 3)] >> (neighbor & 7) & 1:
                    found = level << _SHIFT | neighbor
                    own = values[np.uint64(vertex)] = found if own == _UNREACHED else min(own, found)
                    if not thorough:
                        break
        first = end


@kg.kernel
def _survey(values: np.ndarray, offsets: np.ndarray, level: int, reached: np.ndarray) -> tuple[int, int]:
    """Mark the vertices at a level. Return how many edges they have, and how many the unreached have."""
    own = left = 0
    for vertex in range(len(reached)):
        hops, degree = values[vertex] >> _SHIFT, offsets[np.uint64(vertex + 1)] - offsets[vertex]
        reached[vertex] = hops == level
        own += degree * (hops == level)
        left += degree * (hops == _UNREACHED)
    return own, left
