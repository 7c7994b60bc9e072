"""Harmonic centrality: exactly, by searches with bitsets, or by HyperBall (Boldi and Vigna, 2013).

In HyperBall a vertex keeps a HyperLogLog counter of those that have reached it, and merges its in-neighbours'
counters at each hop. The sources are dealt to several passes, which gives a large counter's precision in a
small one's memory.
"""

from __future__ import annotations

import math
from typing import Any, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.bitsets import SECONDS, search_from_all
from kvgraph.algorithms.sources import START, ranked, warn_if_long, with_out_edges

#: The registers of a counter.
_REGISTERS = 128
#: With that many registers, this many passes give a standard error of 2.3%.
_PASSES = 16


@kg.algorithm
def harmonic(graph: kg.Graph, approximate: bool = False, **options: Unpack[kg.RunOptions]) -> kg.Result:
    """Add up 1/hops from every other vertex, along out-edges. One with no path adds 0. Weights are ignored.

    That takes a search from every vertex. With `approximate`, the time is that of a few hundred searches,
    and the error about 2%.

    >>> harmonic(kg.Graph.from_edges([1, 2], [2, 3])).to_dict()
    {1: 0.0, 2: 1.0, 3: 1.5}
    """
    with kg.Job(graph, "harmonic", version=1, **options) as job:
        if approximate:
            found = job.run(graph, _hyperball, last=True)
            job.aggregated = {}
            return job.result(job.map(np.float64, lambda rows: rows["total"], found))
        ranks, sources = ranked(job, with_out_edges(job))
        advice = "With approximate=True (--approximate) it estimates the result."
        warn_if_long(job, "exact harmonic centrality", sources, SECONDS, advice)
        return job.result(search_from_all(job, graph, ranks, sources)[0])


@kg.program(
    value=[("counter", "uint8", _REGISTERS), ("size", "float64"), ("turn", "int64"), ("total", "float64")],
    message=("uint8", _REGISTERS),
    combiner="max",
    aggregators=START,
)
def _hyperball(v: kg.Vertex, messages: np.ndarray) -> None:
    own = v.value
    turn = int(v.priority)
    own_turn = v.index % _PASSES
    if own.turn != turn:
        own.counter[:] = 0
        own.size = 0.0
        own.turn = turn
    if len(messages):
        if _merge(own.counter, messages[0]):
            size = _estimate(own.counter)
            own.total += (size - own.size) / (v.superstep - v.aggregated("start"))
            own.size = size
            v.send_to_neighbors(own.counter)
    elif own_turn == turn:
        # A random register gets the position of the first 1 among random bits.
        own.counter[int(v.random() * _REGISTERS)] = 1 - math.frexp(v.random())[1]
        own.size = _estimate(own.counter)
        v.aggregate("start", v.superstep)
        v.send_to_neighbors(own.counter)
    if own_turn > turn:
        v.sleep_until(own_turn)
    v.vote_to_halt()


def _weight_of_empty(count: int) -> float:
    """Return what `count` empty registers add to the sum in Ertl's estimator (2017), which has no bias."""
    share = count / _REGISTERS
    return _REGISTERS * (share + sum(share ** (2**k) * 2 ** (k - 1) for k in range(1, 32)))


#: By the number of empty registers, what they add to the estimator's sum.
_EMPTY = np.array([_weight_of_empty(count) for count in range(_REGISTERS + 1)])
#: By a register's value, what it adds.
_POWERS = np.array([0.0, *(2.0**-rank for rank in range(1, 64))])


@kg.kernel
def _merge(counter: Any, offered: np.ndarray) -> bool:
    """Raise each register to the offered one, and return whether any has changed."""
    changes = np.uint8(0)
    for register in range(_REGISTERS):
        changes |= offered[register] > counter[register]
        counter[register] = max(counter[register], offered[register])
    return bool(changes)


@kg.kernel
def _estimate(counter: Any) -> float:
    empty = 0
    total = 0.0
    for register in range(_REGISTERS):
        empty += counter[register] == 0
        total += _POWERS[counter[register]]
    return _REGISTERS**2 / (2 * math.log(2)) / (total + _EMPTY[empty])
