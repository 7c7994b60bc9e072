"""The fewest hops from a start to every vertex, by level-synchronous breadth-first search (Moore, 1959).

A vertex broadcasts once, when it is first reached. A small frontier travels along its own edges and
touches only the partitions it reaches; a large one goes through the routing tables.
"""

from __future__ import annotations

from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from kvgraph.algorithms._columns import NOBODY, ids_for, mapped
from kvgraph.algorithms._inputs import id_list
from kvgraph.arrays.arrow import to_arrow
from kvgraph.engine.job import Job
from kvgraph.engine.program import program
from kvgraph.graph.graph import Graph
from kvgraph.graph.lookup import indexes_of
from kvgraph.graph.result import Result
from kvgraph.options import RunOptions
from kvgraph.runtime.dispatch import clustered

_UNREACHED = -1


@clustered
def bfs(graph: Graph, source: Any, *, predecessors: bool = False, **options: Unpack[RunOptions]) -> Result:
    """The number of out-edges on a shortest path from `source`, an id or several. Weights are ignored.

    An unreached vertex has a null: -1 in NumPy, None in a dict. `predecessors` adds the column
    "predecessor": the smallest id one hop nearer the start, or null.

    >>> graph = Graph.from_edge_tuples([("a", "b"), ("b", "c"), ("d", "a")])
    >>> result = bfs(graph, "a", predecessors=True)
    >>> result.to_dict()
    {'a': 0, 'b': 1, 'c': 2, 'd': None}
    >>> result.to_dict("predecessor")
    {'a': None, 'b': 'a', 'c': 'b', 'd': None}
    """
    with Job(graph, **options) as job:
        starts = np.unique(indexes_of(job.ctx, graph.contents, id_list(source, "source")))
        found = job.run(graph.contents, _bfs, {"starts": starts}, (_UNREACHED, NOBODY), last=True)
        extras = {"predecessor": ids_for(job, found, lambda f: f["predecessor"])} if predecessors else {}
        return job.result(mapped(job.ctx, pa.int64(), _hops, found), extras, null_value=_UNREACHED)


@program(value=[("hops", "int32"), ("predecessor", "int32")], message="int32", combiner="min")
def _bfs(v: Any, messages: Any, starts: Any) -> None:
    if v.value.hops == _UNREACHED and (len(messages) or _is_among(starts, v.index)):
        v.value = (v.superstep, messages[0] if len(messages) else NOBODY)
        v.send_to_neighbors(v.index)
    v.vote_to_halt()


def _is_among(ascending: np.ndarray, index: int) -> bool:
    return bool(
        ascending[0] <= index <= ascending[-1] and ascending[np.searchsorted(ascending, index)] == index
    )


def _hops(found: np.ndarray) -> Any:
    return to_arrow(found["hops"].astype(np.int64), valid=found["hops"] != _UNREACHED)
