"""Shares the groups of sources among threads and workers, and adds up what their searches find."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator
from queue import Empty, SimpleQueue
from typing import NamedTuple

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.searches.renumbering import renumbered_edges, renumbering_pays
from kvgraph.algorithms.searches.space import SearchSpace, edge_bytes, new_space, space_bytes

#: The groups of one superstep. The sources are cut into at least this many, to keep every thread busy.
_GROUPS_AT_ONCE = 64
#: Beyond that, a group grows to this many sources, which repay the cost of sending its sums.
_USUAL_GROUP = 64
#: The most groups. A superstep has a pass over all vertices, however little its searches reach.
_MAX_GROUPS = 2048
#: The most sums that are sent at once.
_SUMS_AT_ONCE = 1 << 16
#: Where not all fits, what the threads share gets this part of the room.
_SHARED_PART = 1 / 4

#: `search(edges, space, sources, rank)` searches from one or more of the first sources, and returns how many.
#: `rank` is the first one's place among all sources. Vertices may have other numbers than their indexes.
Search = Callable[[kg.WholeEdges, SearchSpace, np.ndarray, int], int]


class _SearchInputs(NamedTuple):
    """What all threads read."""

    edges: kg.WholeEdges
    sources: np.ndarray
    #: The index that each vertex's number stands for. It is empty if the numbers are the indexes.
    indexes: np.ndarray
    #: The bytes of these arrays that are in memory, and in pages.
    held_bytes: int
    paged_bytes: int


def sum_of_searches(
    job: kg.Job, marks: kg.VertexColumn, search: Search, what: str, advice: str, weighted: bool = False
) -> kg.VertexColumn:
    """Return for each vertex the amounts that searches from the marked vertices add to it.

    `what` names the work to the user, and `advice` says how to shorten it.
    """
    count = job.graph.num_vertices
    edges, sources, indexes, held_bytes, paged_bytes = _inputs(job, marks, weighted)
    size = _group_size(len(sources))
    groups = range(math.ceil(len(sources) / size))
    needed = space_bytes(count, weighted) + paged_bytes
    thread_bytes = kg.room_for_each_thread(job, held_bytes, needed)
    idle_spaces: SimpleQueue[tuple[kg.ArrayRoom, SearchSpace]] = SimpleQueue()

    def search_group(group: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        try:
            room, space = idle_spaces.get_nowait()
        except Empty:
            room = kg.ArrayRoom(job, thread_bytes, needed)
            space = new_space(room, count, weighted)
        rank = group * size
        starts = room.read(sources, rank, min(rank + size, len(sources)))
        while len(starts):
            done = room.call(search, edges, space, starts, rank)
            starts = starts[done:]
            rank += done
            countdown.add(done)
        yield from _take_sums(room, space, indexes)
        idle_spaces.put((room, space))

    def searches(totals: kg.VertexColumn, superstep: int) -> tuple[kg.VertexColumn, bool]:
        first = superstep * _GROUPS_AT_ONCE
        stop = first + _GROUPS_AT_ONCE
        countdown.reach(first * size)
        sums = kg.shuffle_tasks(job, np.float64, search_group, groups[first:stop])
        return job.map(np.float64, _add_in_order, totals, sums), stop < len(groups)

    with kg.countdown(job, what, len(sources), advice) as countdown:
        params = {"what": what, "weighted": weighted, "sources": _digest(job, marks)}
        return job.iterate(job.graph, searches, job.column(np.float64, 0.0), params)


def _group_size(sources: int) -> int:
    usual = min(math.ceil(sources / _GROUPS_AT_ONCE), _USUAL_GROUP)
    return max(usual, math.ceil(sources / _MAX_GROUPS), 1)


def _inputs(job: kg.Job, marks: kg.VertexColumn, weighted: bool) -> _SearchInputs:
    count = job.graph.num_vertices
    num_sources = int(sum(job.collect(np.count_nonzero, marks)))
    whole_room = kg.room_for_tasks(job)
    beside_one_thread = whole_room - space_bytes(count, weighted)
    needed = edge_bytes(job.graph, weighted) + 4 * num_sources
    renumbers = renumbering_pays(count, num_sources, needed <= beside_one_thread)
    if renumbers:
        needed += 4 * count
    size = needed if needed <= beside_one_thread else int(whole_room * _SHARED_PART)
    room = kg.ArrayRoom(job, size, needed)
    sources = kg.whole_indexes(job, room, marks)
    if renumbers:
        edges, indexes = renumbered_edges(job, room, sources, weighted)
    else:
        edges = kg.whole_edges(job, room, weights=weighted)
        indexes = np.empty(0, np.int32)
    total = sum(array.nbytes for array in (*edges, sources, indexes))
    return _SearchInputs(edges, sources, indexes, room.held, total - room.held)


def _digest(job: kg.Job, marks: kg.VertexColumn) -> str:
    """Return a text by which a checkpoint tells these sources from others."""
    digests = job.collect(lambda marked: hashlib.sha256(np.packbits(marked).tobytes()).digest(), marks)
    return hashlib.sha256(b"".join(digests)).hexdigest()


def _take_sums(
    room: kg.ArrayRoom, space: SearchSpace, indexes: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield vertices' indexes and their sums, and clear those."""
    while space.summed_count[0]:
        count = min(space.summed_count[0], _SUMS_AT_ONCE)
        vertices = np.empty(count, np.int32)
        sums = np.empty(count, np.float64)
        room.call(_move_last_sums, space, indexes, vertices, sums)
        yield vertices, sums


@kg.kernel
def _move_last_sums(space: SearchSpace, indexes: np.ndarray, vertices: np.ndarray, sums: np.ndarray) -> None:
    first = space.summed_count[0] - len(sums)
    for place in range(len(sums)):
        vertex = space.summed[np.uint64(first + place)]
        vertices[place] = indexes[np.uint64(vertex)] if len(indexes) else vertex
        sums[place] = space.sums[np.uint64(vertex)]
        space.sums[np.uint64(vertex)] = 0.0
    space.summed_count[0] = first


def _add_in_order(before: np.ndarray, batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    totals = before.copy()
    with np.errstate(invalid="ignore"):  # an algorithm may mark faults with both inf and -inf
        for local, sums in batches:
            np.add.at(totals, local, sums)
    return totals
