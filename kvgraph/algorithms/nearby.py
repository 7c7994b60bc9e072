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
from kvgraph.algorithms.sssp import PROMPT_SENDS, SENDING, WAY, bucket_start, bucket_width

#: The priority at which the search is over, and the path is followed back from its end. No path is as long.
_BACK = 1e300
#: By direction. A checkpoint tells a neighbourhood's searches apart by the job's name.
_JOB_NAMES = {"out": "neighborhood", "in": "neighborhood inwards", "both": "neighborhood both ways"}
#: A search that crosses more edges than this is left to supersteps, which spill and are compiled whole.
_MOST_PAGED_EDGES = 1 << 16
#: A hop's own cost counts as this many edges, so that a deep search is left to them too.
_EDGES_FOR_A_HOP = 1 << 8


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
    with kg.Job(graph, "shortest_path", version=2, **options) as job:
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
        job.run(graph, _search, params, (0, False, math.inf, kg.NO_VERTEX), last=True, awake=[start])
        require_finished(job)
        found = [rows for own in job.collect(list[np.ndarray], job.emitted) for rows in own]
        if not found:
            return None
        steps = np.concatenate(found)
        return job.ids_of(steps["at"][np.argsort(-steps["superstep"])])


@kg.program(
    value=[*SENDING, *WAY],  # Numba warns of a value that begins with the fields of its message
    message=WAY,
    combiner="min",
    aggregators={"bound": kg.Aggregator("min", persistent=True, initial=math.inf)},
    emits=[("superstep", "int64"), ("at", "vertex")],
)
def _search(v: kg.Vertex, messages: np.ndarray, end: int, step: float, weighted: Any = None) -> None:
    """Delta-stepping as in `sssp`, in which a vertex that is no nearer than the end tells nobody."""
    own = v.value
    v.vote_to_halt()
    if v.priority == _BACK:
        v.emit((v.superstep, v.index))
        if own.via != kg.NO_VERTEX:
            v.send(own.via, (own.distance, own.via))
        return
    if v.superstep == 0:
        own.distance = 0.0
        own.has_news = True
    elif len(messages) and messages[0].distance < own.distance:
        own.distance = messages[0].distance
        own.via = messages[0].via
        own.has_news = True
    if own.distance < math.inf and v.index == end:
        v.aggregate("bound", own.distance)
        v.sleep_until(_BACK)
    elif own.has_news and own.distance < v.aggregated("bound"):
        turn = bucket_start(own.distance, step, own.sends - PROMPT_SENDS)
        if turn > v.priority:
            v.sleep_until(turn)
            return
        if weighted is None:
            v.send_to_neighbors((own.distance + 1, v.index))
        else:
            v.send_to_neighbors((own.distance, v.index), weighted="add")
        own.sends += 1
        own.has_news = False


@kg.algorithm
def neighborhood(
    graph: kg.Graph,
    ids: Any,
    hops: int = 1,
    *,
    direction: str = "out",
    directed: bool = True,
    max_degree: int | None = None,
    skip_unknown: bool = False,
    **options: Unpack[kg.RunOptions],
) -> kg.Graph:
    """Return the vertices within `hops` edges of an id or several, with all edges among them.

    The hops follow "out" edges, "in" edges or "both", as `direction` says; `directed=False` means both. A
    vertex with more than `max_degree` such edges is kept, but the search goes on from it only if it is one of
    `ids`. Edges keep their direction, and all attributes are kept. `skip_unknown` leaves out ids that the
    graph lacks, with a warning.

    >>> graph = kg.Graph.from_edges([1, 2, 3, 4], [2, 3, 4, 5])
    >>> neighborhood(graph, 2, 2).ids.tolist(), neighborhood(graph, 2, direction="in").ids.tolist()
    ([2, 3, 4], [1, 2])
    """
    hops = min(kg.whole_number(hops, "hops", least=0), 1 << 31)
    if direction not in ("in", "out", "both"):
        raise kg.InputError(f'direction must be "in", "out" or "both", not {direction!r}')
    if direction == "in" and not directed:
        raise kg.InputError('directed=False means direction="both", so it cannot go with direction="in"')
    if max_degree is not None:
        max_degree = min(kg.whole_number(max_degree, "max_degree", least=0), 1 << 62)
    if not directed:
        direction = "both"
    if isinstance(graph, kg.Graph) and not graph.directed:
        direction = "out"
    with kg.Job(graph, _JOB_NAMES[direction], version=2, **options) as job:
        starts = job.indexes_of(id_list(ids, "ids"), skip_unknown)
        around = None
        if not job.needs_supersteps:
            around = _around_by_pages(job, starts, hops, direction, max_degree)
        if around is None:
            around = _around_by_supersteps(job, starts, hops, direction, max_degree)
        return job.result_graph(around)


def _around_by_pages(
    job: kg.Job, starts: np.ndarray, hops: int, direction: str, max_degree: int | None
) -> kg.Graph | None:
    """Return a small neighbourhood, or None once it turns out to be large."""
    lookups = [
        kg.edge_lookup(job, reverse=way == "in") for way in ("out", "in") if direction in (way, "both")
    ]
    reached = np.unique(starts)
    frontier = reached
    room = _MOST_PAGED_EDGES
    for hop in range(hops):
        degrees = np.sum([edges.degrees(frontier) for edges in lookups], axis=0)
        if hop > 0 and max_degree is not None:
            frontier = frontier[degrees <= max_degree]
            degrees = degrees[degrees <= max_degree]
        if not degrees.any():
            break
        room -= int(degrees.sum()) + _EDGES_FOR_A_HOP
        if room < 0:
            return None
        found = [columns["target"] for edges in lookups for _, columns in edges.batches(frontier)]
        frontier = np.setdiff1d(np.unique(np.concatenate(found)), reached, assume_unique=True)
        reached = np.concatenate([reached, frontier])
    return kg.small_subgraph(job, reached)


def _around_by_supersteps(
    job: kg.Job, starts: np.ndarray, hops: int, direction: str, max_degree: int | None
) -> kg.Graph:
    """Return a neighbourhood of any size."""
    graph = job.reversed() if direction == "in" else job.graph
    program = _reach_both_ways if direction == "both" else _reach
    params: dict[str, Any] = {"hops": hops}
    attributes = {}
    if max_degree is not None:
        params["max_degree"] = max_degree
        followed = [graph, job.reversed()] if direction == "both" else [graph]
        attributes["degree"] = job.map(np.int64, _degrees, *followed)
    return job.subgraph(job.run(graph, program, params, last=True, attributes=attributes, awake=starts))


def _degrees(*followed: kg.EdgePartition) -> np.ndarray:
    return np.sum([np.diff(edges.offsets) for edges in followed], axis=0)


@kg.program(value="bool", message="bool", combiner="max")
def _reach(v: kg.Vertex, messages: np.ndarray, hops: int, max_degree: Any = None) -> None:
    goes_on = not v.value and v.superstep < hops
    if max_degree is not None:
        goes_on = goes_on and (v.superstep == 0 or v.attribute("degree") <= max_degree)
    if goes_on:
        v.send_to_neighbors(True)
    v.value = True
    v.vote_to_halt()


@kg.program(value="bool", message="bool", combiner="max")
def _reach_both_ways(v: kg.Vertex, messages: np.ndarray, hops: int, max_degree: Any = None) -> None:
    goes_on = not v.value and v.superstep < hops
    if max_degree is not None:
        goes_on = goes_on and (v.superstep == 0 or v.attribute("degree") <= max_degree)
    if goes_on:
        v.send_both_ways(True)
    v.value = True
    v.vote_to_halt()
