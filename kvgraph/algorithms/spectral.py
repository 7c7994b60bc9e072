"""Eigenvector centrality (Bonacich, 1972) and HITS (Kleinberg, 1999), by power iteration.

A superstep multiplies by the adjacency matrix or its transpose. The product's largest item is known only in
the next one, so a vertex keeps its `raw` item until then, and divides it by that for its score.

HITS iterates on the matrix times its transpose. For a symmetric matrix that is its square, in which the least
eigenvalue of a nearly bipartite graph all but ties with the greatest, and no iteration tells them apart. But
the limit of both scores is then the matrix's own eigenvector, so that is computed instead.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.inputs import check_weights, require_weights, tolerance_of, weight_range
from kvgraph.algorithms.symmetry import is_symmetric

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
#: Changes that shrink fast can hide a drift between two parts that nearly tie. So the iteration goes on until
#: they are this share of the tolerance, by when any faster drift has shown.
_DRIFT = 1e-4
#: A score that still grows by more than this share of itself may overtake the others, however small it is.
_GROWING = 1e-6
#: A smaller score has lost digits to underflow, so its growth means nothing.
_LEAST_SCORE = 1e-250
#: The range of the greatest weight, as errors write it. Within it, a weight's square is an ordinary float.
_LEAST_UNIT = "1e-100"
_GREATEST_UNIT = "1e100"
_AGGREGATORS = {"top": "max", "change": "max"}


class _Progress(NamedTuple):
    """The largest figures of any vertex in a superstep, or in an iteration."""

    #: How much a score has changed.
    change: float
    #: The raw item.
    top: float
    #: By what share of itself a score has grown. It is 0 for HITS, where no best part starts out small.
    growth: float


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
    with kg.Job(graph, "eigenvector", version=2, **options) as job:
        unit = _greatest_weight(job, weighted)
        start: Any = unit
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

    In an undirected graph, or one whose edges all go both ways, both limits are the scores of `eigenvector`.

    >>> result = hits(kg.Graph.from_edges([1, 1, 2], [3, 4, 4]))
    >>> result.values.round(3).tolist(), result.to_numpy("hub").round(3).tolist()
    ([0.0, 0.0, 0.618, 1.0], [1.0, 0.618, 0.0, 0.0])
    """
    stop = _checked_stop(tolerance, iterations)
    with kg.Job(graph, "hits", version=2, **options) as job:
        unit = _greatest_weight(job, weighted)
        if unit and iterations is None and is_symmetric(job, weighted):
            start = job.map(np.float64, lambda edges: np.where(np.diff(edges.offsets), unit, 0.0), graph)
            found = _iterate(job, _eigenvector, 1, start, stop, weighted, options)
            authorities = hubs = job.map(np.float64, lambda rows: rows["score"], found)
        else:
            found = _iterate(job, _hits, 2, unit, stop, weighted, options)
            authorities = job.map(np.float64, lambda rows: rows["authority"], found)
            hubs = job.map(np.float64, lambda rows: rows["hub"], found)
        job.aggregated = {}
        return job.result(authorities, {"hub": hubs})


# A branch for a parameter that is None is not even compiled. `compared` is only for checkpoints.
@kg.program(
    value=[("raw", "float64"), ("score", "float64")],
    combiner="sum",
    aggregators={**_AGGREGATORS, "growth": "max", "eigenvalue": "max"},
)
def _eigenvector(v: kg.Vertex, messages: np.ndarray, compared: Any, weighted: Any = None) -> None:
    own = v.value
    if v.superstep:
        top = v.aggregated("top")
        score = own.raw / top
        v.aggregate("change", abs(score - own.score))
        v.aggregate("growth", (score - own.score) / max(score, _LEAST_SCORE))
        own.score = score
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
    own = v.value
    to_authorities = v.superstep % 2 == 0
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
    rule = f"these scores need weights from 0 to {_GREATEST_UNIT}"
    check_weights(job, lambda weights: (weights >= 0) & (weights <= float(_GREATEST_UNIT)), rule)
    _, greatest = weight_range(job)
    if 0 < greatest < float(_LEAST_UNIT):
        raise kg.InputError(
            f"the greatest weight is {greatest}, and these scores need one of {_LEAST_UNIT} or more"
        )
    return greatest


def _checked_stop(tolerance: float, iterations: int | None) -> tuple[float, int]:
    """Return the tolerance, and the number of iterations or else 0."""
    if iterations is None:
        return tolerance_of(tolerance), 0
    return tolerance_of(tolerance), kg.whole_number(iterations, "iterations", least=1)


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
    # No sum has more terms than there are edges, and each term may add a rounding error.
    least_drift = max(_DRIFT * tolerance, sys.float_info.epsilon * job.graph.num_edges)

    def stop_when_settled(master: kg.Master) -> None:
        top = master.aggregated("top")
        if 0 < top < _LEAST_TOP:
            raise kg.InputError("the cycles' weights are too small to multiply: scale the weights up")
        growth = master.aggregated("growth") if "growth" in program.aggregators else 0.0
        figures = (master.aggregated("change"), top, growth)
        latest = [*master.state.get("latest", []), figures][-2 * period :]  # two iterations
        master.state["latest"] = latest
        if iterations:
            if master.superstep > period * iterations:
                master.halt()
        elif master.superstep > 2 * period and _is_settled(latest, tolerance, least_drift):
            master.halt()
        elif not is_capped and master.superstep + 1 >= _MAX_SUPERSTEPS:
            job.converged = False
            master.halt()

    params = {"compared": stop, "weighted": bool(weighted) or None}
    return job.run(job.graph, replace(program, master=stop_when_settled), params, {"raw": start}, last=True)


def _is_settled(supersteps: list[Any], tolerance: float, least_drift: float) -> bool:
    """Compare the last two iterations, given the figures of a `_Progress` for each of their supersteps.

    `least_drift` is the least change that must not be overlooked, should it turn out never to shrink.
    """
    earlier, later = np.split(np.array(supersteps), 2)
    before = _Progress(*earlier.max(axis=0))
    now = _Progress(*later.max(axis=0))
    if now.growth > max(tolerance, _GROWING) or not math.isclose(now.top, before.top, rel_tol=_STEADY):
        return False
    if now.change <= _ROUNDING:
        return True
    # If each change is a like share of the last, this bounds the sum of all to come.
    is_near = now.change * before.change <= tolerance * (before.change - now.change)
    return bool(is_near and now.change <= least_drift)
