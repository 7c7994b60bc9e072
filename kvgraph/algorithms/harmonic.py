"""Harmonic centrality, exactly or as an estimate.

On a shallow graph the exact result comes from searches with bitsets, and the estimate from HyperBall (Boldi
and Vigna, 2013). There a vertex keeps a HyperLogLog counter of those that have reached it, and merges its
in-neighbours' counters at each hop. The sources are dealt to several passes, which gives a large counter's
precision in a small one's memory.

On a deep graph each thread does one search at a time. For the estimate, most searches stop early, and those
that go on count for them too, as in Cohen's inverse probability estimators (2014).
"""

from __future__ import annotations

import math
from typing import Any, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.bitsets import SECONDS, search_from_all
from kvgraph.algorithms.priorities import INDEX_MASK, priority
from kvgraph.algorithms.searches.choice import is_deep
from kvgraph.algorithms.searches.distances import reach_next_hop, start_at
from kvgraph.algorithms.searches.space import REACH_AT_ONCE, SearchSpace, add_amount, forget_search
from kvgraph.algorithms.searches.summing import sum_of_searches
from kvgraph.algorithms.sources import START, ranked, warn_if_long, with_out_edges

#: The registers of a counter.
_REGISTERS = 128
#: With that many registers, this many passes give a standard error of 2.3%.
_PASSES = 16
#: For an estimate, every search reaches this many vertices. That gives a standard error of 2.2% on a mesh.
_SURE_REACH = 512.0
#: How to shorten a long run.
_ADVICE = "With approximate=True (--approximate) it estimates the result."


@kg.algorithm
def harmonic(graph: kg.Graph, approximate: bool = False, **options: Unpack[kg.RunOptions]) -> kg.Result:
    """Add up 1/hops from every other vertex, along out-edges. One with no path adds 0. Weights are ignored.

    That takes a search from every vertex. With `approximate`, the time is that of a few thousand searches at
    most, and the error about 2%.

    >>> harmonic(kg.Graph.from_edges([1, 2], [2, 3])).to_dict()
    {1: 0.0, 2: 1.0, 3: 1.5}
    """
    with kg.Job(graph, "harmonic", version=2, **options) as job:
        if is_deep(job):
            return job.result(_sum_singly(job, approximate))
        if approximate:
            found = job.run(graph, _hyperball, last=True)
            job.aggregated = {}
            return job.result(job.map(np.float64, lambda rows: rows["total"], found))
        ranks, sources = ranked(job, with_out_edges(job))
        warn_if_long(job, "exact harmonic centrality", sources, SECONDS, _ADVICE)
        return job.result(search_from_all(job, graph, ranks, sources)[0])


def _sum_singly(job: kg.Job, approximate: bool) -> kg.VertexColumn:
    sure_reach = _SURE_REACH if approximate else math.inf

    def search(edges: kg.WholeEdges, space: SearchSpace, sources: np.ndarray, rank: int) -> int:
        return _add_inverse_hops(edges, space, sources, rank, sure_reach)

    if approximate:
        return sum_of_searches(job, with_out_edges(job), search, "approximate harmonic centrality", "")
    return sum_of_searches(job, with_out_edges(job), search, "exact harmonic centrality", _ADVICE)


@kg.kernel
def _add_inverse_hops(
    all_edges: kg.WholeEdges, own_space: SearchSpace, sources: np.ndarray, rank: int, sure_reach: float
) -> int:
    """Search from the first few sources, and return their number."""
    edges = kg.borrowed(all_edges)
    space = kg.borrowed(own_space)
    done = 0
    work = 0
    while done < len(sources) and work < REACH_AT_ONCE:
        draw = priority(rank + done, 0) / (INDEX_MASK + 1)
        work += _search(edges, space, sources[done], draw, sure_reach)
        done += 1
    return done


def _search(edges: kg.WholeEdges, space: SearchSpace, source: int, draw: float, sure_reach: float) -> int:
    """Add 1/hops to the vertices that a search reaches, and return their number.

    Past `sure_reach` vertices, its chance to take each hop falls, and what it adds is divided by that chance.
    It goes on while the chance is above `draw`, a random number from 0 to 1.
    """
    start_at(space, source)
    start = 0
    stop = 1
    hops = 0
    while start < stop:
        chance = min(sure_reach / stop, 1.0)
        if draw >= chance:
            break
        reached = reach_next_hop(edges, space, start, stop)
        hops += 1
        amount = 1 / (hops * chance)
        for place in range(stop, reached):
            add_amount(space, space.order[np.uint64(place)], amount)
        start = stop
        stop = reached
    forget_search(space, stop)
    return stop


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
