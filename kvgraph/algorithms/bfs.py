"""The fewest hops from a start to every vertex, by level-synchronous breadth-first search (Moore, 1959).

A vertex broadcasts once, when it is first reached. A small frontier travels along its own edges and
touches only the partitions it reaches; a large one goes through the routing tables.
"""

from __future__ import annotations

from typing import Any, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.inputs import id_list

_UNREACHED = -1


@kg.algorithm
def bfs(
    graph: kg.Graph, source: Any, *, predecessors: bool = False, **options: Unpack[kg.RunOptions]
) -> kg.Result:
    """Count the out-edges on a shortest path from `source`, an id or several. Weights are ignored.

    An unreached vertex has a null: -1 in NumPy, None in a dict. `predecessors` adds the column
    "predecessor": the smallest id one hop nearer the start, or null.

    >>> graph = kg.Graph.from_edge_tuples([("a", "b"), ("b", "c"), ("d", "a")])
    >>> result = bfs(graph, "a", predecessors=True)
    >>> result.to_dict()
    {'a': 0, 'b': 1, 'c': 2, 'd': None}
    >>> result.to_dict("predecessor")
    {'a': None, 'b': 'a', 'c': 'b', 'd': None}
    """
    with kg.Job(graph, "bfs", version=1, **options) as job:
        starts = np.unique(job.indexes_of(id_list(source, "source")))
        found = job.run(graph, _bfs, {"starts": starts}, (_UNREACHED, kg.NO_VERTEX), last=True)
        extras = {}
        if predecessors:
            extras["predecessor"] = job.ids_at(job.map(np.int32, lambda rows: rows["predecessor"], found))
        return job.result(job.map(np.int64, lambda rows: rows["hops"], found), extras, null_value=_UNREACHED)


@kg.program(value=[("hops", "int32"), ("predecessor", "int32")], message="int32", combiner="min")
def _bfs(v: kg.Vertex, messages: np.ndarray, starts: np.ndarray) -> None:
    if v.value.hops == _UNREACHED and (len(messages) or _is_among(starts, v.index)):
        v.value = (v.superstep, messages[0] if len(messages) else kg.NO_VERTEX)
        v.send_to_neighbors(v.index)
    v.vote_to_halt()


def _is_among(ascending: np.ndarray, index: int) -> bool:
    return bool(
        ascending[0] <= index <= ascending[-1] and ascending[np.searchsorted(ascending, index)] == index
    )
