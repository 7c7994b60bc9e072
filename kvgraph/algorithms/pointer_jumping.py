"""Labels each tree of a forest with its smallest id, by pointer jumping (Wyllie, 1979).

In one superstep every vertex asks its parent, and in the next the parent answers with its own parent.
That halves the depth. A root answers with the smallest index that has asked it, and once only roots are
asked, that is the smallest in the tree.
"""

from __future__ import annotations

import numpy as np

import kvgraph as kg


def smallest_ids(job: kg.Job, parents: kg.VertexColumn) -> kg.VertexColumn:
    """Return the labels, by a job's last stage. `parents` holds indexes, and a root is its own parent."""
    found = job.run(job.graph, _labeling, initial={"parent": parents, "least": parents}, last=True)
    return job.ids_at(job.map(np.int32, lambda nodes: nodes["least"], found))


@kg.program(
    value=[("parent", "int32"), ("least", "int32")],
    message="int32",
    aggregators={"jumps": "sum"},
    per_partition=True,
)
def _labeling(part: kg.Part) -> None:
    nodes = part.values
    if part.superstep % 2:
        for asked, askers in part.pieces():
            _lower(asked, askers, nodes["least"])
        for asked, askers in part.pieces():
            answers = _answers(asked, nodes, part.start)
            part.send(askers, answers)
            part.aggregate("jumps", np.count_nonzero(answers >= 0))
        return
    for askers, answers in part.pieces():
        _jump(askers, answers, nodes)
    if part.superstep and not part.aggregated("jumps"):
        return part.vote_to_halt()
    indexes = part.indexes.astype(np.int32)
    children = nodes["parent"] != indexes
    part.send(nodes["parent"][children], indexes[children])


@kg.kernel
def _lower(targets: np.ndarray, offers: np.ndarray, least: np.ndarray) -> None:
    for position in range(len(targets)):
        least[targets[position]] = min(least[targets[position]], offers[position])


@kg.kernel
def _answers(asked: np.ndarray, nodes: np.ndarray, start: int) -> np.ndarray:
    """Return each asked vertex's parent; or for a root, the complement of its least index."""
    answers = np.empty(len(asked), np.int32)
    for position in range(len(asked)):
        own = nodes[asked[position]]
        answers[position] = ~own.least if own.parent == start + asked[position] else own.parent
    return answers


@kg.kernel
def _jump(askers: np.ndarray, answers: np.ndarray, nodes: np.ndarray) -> None:
    for position in range(len(askers)):
        if answers[position] < 0:
            nodes[askers[position]].least = ~answers[position]
        else:
            nodes[askers[position]].parent = answers[position]
