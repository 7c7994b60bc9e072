"""The scores of two vertices, from the out-neighbours that they share.

A vertex's *members* are those with an edge to it. Each shared neighbour has a *worth*: 1, or for Adamic and
Adar (2003) less the more members it has. Worths are whole multiples of a *unit*, so that their sum is exact,
and has the same bits in any order.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

import kvgraph as kg

MEASURES = "jaccard", "cosine", "overlap", "common", "adamic_adar"
JACCARD, COSINE, OVERLAP, COMMON, ADAMIC_ADAR = range(5)
#: The fields of the emitted rows.
SCORED_PAIR = [("source", "vertex"), ("target", "vertex"), ("score", "float64")]
#: A worth is below 2, so a float64 holds it in this many bits after the point. A sum leaves fewer.
_FRACTION_BITS = 52


class Scoring(NamedTuple):
    #: A position in MEASURES.
    measure: int
    unit: float


def scoring_for(measure: str, greatest_degree: int) -> Scoring:
    """Return a measure, with the least unit in which one vertex's worths add up exactly."""
    return Scoring(MEASURES.index(measure), 2.0 ** (greatest_degree.bit_length() - _FRACTION_BITS))


def worth(members: int, scoring: Scoring) -> float:
    """Return what a shared neighbour with that number of members adds."""
    if scoring.measure != ADAMIC_ADAR:
        return 1.0
    if members < 2:  # only a vertex that is paired with itself shares it
        return 0.0
    return np.rint(1 / math.log(members) / scoring.unit) * scoring.unit


@kg.kernel
def worths_of(members: np.ndarray, scoring: Scoring) -> np.ndarray:
    """Return the `worth` of each of some neighbours, given their numbers of members."""
    return np.array([worth(count, scoring) for count in members])


def score(a: int, b: int, shared: float, scoring: Scoring) -> float:
    """Return the score of vertices with `a` and `b` neighbours, whose shared ones have a worth above 0.

    Each measure divides integers once, so scores that are equal have the same bits.
    """
    common = int(shared)
    if scoring.measure == JACCARD:
        return common / (a + b - common)
    if scoring.measure == COSINE:
        return math.sqrt(common * common / (a * b))
    if scoring.measure == OVERLAP:
        return common / min(a, b)
    return shared


def count_members(job: kg.Job, simple: kg.Graph) -> kg.VertexColumn:
    """Return the number of each vertex's members."""
    return count_indexes(job, np.int32, lambda edges: edges.column("target"), simple)


def count_indexes(
    job: kg.Job, dtype: Any, function: Callable[[Any], Iterable[np.ndarray]], given: Any
) -> kg.VertexColumn:
    """Return how often each vertex's index is in the arrays that `function` yields from an input's shares."""

    def send(share: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for indexes in function(share):
            yield indexes, np.ones(len(indexes), bool)

    def count(own: np.ndarray, arrivals: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        counts = np.zeros(len(own), np.int64)
        for local, _ in arrivals:
            counts += np.bincount(local, minlength=len(own))
        return counts

    return job.map(dtype, count, job.indexes, job.shuffle(bool, send, given, ascending=False))
