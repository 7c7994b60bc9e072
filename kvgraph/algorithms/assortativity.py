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
        edges, x, xx, y, yy, xy = map(sum, zip([0] * 6, *job.collect(_sums, found), strict=True))
    covariance, variances = edges * xy - x * y, (edges * xx - x * x) * (edges * yy - y * y)
    return math.copysign(math.sqrt(Fraction(covariance**2, variances)), covariance) if variances else math.nan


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
        own.into, own.sources = own.loops, own.loops * own.out
        v.send_to_neighbors((1, own.out))
    v.vote_to_halt()


def _loops(own: np.ndarray, edges: kg.EdgePartition) -> np.ndarray:
    found = (local[columns["target"] - local == own[0]] for local, columns in edges.batches(["target"]))
    return sum((np.bincount(local, minlength=len(own)) for local in found), np.zeros(len(own), np.int64))


def _sums(rows: np.ndarray) -> list[int]:
    """Return the count of some vertices' edges, and their sums of x, x², y, y² and xy."""

    def total(name: str, power: int, factors: np.ndarray) -> int:
        sums = np.zeros(len(degrees := np.unique(rows[name])), np.int64)
        np.add.at(sums, degrees.searchsorted(rows[name]), factors)
        return sum(degree**power * each for degree, each in zip(degrees.tolist(), sums.tolist(), strict=True))

    moments = [total(name, power, rows[name]) for name in ("out", "into") for power in (1, 2)]
    return [int(rows["out"].sum()), *moments, total("into", 1, rows["sources"])]
