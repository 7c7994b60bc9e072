"""Eigenvector centrality (Bonacich, 1972) and HITS (Kleinberg, 1999), by power iteration.

A superstep multiplies by the adjacency matrix or its transpose. The product's largest item is known only in
the next one, so a vertex keeps its `raw` item until then, and divides it by that for its score.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.inputs import check_weights, require_weights, tolerance_of, weight_range

#: The cap on supersteps, unless the caller gives one: on some graphs the scores take millions to settle.
_MAX_SUPERSTEPS = 10_000
#: Changes as small as this may be rounding errors, which never settle.
_ROUNDING = 1e-14
#: A product takes up this share of the last, so that the scores of a bipartite graph do not swing for ever.
_SHIFT = 0.2
#: Until the largest item is this steady, the shift may drown the product, and the scores only seem to settle.
_STEADY = 0.01
#: A smaller item, times a weight of its own size, may underflow.
_LEAST_TOP = 1e-150
_AGGREGATORS = {"top": "max", "change": "max"}


@kg.algorithm
def eigenvector(
    graph: kg.Graph,
    *,
    tolerance: float = 1e-8,
    iterations: int | None = None,
    weighted: bool = False,
    **options: Unpack[kg.RunOptions],
) -> kg.Result:
    """Score each vertex in proportion to the sum of the scores of those with an edge to it. The best has 1.

    Parallel edges add up, and an undirected loop counts once. Only the component with the largest eigenvalue
    scores, and what it leads to. A directed graph without a cycle has no such scores, which is an error.
    It stops when the scores are within about `tolerance` of their limit, or after exactly `iterations`.

    >>> eigenvector(kg.Graph.from_edges([1, 2], [2, 3], directed=False)).values.round(4).tolist()
    [0.7071, 1.0, 0.7071]
    """
    stop = _checked_stop(tolerance, iterations)
    with kg.Job(graph, "eigenvector", version=1, **options) as job:
        start: Any = (unit := _greatest_weight(job, weighted))
        if graph.directed and graph.num_vertices:
            start = job.map(np.float64, lambda own: (own > 0) * unit, _after_cycles(job, stop, weighted))
        elif not unit:  # without edges, any vector is an eigenvector
            job.aggregated = {"eigenvalue": 0.0}
            return job.result(job.column(np.float64, 1))
        found = _iterate(job, _eigenvector, 1, start, stop, weighted, options)
        job.aggregated = {"eigenvalue": max(float(job.aggregated["eigenvalue"]), 0.0)}
        return job.result(job.map(np.float64, lambda rows: rows["score"], found))


@kg.algorithm
def hits(
    graph: kg.Graph,
    *,
    tolerance: float = 1e-8,
    iterations: int | None = None,
    weighted: bool = False,
    **options: Unpack[kg.RunOptions],
) -> kg.Result:
    """Score each vertex as an authority, in `value`, and as a hub, in `hub`. The best of each has 1.

    An authority's score is in proportion to the sum of those of the hubs with an edge to it, and a hub's to
    that of the authorities at its out-edges. Parallel edges add up, and an undirected loop counts once.
    It stops when the scores are within about `tolerance` of their limit, or after exactly `iterations`.

    >>> result = hits(kg.Graph.from_edges([1, 1, 2], [3, 4, 4]))
    >>> result.values.round(3).tolist(), result.to_numpy("hub").round(3).tolist()
    ([0.0, 0.0, 0.618, 1.0], [1.0, 0.618, 0.0, 0.0])
    """
    stop = _checked_stop(tolerance, iterations)
    with kg.Job(graph, "hits", version=1, **options) as job:
        found = _iterate(job, _hits, 2, _greatest_weight(job, weighted), stop, weighted, options)
        job.aggregated = {}
        authorities = job.map(np.float64, lambda rows: rows["authority"], found)
        return job.result(authorities, {"hub": job.map(np.float64, lambda rows: rows["hub"], found)})


# A branch for a parameter that is None is not even compiled. `compared` is only for checkpoints.
@kg.program(
    value=[("raw", "float64"), ("score", "float64")],
    combiner="sum",
    aggregators={**_AGGREGATORS, "eigenvalue": "max"},
)
def _eigenvector(v: kg.Vertex, messages: np.ndarray, compared: Any, weighted: Any = None) -> None:
    own = v.value
    if v.superstep:
        top = v.aggregated("top")
        v.aggregate("change", abs(own.raw / top - own.score))
        own.score = own.raw / top
        product = messages[0] / top if len(messages) else 0.0
        if own.raw == top:
            v.aggregate("eigenvalue", product)
        own.raw = product + _SHIFT * own.raw
    v.aggregate("top", own.raw)
    if weighted is None:
        v.send_to_neighbors(own.raw)
    else:
        v.send_to_neighbors(own.raw, weighted="multiply")


@kg.program(
    value=[(name, "float64") for name in ("raw", "authority", "hub")],
    combiner="sum",
    aggregators=_AGGREGATORS,
)
def _hits(v: kg.Vertex, messages: np.ndarray, compared: Any, weighted: Any = None) -> None:
    own, to_authorities = v.value, v.superstep % 2 == 0
    if v.superstep:
        top = v.aggregated("top") or math.inf
        score = own.raw / top
        v.aggregate("change", abs(score - (own.authority if to_authorities else own.hub)))
        if to_authorities:
            own.authority = score
        else:
            own.hub = score
        own.raw = messages[0] / top if len(messages) else 0.0
    v.aggregate("top", own.raw)
    if weighted is None:
        if to_authorities:
            v.send_to_neighbors(own.raw)
        else:
            v.send_to_in_neighbors(own.raw)
    elif to_authorities:
        v.send_to_neighbors(own.raw, weighted="multiply")
    else:
        v.send_to_in_neighbors(own.raw, weighted="multiply")


def _after_cycles(job: kg.Job, stop: tuple[float, int], weighted: bool) -> kg.VertexColumn:
    """Count the in-edges from vertices that a cycle leads to. A vertex with none scores exactly 0."""

    def above_zero(edges: kg.EdgePartition) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
        for sources, columns in edges.batches(["target", "weight"]):
            kept = columns["weight"] > 0
            yield sources[kept], {"target": columns["target"][kept]}

    has_zeros = weighted and job.graph.num_edges and weight_range(job)[0] == 0
    graph = job.with_edges(above_zero, job.graph) if has_zeros else job.graph
    counts = job.run(graph, _trim, {"compared": (*stop, bool(weighted))})
    if job.converged and not any(job.collect(np.any, counts)):
        cycle = "a cycle of weights above 0" if has_zeros else "a cycle"
        raise kg.InputError(f"eigenvector centrality needs {cycle}: use pagerank or hits on this graph")
    return counts


@kg.program(value="int64", message="int64", combiner="sum")
def _trim(v: kg.Vertex, messages: np.ndarray, compared: Any) -> None:
    if v.superstep == 0:
        v.send_to_neighbors(1)
        return
    v.value += messages[0] if len(messages) else 0
    if v.value == 0:
        v.send_to_neighbors(-1)
    v.vote_to_halt()


def _greatest_weight(job: kg.Job, weighted: bool) -> float:
    """Return the scale of the matrix, having checked that its square is 0 or an ordinary float."""
    if not (weighted and job.graph.num_edges):
        return float(job.graph.num_edges > 0)
    require_weights(job.graph, "weighted= (--weighted)")
    check_weights(job, lambda w: (w >= 0) & (w <= 1e100), "these scores need weights from 0 to 1e100")
    if 0 < (greatest := weight_range(job)[1]) < 1e-100:
        raise kg.InputError(f"the greatest weight is {greatest}, and these scores need one of 1e-100 or more")
    return greatest


def _checked_stop(tolerance: float, iterations: int | None) -> tuple[float, int]:
    """Return the tolerance, and the number of iterations or else 0."""
    return tolerance_of(tolerance), 0 if iterations is None else kg.whole_number(
        iterations, "iterations", least=1
    )


def _iterate(
    job: kg.Job,
    program: kg.Program,
    period: int,
    start: Any,
    stop: tuple[float, int],
    weighted: bool,
    options: kg.RunOptions,
) -> kg.VertexColumn:
    """Run a program whose iterations take `period` supersteps each."""
    tolerance, iterations = stop
    is_capped = options.get("max_supersteps", job.graph.options.max_supersteps) is not None

    def stop_when_settled(master: kg.Master) -> None:
        if 0 < (top := master.aggregated("top")) < _LEAST_TOP:
            raise kg.InputError("the cycles' weights are too small to multiply: scale the weights up")
        latest = [*master.state.get("latest", []), (master.aggregated("change"), top)][-2 * period :]
        master.state["latest"] = latest
        if iterations:
            if master.superstep > period * iterations:
                master.halt()
        elif master.superstep > 2 * period and _is_settled(latest[:period], latest[period:], tolerance):
            master.halt()
        elif not is_capped and master.superstep + 1 >= _MAX_SUPERSTEPS:
            job.converged = False
            master.halt()

    params = {"compared": stop, "weighted": bool(weighted) or None}
    return job.run(job.graph, replace(program, master=stop_when_settled), params, {"raw": start}, last=True)


def _is_settled(earlier: list[Any], later: list[Any], tolerance: float) -> bool:
    """Compare two iterations, each given as the largest change and the largest item of its supersteps."""
    (before, old_top), (now, top) = np.max([earlier, later], axis=1).tolist()
    # If each change is a like share of the last, this bounds the sum of all to come.
    is_near = now <= _ROUNDING or now * before <= tolerance * (before - now)
    return bool(is_near and math.isclose(top, old_top, rel_tol=_STEADY))
