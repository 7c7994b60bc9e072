"""Tells the graphs on which searches gain nothing from going in step.

The two methods round differently, so the choice looks at the graph alone.
"""

from __future__ import annotations

import numpy as np

import kvgraph as kg

#: The hops of the trial search.
_TRIAL_HOPS = 12
#: On a shallow graph it reaches this many vertices. On a mesh it reaches 313, and on a cubic one 2,625.
_WIDE_REACH = 1 << 13
#: Or else it reaches this share of all vertices.
_WIDE_SHARE = 1 / 4


def is_deep(job: kg.Job) -> bool:
    """Return whether a search of a few hops from the vertex with the most edges reaches few vertices.

    That holds for meshes, roads and chains, and for graphs of many small components.
    """
    graph = job.graph
    if not graph.num_edges:
        return False
    _, hub = max(job.collect(_hub, job.indexes, graph))
    wide = min(_WIDE_REACH, _WIDE_SHARE * graph.num_vertices)
    job.run(graph, _trial, {"wide": float(wide)}, awake=[hub])
    reached = job.aggregated["reached"]
    job.aggregated = {}
    return bool(reached < wide)


def _hub(indexes: np.ndarray, edges: kg.EdgePartition) -> tuple[int, int]:
    """Return a partition's greatest degree, and the index of a vertex that has it."""
    degrees = np.diff(edges.offsets)
    local = degrees.argmax()
    return int(degrees[local]), int(indexes[local])


@kg.program(
    value="bool",
    message="bool",
    combiner="max",
    aggregators={"reached": kg.Aggregator("sum", "int64", persistent=True, initial=0)},
)
def _trial(v: kg.Vertex, messages: np.ndarray, wide: float) -> None:
    if not v.value:
        v.value = True
        v.aggregate("reached", 1)
        if v.superstep < _TRIAL_HOPS and v.aggregated("reached") < wide:
            v.send_to_neighbors(True)
    v.vote_to_halt()
