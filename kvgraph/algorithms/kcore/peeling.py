"""Core numbers of a graph that fits in one worker's budget, by peeling (Batagelj and Zaversnik, 2003).

Each round scans the vertices that are left for those with the least degree, and follows their cascade, as in
Kabir and Madduri's PKC (2017). A vertex is scanned no more often than it has edges, so the time is linear.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.serial import ANSWERS_AT_ONCE, serial_program, serial_superstep

#: A vertex's first target, its degree, and its places among those left and in the queue.
_VERTEX_BYTES = 8 + 4 + 4 + 4
#: The degree is prefetched for the edge that comes this many after the current one.
_AHEAD = 16


@serial_program
def peeling(part: kg.Part, senders: int, edges: int) -> None:
    serial_superstep(part, senders + edges, _cores, _VERTEX_BYTES * part.num_vertices)


def _cores(part: kg.Part, room: kg.ArrayRoom, words: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield all indexes with their core numbers."""
    starts = part.allocate(part.num_vertices, np.int64)
    degrees = part.allocate(part.num_vertices + 1, np.int32)
    left = part.allocate(part.num_vertices + 1, np.int32)
    queue = part.allocate(part.num_vertices + 1, np.int32)
    _peel(words, starts, degrees, left, queue)
    for start in range(0, part.num_vertices, ANSWERS_AT_ONCE):
        stop = min(start + ANSWERS_AT_ONCE, part.num_vertices)
        yield np.arange(start, stop), degrees[start:stop]


@kg.kernel
def _peel(
    words: np.ndarray, starts: np.ndarray, degrees: np.ndarray, left: np.ndarray, queue: np.ndarray
) -> None:
    """Leave the core numbers in `degrees`. None falls below `k`, so peeled vertices keep theirs."""
    count = _list_vertices(words, starts, degrees, left)
    k = 0
    while count:
        count, k = _drop_peeled(left[:count], degrees, k)
        queued = 0
        for vertex in left[:count]:
            queue[queued] = vertex
            queued += degrees[vertex] == k  # any other vertex is overwritten: that saves a branch
        done = 0
        while done < queued:
            kg.prefetch_item(words, starts[queue[min(done + 2, queued - 1)]])
            queued = _remove(words, starts[queue[done]], degrees, k, queue, queued)
            done += 1


def _list_vertices(words: np.ndarray, starts: np.ndarray, degrees: np.ndarray, left: np.ndarray) -> int:
    """List the vertices with edges in `left`, note their first targets and degrees, and return how many."""
    degrees[:] = 0
    count = 0
    position = 0
    while position < len(words) - 1:
        vertex = ~words[position]
        left[count] = vertex
        count += 1
        position += 1
        starts[vertex] = position
        while words[np.uint64(position)] >= 0:
            position += 1
        degrees[vertex] = position - starts[vertex]
    return count


def _drop_peeled(left: np.ndarray, degrees: np.ndarray, k: int) -> tuple[int, int]:
    """Move the vertices of a degree above `k` to the front. Return their number, and their least degree."""
    kept = 0
    least = len(degrees)
    for vertex in left:
        if degrees[vertex] > k:
            left[kept] = vertex
            kept += 1
            least = min(least, degrees[vertex])
    return kept, least


def _remove(
    words: np.ndarray, position: int, degrees: np.ndarray, k: int, queue: np.ndarray, queued: int
) -> int:
    """Lower the degrees of the targets from `position` on, and queue those that reach `k`.

    Return the queue's new length.
    """
    while words[np.uint64(position)] >= 0:
        coming = words[np.uint64(min(position + _AHEAD, len(words) - 1))]
        kg.prefetch_item(degrees, max(coming, 0))
        neighbor = np.uint64(words[np.uint64(position)])
        degree = degrees[neighbor]
        degrees[neighbor] = degree - (degree > k)  # a branch here would be mispredicted all the time
        if degree == k + 1:
            queue[np.uint64(queued)] = neighbor
            queued += 1
        position += 1
    return queued
