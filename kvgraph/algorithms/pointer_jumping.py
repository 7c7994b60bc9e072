"""The roots of a forest, by pointer jumping (Wyllie, 1979).

In each round every vertex takes its parent's parent, which halves the depth. A vertex that has heard from a
root holds the complement of the root's index, and asks no more.
"""

from __future__ import annotations

import numpy as np

import kvgraph as kg


def jumped(job: kg.Job, parents: kg.VertexColumn) -> kg.VertexColumn:
    """Return each vertex's parent's parent. A negative one stays as it is."""
    return job.map(np.int32, lambda up, far: np.where(up < 0, up, far), parents, job.gather(parents, parents))


def find_roots(job: kg.Job, parents: kg.VertexColumn) -> kg.VertexColumn:
    """Return the index of each vertex's root. `parents` holds indexes, and a root is its own parent."""
    found = job.map(np.int32, lambda up, own: np.where(up == own, ~up, up), parents, job.indexes)
    while any(job.collect(lambda up: up.max() >= 0, found)):
        found = jumped(job, found)
    return job.map(np.int32, np.invert, found)


def least_indexes(job: kg.Job, parents: kg.VertexColumn) -> kg.VertexColumn:
    """Return the smallest index in each vertex's tree."""
    roots = find_roots(job, parents)
    least = job.group_by(
        roots, job.map(np.int32, np.asarray, job.indexes), np.minimum, job.graph.num_vertices
    )
    return job.gather(least, roots)
