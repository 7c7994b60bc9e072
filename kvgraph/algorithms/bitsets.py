"""Breadth-first searches from many sources at once, with a bit for each (Then and others, VLDB 2014)."""

from __future__ import annotations

from typing import Any

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.sources import START

#: What one source takes for an edge, on two cores.
SECONDS = 7e-11
#: A bitset has one of these numbers of words, since each takes a compilation. A wider one saves passes, but
#: is kept to so many words for all vertices together.
_WORDS, _WIDE_WORDS, _WIDE_IN_ALL = (2, 16), (32, 64, 96, 128), 1 << 21
_M1, _M2, _M4, _ONES = (np.uint64(byte * 0x0101010101010101) for byte in (0x55, 0x33, 0x0F, 0x01))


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
    hops, job.aggregated = int(job.aggregated["hops"]), {}
    return job.map(np.float64, lambda rows: rows["total"], found), hops


def _search(v: kg.Vertex, messages: np.ndarray) -> None:
    own, turn = v.value, int(v.priority)
    own_turn, lane = divmod(v.attribute("rank"), 64 * len(own.seen))
    if own.turn != turn:
        own.seen[:], own.turn = 0, turn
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
        new -= (new >> np.uint64(1)) & _M1
        new = (new & _M2) + ((new >> np.uint64(2)) & _M2)
        count += ((new + (new >> np.uint64(4))) & _M4) * _ONES >> np.uint64(56)
    return np.int64(count)  # type: ignore[return-value]
