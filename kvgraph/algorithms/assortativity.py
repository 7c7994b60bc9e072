"""Degree assortativity (Newman, 2002). Its sums are taken in integers, so only the last division rounds."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.inputs import require_finished


@kg.algorithm
def assortativity(graph: kg.Graph, **options: Unpack[kg.RunOptions]) -> float:
    """Return the correlation, over all edges, between the degrees at their two ends: from -1 to 1.

    In a directed graph those are the source's out-degree and the target's in-degree. Parallel edges each
    count, and an undirected loop counts twice. It is NaN if the degrees at either end are all the same.

    >>> assortativity(kg.Graph.from_edges([1, 1, 1], [2, 3, 4], directed=False))
    -1.0
    """
    with kg.Job(graph, "assortativity", version=1, **options) as job:
        loops = job.column(np.int64, 0) if graph.directed else job.map(np.int64, _loops, job.indexes, graph)
        found = job.run(graph, _degrees, initial={"loops": loops}, last=True)
        require_finished(job)
        sums = [0] * 6
        for partial_sums in job.collect(_sums, found):
            sums = [total + term for total, term in zip(sums, partial_sums, strict=True)]
    edges, x, xx, y, yy, xy = sums
    covariance = edges * xy - x * y
    variances = (edges * xx - x * x) * (edges * yy - y * y)
    if variances == 0:
        return math.nan
    return math.copysign(math.sqrt(Fraction(covariance**2, variances)), covariance)


@kg.program(
    value=[(name, "int64") for name in ("loops", "out", "into", "sources")],
    message=("int64", 2),
    combiner="sum",
)
def _degrees(v: kg.Vertex, messages: np.ndarray) -> None:
    """Find the two degrees, and the sum of the sources' out-degrees. An undirected loop is stored once."""
    own = v.value
    if len(messages):
        own.into += messages[0, 0]
        own.sources += messages[0, 1]
    else:
        own.out = v.out_degree + own.loops
        own.into = own.loops
        own.sources = own.loops * own.out
        v.send_to_neighbors((1, own.out))
    v.vote_to_halt()


def _loops(own: np.ndarray, edges: kg.EdgePartition) -> np.ndarray:
    """Return the number of each vertex's loops."""
    counts = np.zeros(len(own), np.int64)
    for local, columns in edges.batches(["target"]):
        is_loop = columns["target"] == own[local]
        counts += np.bincount(local[is_loop], minlength=len(own))
    return counts


def _sums(rows: np.ndarray) -> list[int]:
    """Return the count of some vertices' edges, and their sums of x, x², y, y² and xy.

    x is the degree at an edge's source, and y that at its target.
    """
    out = rows["out"]
    into = rows["into"]
    return [
        int(out.sum()),
        _exact_sum(out, 1, out),
        _exact_sum(out, 2, out),
        _exact_sum(into, 1, into),
        _exact_sum(into, 2, into),
        _exact_sum(into, 1, rows["sources"]),
    ]


def _exact_sum(degrees: np.ndarray, power: int, factors: np.ndarray) -> int:
    """Return the sum of `degrees ** power * factors`, which may be past the range of an int64."""
    distinct = np.unique(degrees)
    sums = np.zeros(len(distinct), np.int64)
    np.add.at(sums, distinct.searchsorted(degrees), factors)
    return sum(degree**power * each for degree, each in zip(distinct.tolist(), sums.tolist(), strict=True))
