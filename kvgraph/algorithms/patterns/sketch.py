"""A Bloom filter of neighbour lists, of which every worker has a copy.

Two lists to intersect usually lie in different partitions. So a proposed vertex is first looked up in the
sketch of the other list, and only the few that may be in it travel there to make sure. The sketch never
misses a vertex, so its size changes the time alone.

Each vertex sets three bits of one word, and a list's words lie together. So all proposals for one match
usually read the same one or two cache lines.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.patterns.steps import Probe

#: The sketch's bytes for each edge, if the budget allows. About one wrong vertex in a hundred then passes.
_BYTES_PER_EDGE = 2
#: It has up to twice that while it leaves this share of the spare memory.
_LEFT_SHARE = 1 / 2
#: The bytes of a cache line.
_LINE_BYTES = 64
#: Its words.
_LINE_WORDS = 8
#: A list has a line for each of this number of its edges, and shares those lines with other lists.
_EDGES_PER_LINE = 16
#: The most bytes, so that 32 bits of a hash can choose a word.
_MAX_BYTES = 1 << 34
#: An odd number whose multiples have well mixed high bits. It hashes a list.
_LIST_MIXER = 0x9E3779B97F4A7C15
#: Another, which hashes a vertex in a list.
_VERTEX_MIXER = 0xBF58476D1CE4E5B9


class Region(NamedTuple):
    """The words of one list, and the number that makes its bits differ from those of other lists there."""

    start: np.uint64
    length: np.uint64
    salt: np.uint64


def build_sketch(job: kg.Job, graphs: dict[bool, kg.Graph], probes: list[Probe]) -> np.ndarray:
    """Return the words of a sketch of the lists that may be probed. `graphs` has the out- and in-edges."""
    least_degrees: dict[bool, int] = {}
    for neighbors, least in probes:
        least_degrees[neighbors.incoming] = min(least, least_degrees.get(neighbors.incoming, least))

    def count_edges(incoming: bool, edges: kg.EdgePartition) -> int:
        degrees = np.diff(edges.offsets)
        return int(degrees[degrees >= least_degrees[incoming]].sum())

    def add(incoming: bool, indexes: np.ndarray, edges: kg.EdgePartition) -> None:
        wanted = np.diff(edges.offsets) >= least_degrees[incoming]
        for local, offsets, (targets,) in kg.edge_ranges(job, edges, "target", wanted=wanted):
            vertices = indexes[local][wanted[local]]
            _add_lists(words, vertices, indexes[local.start], (offsets, targets), incoming)

    count = 0
    for incoming in least_degrees:
        count += sum(job.collect(partial(count_edges, incoming), graphs[incoming]))
    spare = job.spare
    needed = count * _BYTES_PER_EDGE
    wanted = max(needed, min(2 * needed, int(spare * _LEFT_SHARE)))
    size = min(wanted, spare, _MAX_BYTES)
    words = _empty_lines(job, size // _LINE_BYTES + 1)
    for incoming in least_degrees:
        job.collect(partial(add, incoming), job.indexes, graphs[incoming])
    job.merge_across_workers(words, np.bitwise_or)
    return words


def _empty_lines(job: kg.Job, lines: int) -> np.ndarray:
    """Return zeroed words that fill whole cache lines."""
    words = job.allocate((lines + 1) * _LINE_WORDS, np.uint64, "the sketch of the edges")
    words[:] = 0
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
