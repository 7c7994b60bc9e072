"""Core numbers of a graph that fits in one worker's budget, by peeling (Batagelj and Zaversnik, 2003).

Each level scans the vertices that are left for those with the least degree, and follows their cascade, as in
Kabir and Madduri's PKC (2017). A vertex is scanned no more often than it has edges, so the time is linear.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.serial import ANSWERS_AT_ONCE, serial_program, serial_superstep

#: A vertex's first target, its degree, and its places among those left and in the queue.
_VERTEX_BYTES = 8 + 4 + 4 + 4
_AHEAD = 16  # edges whose degrees are prefetched


@serial_program
def peeling(part: kg.Part, senders: int, edges: int) -> None:
    serial_superstep(part, senders + edges, _cores, _VERTEX_BYTES * part.num_vertices)


def _cores(part: kg.Part, words: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    degrees, left, queue = (part.allocate(part.num_vertices + 1, np.int32) for _ in range(3))
    _peel(words, part.allocate(part.num_vertices, np.int64), degrees, left, queue)
    for start in range(0, part.num_vertices, ANSWERS_AT_ONCE):
        stop = min(start + ANSWERS_AT_ONCE, part.num_vertices)
        yield np.arange(start, stop), degrees[start:stop]


@kg.kernel
def _peel(
    words: np.ndarray, starts: np.ndarray, degrees: np.ndarray, left: np.ndarray, queue: np.ndarray
) -> None:
    """Leave the core numbers in `degrees`. None falls below the level, so peeled vertices keep theirs."""
    count = position = level = 0
    degrees[:], words_at, degrees_at = 0, np.int64(words.ctypes.data), np.int64(degrees.ctypes.data)
    while position < len(words) - 1:
        vertex, position = ~words[position], position + 1
        starts[vertex], left[count], count = position, vertex, count + 1
        while words[np.uint64(position)] >= 0:
            position += 1
        degrees[vertex] = position - starts[vertex]
    while count:
        least, kept, queued, done = len(degrees), 0, 0, 0
        for vertex in left[:count]:
            if degrees[vertex] > level:
                least, left[kept], kept = min(least, degrees[vertex]), vertex, kept + 1
        level, count = least, kept
        for vertex in left[:count]:
            queue[queued], queued = vertex, queued + (degrees[vertex] == level)
        while done < queued:
            position, done = starts[queue[done]], done + 1
            kg.prefetch(words_at + 4 * starts[queue[min(done + 1, queued - 1)]])
            while words[np.uint64(position)] >= 0:
                kg.prefetch(degrees_at + 4 * max(words[np.uint64(min(position + _AHEAD, len(words) - 1))], 0))
                neighbor, position = np.uint64(words[np.uint64(position)]), position + 1
                degree = degrees[neighbor]
                degrees[neighbor] = degree - (degree > level)
                if degree == level + 1:
                    queue[np.uint64(queued)], queued = neighbor, queued + 1
