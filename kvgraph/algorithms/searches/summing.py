"""Shares the groups of sources among threads and workers, and adds up what their searches find."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from queue import Empty, SimpleQueue

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.searches.renumbering import renumbered
from kvgraph.algorithms.searches.space import SearchSpace, new_space, space_bytes

#: The groups of one superstep. The sources are cut into at least this many, to keep every thread busy.
_GROUPS_AT_ONCE = 64
#: Beyond that, a group grows to this many sources, which repay the cost of sending its sums.
_USUAL_GROUP = 64
#: The most groups. A superstep has a pass over all vertices, however little its searches reach.
_MAX_GROUPS = 2048
#: The most sums that are sent at once.
_SUMS_AT_ONCE = 1 << 16

#: `search(edges, space, sources, rank)` searches from one or more of the first sources, and returns how many.
#: `rank` is the first one's place among all sources. Vertices may have other numbers than their indexes.
Search = Callable[[kg.WholeEdges, SearchSpace, np.ndarray, int], int]


def sum_of_searches(
    job: kg.Job, marks: kg.VertexColumn, search: Search, what: str, advice: str, weighted: bool = False
) -> kg.VertexColumn:
    """Return for each vertex the amounts that searches from the marked vertices add to it.

    `what` names the work to the user, and `advice` says how to shorten it.
    """
    found = job.collect(lambda own, marked: own[marked].astype(np.int32), job.indexes, marks)
    sources = np.concatenate([np.empty(0, np.int32), *found])
    del found
    size = _group_size(len(sources))
    groups = range(math.ceil(len(sources) / size))
    needs = f"for {what}, the edges and one search"
    thread_bytes = space_bytes(job.graph.num_vertices, weighted) + sources.nbytes
    edges = kg.whole_edges(job, needs, weights=weighted, thread_bytes=thread_bytes)
    edges, starts, indexes = renumbered(job, edges, sources)
    idle_spaces: SimpleQueue[SearchSpace] = SimpleQueue()

    def search_group(group: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        try:
            space = idle_spaces.get_nowait()
        except Empty:
            space = new_space(job, weighted, needs)
        rank = group * size
        stop = min(rank + size, len(starts))
        while rank < stop:
            done = search(edges, space, starts[rank:stop], rank)
            rank += done
            countdown.add(done)
        for vertices, sums in _take_sums(space):
            yield vertices if indexes is None else indexes[vertices], sums
        idle_spaces.put(space)

    def searches(totals: kg.VertexColumn, superstep: int) -> tuple[kg.VertexColumn, bool]:
        first = superstep * _GROUPS_AT_ONCE
        stop = first + _GROUPS_AT_ONCE
        countdown.reach(first * size)
        sums = kg.shuffle_tasks(job, np.float64, search_group, groups[first:stop])
        return job.map(np.float64, _add_in_order, totals, sums), stop < len(groups)

    with kg.countdown(job, what, len(sources), advice) as countdown:
        params = {"what": what, "weighted": weighted, "sources": sources}
        return job.iterate(job.graph, searches, job.column(np.float64, 0.0), params)


def _group_size(sources: int) -> int:
    usual = min(math.ceil(sources / _GROUPS_AT_ONCE), _USUAL_GROUP)
    return max(usual, math.ceil(sources / _MAX_GROUPS), 1)


def _take_sums(space: SearchSpace) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield vertices and their sums, and clear those."""
    summed = space.summed[: space.summed_count[0]]
    for start in range(0, len(summed), _SUMS_AT_ONCE):
        vertices = summed[start : start + _SUMS_AT_ONCE]
        yield vertices, space.sums[vertices]
        space.sums[vertices] = 0
    space.summed_count[0] = 0


def _add_in_order(before: np.ndarray, batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    totals = before.copy()
    with np.errstate(invalid="ignore"):  # an algorithm may mark faults with both inf and -inf
        for local, sums in batches:
            np.add.at(totals, local, sums)
    return totals
