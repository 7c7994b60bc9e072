"""Breadth-first searches from many sources at once, with a bit for each (Then and others, VLDB 2014)."""

from __future__ import annotations

from typing import Any

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.sources import START

#: The seconds that one source takes for an edge, on two cores.
SECONDS = 7e-11
#: A bitset has one of these few numbers of words, since each takes a compilation.
_WORDS = (2, 16)
#: Wider bitsets save passes on a small graph.
_WIDE_WORDS = (32, 64, 96, 128)
#: The most words in the wide bitsets of all vertices together.
_WIDE_IN_ALL = 1 << 21
# For counting bits: the lower half of every 2 bits, of every 4 and of every 8, and the lowest of every 8.
_OF_PAIRS = np.uint64(0x5555555555555555)
_OF_NIBBLES = np.uint64(0x3333333333333333)
_OF_BYTES = np.uint64(0x0F0F0F0F0F0F0F0F)
_BYTE_ONES = np.uint64(0x0101010101010101)


def search_from_all(
    job: kg.Job, graph: kg.Graph, ranks: kg.VertexColumn, sources: int
) -> tuple[kg.VertexColumn, int]:
    """Return each vertex's sum of 1/hops from the ranked vertices that reach it, and the most hops of all."""
    widths = [*_WORDS, *(words for words in _WIDE_WORDS if words * graph.num_vertices <= _WIDE_IN_ALL)]
    words = next((words for words in widths if 64 * words >= sources), widths[-1])
    program = kg.program(
        value=[("seen", "uint64", (words,)), ("turn", "int64"), ("total", "float64")],
        message=("uint64", (words,)),
        combiner="or",
        aggregators={**START, "hops": kg.Aggregator("max", "int64", persistent=True, initial=0)},
    )(_search)
    found = job.run(graph, program, last=True, attributes={"rank": ranks})
    hops = int(job.aggregated["hops"])
    job.aggregated = {}
    return job.map(np.float64, lambda rows: rows["total"], found), hops


def _search(v: kg.Vertex, messages: np.ndarray) -> None:
    own = v.value
    turn = int(v.priority)
    own_turn, lane = divmod(v.attribute("rank"), 64 * len(own.seen))
    if own.turn != turn:
        own.seen[:] = 0
        own.turn = turn
    if len(messages):
        arrived = _merge(own.seen, messages[0])
        if arrived:
            hops = v.superstep - v.aggregated("start")
            own.total += arrived / hops
            v.aggregate("hops", hops)
            v.send_to_neighbors(own.seen)
    elif own_turn == turn:
        own.seen[lane >> 6] = np.uint64(1) << np.uint64(lane & 63)
        v.aggregate("start", v.superstep)
        v.send_to_neighbors(own.seen)
    if own_turn > turn:
        v.sleep_until(own_turn)
    v.vote_to_halt()


@kg.kernel
def _merge(seen: Any, offered: np.ndarray) -> int:
    """Set the offered bits, and return how many were new."""
    count = np.uint64(0)
    for word in range(len(seen)):
        new = offered[word] & ~seen[word]
        seen[word] |= new
        count += count_bits(new)
    return np.int64(count)  # type: ignore[return-value]


def count_bits(word: np.uint64) -> np.uint64:
    """Count within pairs, nibbles and bytes, and add up the bytes."""
    pairs = word - ((word >> np.uint64(1)) & _OF_PAIRS)
    nibbles = (pairs & _OF_NIBBLES) + ((pairs >> np.uint64(2)) & _OF_NIBBLES)
    by_byte = (nibbles + (nibbles >> np.uint64(4))) & _OF_BYTES
    return by_byte * _BYTE_ONES >> np.uint64(56)
