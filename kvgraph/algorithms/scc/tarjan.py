"""Finds the strong components of a graph on one thread, by Tarjan's search (1972).

It is Pearce's variant (2016), which needs one number for each vertex, and one array for both of the stacks.
Any of the arrays may be in pages, so kernels use them one item at a time.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.serial import ANSWERS_AT_ONCE, serial_program, serial_superstep

#: A vertex's cursor, its rank and its place on a stack.
_VERTEX_BYTES = 8 + 4 + 4
#: The rank of a vertex that the search has not reached.
_UNSEEN = 0
#: From here up, a rank says that the vertex is done, and names its leader. Smaller ones count the visits.
_DONE = 1 << 31


@serial_program
def tarjan(part: kg.Part, senders: int, edges: int, by_pages: bool) -> None:
    """Give each vertex the index of a leader in its component."""
    part.values = part.indexes.astype(np.int32)
    serial_superstep(
        part, senders + edges, partial(_search, senders), _VERTEX_BYTES * (senders + 1), by_pages
    )


def _search(
    senders: int, part: kg.Part, room: kg.ArrayRoom, words: Any
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the indexes of the vertices that another leads, with their leaders'."""
    # The search takes over the arrays that numbering has used, so the indexes are listed again after it.
    ranks = buckets = room.full(senders + 1, np.uint32)
    stacks = indexes = room.full(senders + 1, np.int32)
    cursors = room.full(senders, np.int64)
    room.call(_list_senders, words, cursors, indexes)
    if senders < part.num_vertices:
        room.call(_renumber, words, part.num_vertices, indexes, buckets)
    room.call(_depth_first, words, cursors, ranks, stacks)
    room.call(_list_senders, words, cursors, indexes)
    for start in range(0, senders, ANSWERS_AT_ONCE):
        own = room.read(indexes, start, min(start + ANSWERS_AT_ONCE, senders))
        leaders = np.empty(len(own), np.int32)
        room.call(_look_up_leaders, ranks, indexes, start, leaders)
        led = np.flatnonzero(leaders != own)
        yield own[led], leaders[led]


@kg.kernel
def _look_up_leaders(ranks: np.ndarray, indexes: np.ndarray, start: int, leaders: np.ndarray) -> None:
    """Fill `leaders` with the indexes of the leaders of the vertices from number `start` on."""
    for place in range(len(leaders)):
        leaders[place] = indexes[ranks[start + place] - _DONE]


@kg.kernel
def _list_senders(words: np.ndarray, cursors: np.ndarray, indexes: np.ndarray) -> None:
    """Number the vertices with edges from 0, and note each one's index and first target."""
    count = 0
    for position in range(len(words) - 1):
        if words[position] < 0:
            indexes[count] = ~words[position]
            cursors[count] = position + 1
            count += 1


@kg.kernel
def _renumber(words: np.ndarray, num_vertices: int, indexes: np.ndarray, buckets: np.ndarray) -> None:
    """Replace the targets with their numbers. One without edges is on no cycle, and gets the next number."""
    # A bucket holds the number of the first vertex with given high bits, which narrows the search.
    count = len(indexes) - 1
    shift = 0
    while (num_vertices - 1) >> shift >= count:
        shift += 1
    number = 0
    for bucket in range(count + 1):
        while number < count and indexes[number] >> shift < bucket:
            number += 1
        buckets[bucket] = number
    for position in range(len(words) - 1):
        target = words[position]
        if target >= 0:
            first: Any = np.int64(buckets[target >> shift])
            size = 1 << shift
            while size > 1:  # a binary search without a branch
                size >>= 1
                first += size * (indexes[min(first + size, count - 1)] <= target)
            first = min(first, count - 1)
            words[position] = first if indexes[first] == target else count


@kg.kernel
def _depth_first(words: np.ndarray, cursors: np.ndarray, ranks: np.ndarray, stacks: np.ndarray) -> None:
    """Leave each vertex's leader in `ranks`, above _DONE.

    The path of the search grows from the front of `stacks`, with the complement of a vertex that is known to
    reach an earlier one. Those that have left the path, and wait for their leader, grow from the back.
    """
    for number in range(len(cursors)):
        ranks[number] = _UNSEEN
    ranks[len(cursors)] = _DONE  # it stands for all vertices without edges
    seen = 0
    waiting = len(stacks)
    for root in range(len(cursors)):
        if ranks[root] != _UNSEEN:
            continue
        stacks[0] = root
        depth = 1
        while depth:
            top = stacks[depth - 1]
            vertex = top if top >= 0 else ~top
            if ranks[vertex] == _UNSEEN:
                seen += 1
                ranks[vertex] = seen
            lowest = _skip_seen(words, cursors, ranks, vertex)
            if lowest < ranks[vertex]:
                ranks[vertex] = lowest
                stacks[depth - 1] = ~vertex
            target = words[cursors[vertex]]
            if target >= 0:  # go down
                stacks[depth] = target
                depth += 1
                continue
            depth -= 1
            if stacks[depth] < 0:  # its leader is further up the path
                waiting -= 1
                stacks[waiting] = vertex
                continue
            # It leads all the waiting vertices that were seen after it.
            while waiting < len(stacks) and ranks[stacks[waiting]] >= lowest:
                ranks[stacks[waiting]] = _DONE + vertex
                waiting += 1
            ranks[vertex] = _DONE + vertex


def _skip_seen(words: np.ndarray, cursors: np.ndarray, ranks: np.ndarray, vertex: int) -> int:
    """Move a vertex's cursor to its next unseen target. Return the lowest of its rank and those passed."""
    cursor = cursors[vertex]
    lowest = ranks[vertex]
    while words[cursor] >= 0 and ranks[words[cursor]] != _UNSEEN:
        lowest = min(lowest, ranks[words[cursor]])
        cursor += 1
    cursors[vertex] = cursor
    return lowest
