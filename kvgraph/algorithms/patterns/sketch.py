"""A Bloom filter of neighbour lists, of which every worker has a copy.

Two lists to intersect usually lie in different partitions. So a proposed vertex is first looked up in the
sketch of the other list, and only the few that may be in it travel there to make sure. The sketch never misses
a vertex, so its size changes the time alone.

Each vertex sets three bits of one word, and a list's words lie together. So all proposals for one match read the
same one or two cache lines.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

import kvgraph as kg

#: The sketch's bytes for each edge, if the budget allows. About one wrong vertex in a hundred then passes.
_BYTES_PER_EDGE = 2
#: The words of a cache line.
_LINE_WORDS = 8
#: A list has a line for each of this number of its edges, and shares those lines with other lists.
_EDGES_PER_LINE = 16
#: The most words, so that 32 bits of a hash can choose one.
_MAX_WORDS = 1 << 31
#: Odd numbers whose products have well mixed high bits.
_LIST_MIXER = 0x9E3779B97F4A7C15
_VERTEX_MIXER = 0xBF58476D1CE4E5B9


class Region(NamedTuple):
    """The words of one list, and the number that makes its bits differ from those of other lists there."""

    start: np.uint64
    length: np.uint64
    salt: np.uint64


def build_sketch(job: kg.Job, lists: dict[bool, tuple[kg.Graph, int]]) -> np.ndarray:
    """Return the sketch's words. `lists` has, by whether they are incoming, edges and the least degree to add."""
    if not lists:
        return np.zeros(_LINE_WORDS, np.uint64)

    def count_edges(edges: kg.EdgePartition, least_degree: int) -> int:
        degrees = np.diff(edges.offsets)
        return int(degrees[degrees >= least_degree].sum())

    def add(indexes: np.ndarray, edges: kg.EdgePartition, incoming: bool, least_degree: int) -> None:
        wanted = np.diff(edges.offsets) >= least_degree
        for local, offsets, (targets,) in kg.edge_ranges(job, edges, "target", wanted=wanted):
            _add_lists(
                words, indexes[local][wanted[local]], indexes[local.start], (offsets, targets), incoming
            )

    count = 0
    for graph, least_degree in lists.values():
        count += sum(job.collect(partial(count_edges, least_degree=least_degree), graph))
    size = min(count * _BYTES_PER_EDGE, job.spare)
    lines = min(size // 8, _MAX_WORDS) // _LINE_WORDS + 1
    words = _aligned(job.allocate((lines + 1) * _LINE_WORDS, np.uint64, "the sketch of the edges"), lines)
    words[:] = 0
    for incoming, (graph, least_degree) in lists.items():
        job.collect(partial(add, incoming=incoming, least_degree=least_degree), job.indexes, graph)
    job.merge_across_workers(words, np.bitwise_or)
    return words


def _aligned(words: np.ndarray, lines: int) -> np.ndarray:
    """Return `lines` whole cache lines from an array that has one more."""
    start = -words.ctypes.data // words.itemsize % _LINE_WORDS
    return words[start : start + lines * _LINE_WORDS]


def region_of(words: np.ndarray, vertex: int, incoming: bool, degree: int) -> Region:
    """In a kernel, return where a list is."""
    salt = np.uint64(2 * np.int64(vertex) + 1 + np.int64(incoming)) * np.uint64(_LIST_MIXER)
    all_lines = len(words) // _LINE_WORDS
    lines = min(degree // _EDGES_PER_LINE + 1, all_lines)
    first_line = _scaled(salt, np.uint64(all_lines - lines + 1))
    return Region(first_line * np.uint64(_LINE_WORDS), np.uint64(lines * _LINE_WORDS), salt)


def may_have(words: np.ndarray, region: Region, vertex: int) -> bool:
    """In a kernel, return whether a vertex may be in a list."""
    word, bits = _bits_of(region, vertex)
    return bool((words[word] & bits) == bits)


def _bits_of(region: Region, vertex: int) -> tuple[np.uint64, np.uint64]:
    """Return a vertex's word, by the high half of its hash, and its three bits, by the next 18 of that."""
    hashed = (np.uint64(vertex) ^ region.salt) * np.uint64(_VERTEX_MIXER)
    bits = np.uint64(0)
    for shift in (26, 20, 14):
        bits |= np.uint64(1) << ((hashed >> np.uint64(shift)) & np.uint64(63))
    return region.start + _scaled(hashed, region.length), bits


def _scaled(hashed: np.uint64, count: np.uint64) -> np.uint64:
    """Return a number below `count`, from the high half of a hash."""
    return ((hashed >> np.uint64(32)) * count) >> np.uint64(32)


@kg.kernel
def _add_lists(
    words: np.ndarray, vertices: np.ndarray, first: int, edges: tuple[np.ndarray, np.ndarray], incoming: bool
) -> None:
    """Add some vertices' lists. `edges` has offsets, from the vertex `first` on, and targets."""
    offsets, targets = edges
    for vertex in vertices:
        start = offsets[vertex - first]
        stop = offsets[vertex - first + 1]
        region = region_of(words, vertex, incoming, stop - start)
        for edge in range(start, stop):
            word, bits = _bits_of(region, targets[edge])
            old = words[word]
            while not kg.compare_and_swap(words, np.int64(word), old, old | bits):
                old = words[word]
