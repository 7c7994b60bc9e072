"""Labels each tree of a forest with its smallest id, by pointer jumping (Wyllie, 1979).

In one superstep every vertex asks its parent, and in the next the parent answers with its own parent.
That halves the depth. A root answers with the smallest index that has asked it, and once only roots are
asked, that is the smallest in the tree.
"""

from __future__ import annotations

import numpy as np

from kvgraph.algorithms._columns import ids_for, own_indexes
from kvgraph.compiler.kernels import kernel
from kvgraph.engine.job import Job
from kvgraph.engine.part import Part
from kvgraph.engine.program import program
from kvgraph.graph.columns import VertexColumn


def smallest_ids(job: Job, parents: VertexColumn) -> VertexColumn:
    """A session's last stage. `parents` holds indexes, and a root is its own parent."""
    graph = job.graph.contents
    found = job.run(graph, _labeling, initial={"parent": parents, "least": parents}, last=True)
    return ids_for(job, found, lambda trees: trees["least"])


@program(
    value=[("parent", "int32"), ("least", "int32")],
    message="int32",
    aggregators={"jumps": "sum"},
    per_partition=True,
)
def _labeling(part: Part) -> None:
    trees = part.values
    if part.superstep % 2:
        for asked, askers in part.pieces():
            _lower(asked, askers, trees["least"])
        for asked, askers in part.pieces():
            answers = _answers(asked, trees, part.start)
            part.send(askers, answers)
            part.aggregate("jumps", np.count_nonzero(answers >= 0))
        return
    for askers, answers in part.pieces():
        _hear(askers, answers, trees)
    if part.superstep and not part.aggregated("jumps"):
        return part.vote_to_halt()
    indexes = own_indexes(part).astype(np.int32)
    children = trees["parent"] != indexes
    part.send(trees["parent"][children], indexes[children])


@kernel
def _lower(targets: np.ndarray, offers: np.ndarray, least: np.ndarray) -> None:
    for position in range(len(targets)):
        least[targets[position]] = min(least[targets[position]], offers[position])


@kernel
def _answers(asked: np.ndarray, trees: np.ndarray, start: int) -> np.ndarray:
    """A parent; or from a root, the complement of its least index."""
    answers = np.empty(len(asked), np.int32)
    for position in range(len(asked)):
        own = trees[asked[position]]
        answers[position] = ~own.least if own.parent == start + asked[position] else own.parent
    return answers


@kernel
def _hear(askers: np.ndarray, answers: np.ndarray, trees: np.ndarray) -> None:
    for position in range(len(askers)):
        if answers[position] < 0:
            trees[askers[position]].least = ~answers[position]
        else:
            trees[askers[position]].parent = answers[position]
