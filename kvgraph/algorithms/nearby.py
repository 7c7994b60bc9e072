"""Searches that cost what they visit: one shortest path, and the graph around some vertices."""

from __future__ import annotations

import math
from typing import Any, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.inputs import (
    MAX_WEIGHT_TEXT,
    check_weights,
    id_list,
    is_summable,
    refuse_unused_numbers,
    require_finished,
)
from kvgraph.algorithms.sssp import LAST_BUCKET, WAY, bucket_width

#: The priority at which the search is over, and the path is followed back from its end.
_BACK = 2 * LAST_BUCKET


@kg.algorithm
def shortest_path(
    graph: kg.Graph, source: Any, target: Any, *, weighted: bool = True, **options: Unpack[kg.RunOptions]
) -> list[Any] | None:
    """Return the ids along a shortest path of out-edges from `source` to `target`, or None if there is none.

    Weights are lengths, unless `weighted` is false, and are checked as `sssp` checks them. The search goes
    no further from the source than the target is.

    >>> graph = kg.Graph.from_edge_tuples([("a", "b", 1), ("b", "c", 1), ("a", "c", 5)])
    >>> shortest_path(graph, "a", "c"), shortest_path(graph, "a", "c", weighted=False)
    (['a', 'b', 'c'], ['a', 'c'])
    """
    with kg.Job(graph, "shortest_path", version=1, **options) as job:
        ends = id_list(source, "source") + id_list(target, "target")
        if len(ends) > 2:
            raise kg.InputError("shortest_path takes one source and one target: for several, use sssp or bfs")
        start, end = job.indexes_of(ends).tolist()
        params: dict[str, Any] = {"end": end, "step": 1.0}
        if weighted:
            refuse_unused_numbers(graph)
        if weighted and "weight" in graph.edge_attributes:
            rule = f"a shortest path needs weights from 0 to {MAX_WEIGHT_TEXT}, or inf"
            check_weights(job, lambda weights: is_summable(weights) | (weights == math.inf), rule)
            params |= {"step": bucket_width(job), "weighted": True}
        job.run(graph, _search, params, (math.inf, kg.NO_VERTEX), last=True, awake=[start])
        require_finished(job)
        found = [rows for own in job.collect(list[np.ndarray], job.emitted) for rows in own]
        if not found:
            return None
        steps = np.concatenate(found)
        return job.ids_of(steps["at"][np.argsort(-steps["superstep"])])


@kg.program(
    value=WAY,
    message=WAY,
    combiner="min",
    aggregators={"bound": kg.Aggregator("min", persistent=True, initial=math.inf)},
    emits=[("superstep", "int64"), ("at", "vertex")],
)
def _search(v: kg.Vertex, messages: np.ndarray, end: int, step: float, weighted: Any = None) -> None:
    """Delta-stepping as in `sssp`, in which a vertex that is no nearer than the end tells nobody."""
    own = v.value
    has_news = not len(messages)  # it is the start, or has slept on its distance
    v.vote_to_halt()
    if v.priority == _BACK:
        v.emit((v.superstep, v.index))
        if own.via != kg.NO_VERTEX:
            v.send(own.via, own)
        return
    if v.superstep == 0:
        own.distance = 0.0
    elif len(messages) and messages[0].distance < own.distance:
        v.value = messages[0]
        has_news = True
    if own.distance < math.inf and v.index == end:
        v.aggregate("bound", own.distance)
        v.sleep_until(_BACK)
    elif own.distance < v.aggregated("bound"):
        bucket = np.floor(min(own.distance / step, LAST_BUCKET))
        if bucket > v.priority:
            v.sleep_until(bucket)
        elif has_news and weighted is None:
            v.send_to_neighbors((own.distance + 1, v.index))
        elif has_news:
            v.send_to_neighbors((own.distance, v.index), weighted="add")


@kg.algorithm
def neighborhood(
    graph: kg.Graph, ids: Any, hops: int = 1, *, directed: bool = True, **options: Unpack[kg.RunOptions]
) -> kg.Graph:
    """Return the vertices within `hops` out-edges of an id or several, with all edges among them.

    Unless `directed`, the hops may also go against an edge. Edges keep their direction, and all attributes
    are kept.

    >>> graph = kg.Graph.from_edges([1, 2, 3, 4], [2, 3, 4, 5])
    >>> neighborhood(graph, 2, 2).ids.tolist(), neighborhood(graph, 2, 1, directed=False).ids.tolist()
    ([2, 3, 4], [1, 2, 3])
    """
    params = {"hops": min(kg.whole_number(hops, "hops", least=0), 1 << 31)}
    # A checkpoint tells the two programs apart by the job's name alone.
    name, program = "neighborhood", _reach
    if graph.directed and not directed:
        name, program = "neighborhood both ways", _reach_both_ways
    with kg.Job(graph, name, version=1, **options) as job:
        reached = job.run(graph, program, params, last=True, awake=job.indexes_of(id_list(ids, "ids")))
        return job.result_graph(job.subgraph(reached))


@kg.program(value="bool", message="bool", combiner="max")
def _reach(v: kg.Vertex, messages: np.ndarray, hops: int) -> None:
    if not v.value and v.superstep < hops:
        v.send_to_neighbors(True)
    v.value = True
    v.vote_to_halt()


@kg.program(value="bool", message="bool", combiner="max")
def _reach_both_ways(v: kg.Vertex, messages: np.ndarray, hops: int) -> None:
    if not v.value and v.superstep < hops:
        v.send_both_ways(True)
    v.value = True
    v.vote_to_halt()
