"""Searches from many sources, a few at a time.

The sources are ranked. With `width` of them in each *pass*, the one of a rank has the *lane* `rank % width`
of every value and message, in pass `rank // width`. It sleeps until then, so one stage does all passes.
"""

from __future__ import annotations

import numpy as np

import kvgraph as kg

NO_RANK = -1
#: The superstep in which the pass began. Its sources contribute it.
START = {"start": kg.Aggregator("max", "int64", persistent=True, initial=0)}
_HOUR = 3600


def ranked(job: kg.Job, marks: kg.VertexColumn) -> tuple[kg.VertexColumn, int]:
    """Return each marked vertex's place among those, or else NO_RANK; and how many there are."""
    counts = job.collect(lambda own, marked: (int(own[0]), int(marked.sum())), job.indexes, marks)
    before = np.cumsum([0, *(count for _, count in counts)])
    firsts = {start: first for (start, _), first in zip(counts, before, strict=False)}

    def rank(own: np.ndarray, marked: np.ndarray) -> np.ndarray:
        return np.where(marked, firsts[own[0]] + marked.cumsum() - 1, NO_RANK)

    return job.map(np.int32, rank, job.indexes, marks), int(before[-1])


def with_out_edges(job: kg.Job) -> kg.VertexColumn:
    """Mark the vertices from which a search leads anywhere."""
    return job.map(bool, lambda edges: np.diff(edges.offsets) > 0, job.graph)


def warn_if_long(job: kg.Job, what: str, sources: int, seconds_an_edge: float, advice: str) -> None:
    """Say so if searches of the whole graph from so many sources would take hours."""
    graph = job.graph
    hours = sources * graph.num_edges * (2 - graph.directed) * seconds_an_edge / _HOUR
    if hours >= 1.5:
        job.warn(
            f"{what} takes a search from each of {sources:,} vertices: about {hours:,.0f} hours on two "
            f"cores, unless the graph's components are small. {advice}"
        )
