"""Finds the strong components of a graph that fits in one worker's budget, by Tarjan's search (1972).

It is Pearce's variant (2016), which needs one number for each vertex, and one array for both of the stacks.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.serial import ANSWERS_AT_ONCE, serial_program, serial_superstep

#: A vertex's cursor, its rank and its place on a stack.
_VERTEX_BYTES = 8 + 4 + 4
_UNSEEN = 0
#: From here up, a rank says that the vertex is done, and names its leader. Smaller ones count the visits.
_DONE = 1 << 31


@serial_program
def tarjan(part: kg.Part, senders: int, edges: int) -> None:
    """Give each vertex the index of a leader in its component."""
    part.values = part.indexes.astype(np.int32)
    serial_superstep(part, senders + edges, partial(_search, senders), _VERTEX_BYTES * senders)


def _search(senders: int, part: kg.Part, words: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    cursors = part.allocate(senders, np.int64)
    indexes, buckets = (part.allocate(senders + 1, np.int32) for _ in range(2))
    _list_senders(words, cursors, indexes)
    if senders < part.num_vertices:
        _renumber(words, part.num_vertices, indexes, buckets)
    _depth_first(words, cursors, ranks := buckets.view(np.uint32), indexes)
    _list_senders(words, cursors, indexes)
    for start in range(0, senders, ANSWERS_AT_ONCE):
        span = slice(start, min(start + ANSWERS_AT_ONCE, senders))
        leaders = indexes[ranks[span] - _DONE]
        led = np.flatnonzero(leaders != indexes[span])
        yield indexes[span][led], leaders[led]


@kg.kernel
def _list_senders(words: np.ndarray, cursors: np.ndarray, indexes: np.ndarray) -> None:
    """Number the vertices with edges from 0, and note each one's index and first target."""
    count = 0
    for position in range(len(words) - 1):
        if words[position] < 0:
            indexes[count], cursors[count] = ~words[position], position + 1
            count += 1


@kg.kernel
def _renumber(words: np.ndarray, num_vertices: int, indexes: np.ndarray, buckets: np.ndarray) -> None:
    """Replace the targets with their numbers. One without edges is on no cycle, and gets the next number."""
    # A bucket holds the number of the first vertex with given high bits, which narrows the search.
    count, shift, number = len(indexes) - 1, 0, 0
    while (num_vertices - 1) >> shift >= count:
        shift += 1
    for bucket in range(count + 1):
        while number < count and indexes[number] >> shift < bucket:
            number += 1
        buckets[bucket] = number
    for position in range(len(words) - 1):
        target = words[position]
        if target >= 0:
            first, size = buckets[target >> shift], 1 << shift
            while size > 1:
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
    ranks[:], ranks[len(cursors)] = _UNSEEN, _DONE
    seen, waiting = 0, len(stacks)
    for root in range(len(cursors)):
        stacks[0], depth = root, int(ranks[root] == _UNSEEN)
        while depth:
            vertex = max(stacks[depth - 1], ~stacks[depth - 1])
            if ranks[vertex] == _UNSEEN:
                seen += 1
                ranks[vertex] = seen
            cursor, lowest = cursors[vertex], ranks[vertex]
            while words[cursor] >= 0 and ranks[words[cursor]] != _UNSEEN:
                lowest = min(lowest, ranks[words[cursor]])
                cursor += 1
            if lowest < ranks[vertex]:
                ranks[vertex], stacks[depth - 1] = lowest, ~vertex
            cursors[vertex] = cursor
            if words[cursor] >= 0:
                stacks[depth], depth = words[cursor], depth + 1
                continue
            depth -= 1
            if stacks[depth] < 0:
                waiting -= 1
                stacks[waiting] = vertex
                continue
            while waiting < len(stacks) and ranks[stacks[waiting]] >= lowest:
                ranks[stacks[waiting]], waiting = _DONE + vertex, waiting + 1
            ranks[vertex] = _DONE + vertex
