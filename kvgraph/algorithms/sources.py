"""Searches from many sources, a few at a time.

The sources are ranked. With `width` of them in each *pass*, the one of a rank has the *lane* `rank % width`
of every value and message, in pass `rank // width`. It sleeps until then, so one stage does all passes.
"""

from __future__ import annotations

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.inputs import stored_edges

#: The rank of a vertex that is no source.
NO_RANK = -1
#: The superstep in which the pass began. Its sources contribute it.
START = {"start": kg.Aggregator("max", "int64", persistent=True, initial=0)}
#: In seconds.
_HOUR = 3600


def ranked(job: kg.Job, marks: kg.VertexColumn) -> tuple[kg.VertexColumn, int]:
    """Return each marked vertex's place among those, or else NO_RANK; and how many there are."""
    counts = job.collect(lambda own, marked: (int(own[0]), int(marked.sum())), job.indexes, marks)
    first_ranks = {}  # by the first index of each partition
    total = 0
    for start, count in counts:
        first_ranks[start] = total
        total += count

    def rank(own: np.ndarray, marked: np.ndarray) -> np.ndarray:
        return np.where(marked, first_ranks[own[0]] + marked.cumsum() - 1, NO_RANK)

    return job.map(np.int32, rank, job.indexes, marks), total


def with_out_edges(job: kg.Job) -> kg.VertexColumn:
    """Mark the vertices from which a search leads anywhere."""
    return job.map(bool, lambda edges: np.diff(edges.offsets) > 0, job.graph)


def warn_if_long(job: kg.Job, what: str, sources: int, seconds_an_edge: float, advice: str) -> None:
    """Say so if searches of the whole graph from all the `sources` would take hours."""
    hours = sources * stored_edges(job.graph) * seconds_an_edge / _HOUR
    if hours >= 1.5:
        job.warn(
            f"{what} takes a search from each of {sources:,} vertices: about {hours:,.0f} hours on two "
            f"cores, unless the graph's components are small. {advice}"
        )
