"""Every vertex's PageRank (Brin and Page, 1998), by power iteration as LDBC Graphalytics defines it.

Each vertex broadcasts one share of its rank, so a round crosses the routing tables once and folds the
shares in cache. With weights, a share is for a weight of 1, and each edge multiplies it at the receiver.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.inputs import (
    MAX_WEIGHT_TEXT,
    check_weights,
    id_list,
    is_summable,
    real_number,
    require_weights,
    tolerance_of,
)

#: No rank overflows when it is divided by a sum of weights from this one on.
_MIN_TOTAL = 1e-300


@kg.algorithm(tables=["initial"])
def pagerank(
    graph: kg.Graph,
    *,
    damping: float = 0.85,
    tolerance: float = 1e-6,
    iterations: int | None = None,
    weighted: bool = False,
    personalize: Any = None,
    initial: Any = None,
    skip_unknown: bool = False,
    **options: Unpack[kg.RunOptions],
) -> kg.Result:
    """Rank the vertices by how often a random walk is there. The ranks add up to 1.

    With the chance `damping` the walk follows an out-edge, chosen by weight if `weighted`; loops and
    parallel edges each count. Otherwise, or if there is no edge to follow, it restarts at any vertex, or
    at those in `personalize`: an id, several ids, or a dict of id to weight. `skip_unknown` leaves out
    those that the graph lacks, with a warning.

    It stops when no rank changes by more than `tolerance` times the larger of itself and 1/n, or when
    only rounding is left to change them; or else after exactly `iterations` rounds.

    `initial` has ranks to start from, as for `kg.run`: usually an earlier result or its file, which may be
    of a graph with other vertices. The nearer they are, the fewer rounds it takes to the same tolerance.

    >>> graph = kg.Graph.from_edge_tuples([("p", "r"), ("q", "r")])
    >>> pagerank(graph).values.round(4).tolist()
    [0.2128, 0.2128, 0.5745]
    >>> pagerank(graph, personalize="p").values.round(4).tolist()
    [0.5405, 0.0, 0.4595]
    """
    damping = real_number(damping, "damping")
    tolerance = tolerance_of(tolerance)
    if not 0 <= damping < 1:
        raise kg.InputError(f"damping must be at least 0 and below 1, not {damping}")
    with kg.Job(graph, "pagerank", version=1, **options) as job:
        if iterations is None:
            last = _rounds_until_exact(graph.num_vertices, damping)
        else:
            last = kg.whole_number(iterations, "iterations", least=0)
            tolerance = -1.0  # which no change is within
        totals = {}
        if weighted:
            require_weights(graph, "weighted= (--weighted)")
            check_weights(job, is_summable, f"PageRank needs weights from 0 to {MAX_WEIGHT_TEXT}")
            totals["total_weight"] = job.map(np.float64, _total_weights, graph)
        params: dict[str, Any] = {
            "damping": damping,
            "tolerance": tolerance,
            "last": last,
            "weighted": bool(weighted) or None,
        }
        if personalize is not None:
            params["favored"], params["chances"] = _restarts(job, personalize, skip_unknown)
        if initial is not None:
            initial = _first_ranks(job, initial, params.get("favored"), params.get("chances"))
        return job.result(job.run(graph, _pagerank, params, initial, last=True, attributes=totals))


def _stop_when_settled(master: kg.Master) -> None:
    if master.superstep > 0 and master.aggregated("change") <= master.params["tolerance"]:
        master.halt()


# A branch for a parameter that is None is not even compiled.
@kg.program(combiner="sum", aggregators={"sinks": "sum", "change": "max"}, master=_stop_when_settled)
def _pagerank(
    v: kg.Vertex,
    messages: np.ndarray,
    damping: float,
    tolerance: float,
    last: int,
    weighted: Any = None,
    favored: Any = None,
    chances: Any = None,
) -> None:
    even = restart = 1.0 / v.num_vertices
    if favored is not None:
        place = np.searchsorted(favored, v.index)
        restart = chances[place] if place < len(favored) and favored[place] == v.index else 0.0
    if v.superstep == 0:
        rank = v.value if v.value > 0 else restart
    else:
        received = messages[0] if len(messages) else 0.0
        rank = (1.0 - damping) * restart + damping * (received + v.aggregated("sinks") * restart)
        v.aggregate("change", abs(rank - v.value) / max(rank, even))
    v.value = rank
    if v.superstep == last:
        v.vote_to_halt()
    elif weighted is not None:
        total = v.attribute("total_weight")
        if total >= _MIN_TOTAL:
            v.send_to_neighbors(rank / total, weighted="multiply")
        elif total:
            neighbors = v.neighbors
            weights = v.weights
            for edge in range(len(neighbors)):
                v.send(neighbors[edge], rank * (weights[edge] / total))
        else:
            v.aggregate("sinks", rank)
    elif v.out_degree:
        v.send_to_neighbors(rank / v.out_degree)
    else:
        v.aggregate("sinks", rank)


def _first_ranks(job: kg.Job, initial: Any, favored: Any, chances: Any) -> kg.VertexColumn:
    """Return earlier ranks, scaled to add up to 1. A vertex without one has its chance of a restart."""

    def completed(ranks: np.ndarray, indexes: np.ndarray) -> np.ndarray:
        is_valid = is_summable(ranks)
        if not is_valid.all():
            raise kg.InputError(
                f"initial ranks must be from 0 to {MAX_WEIGHT_TEXT}, not {ranks[~is_valid][0]}"
            )
        if favored is None:
            return np.where(ranks > 0, ranks, 1 / job.graph.num_vertices)
        places = np.searchsorted(favored, indexes).clip(max=len(favored) - 1)
        restarts = np.where(favored[places] == indexes, chances[places], 0.0)
        return np.where(ranks > 0, ranks, restarts)

    ranks = job.map(np.float64, completed, job.column(np.float64, initial, default=0.0), job.indexes)
    total = math.fsum(job.collect(np.sum, ranks))
    return job.map(np.float64, lambda own: own / total, ranks)


def _total_weights(edges: kg.EdgePartition) -> np.ndarray:
    totals = np.zeros(len(edges.offsets) - 1)
    for block in kg.edge_blocks(edges, "weight"):
        _add_weights(block, totals)
    return totals


@kg.kernel
def _add_weights(weights: kg.BlockOfEdges, totals: np.ndarray) -> None:
    """Add a block of weights to their vertices' totals."""
    for vertex in kg.vertices_in(weights):
        total = totals[vertex]
        for edge in kg.edges_in(weights, vertex):
            total += weights.items[np.uint64(edge)]
        totals[vertex] = total


def _rounds_until_exact(num_vertices: int, damping: float) -> int:
    """Return the rounds after which ranks change by rounding errors alone.

    A round shrinks the sum of the errors, at most 2 at first, by `damping`, until it is below 1/n's last bit.
    """
    error = sys.float_info.epsilon / 4 / max(num_vertices, 1)
    return math.ceil(math.log(error) / math.log(damping)) if damping else 1


def _restarts(job: kg.Job, personalize: Any, skip_unknown: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the indexes at which the walk restarts, ascending, and the chance of each."""
    if hasattr(personalize, "iloc"):
        raise kg.InputError("personalize is ambiguous as a pandas Series: pass its .tolist() or .to_dict()")
    ids = id_list(personalize, "personalize")
    weights = np.ones(len(ids))
    if isinstance(personalize, Mapping):
        for place, (vertex, weight) in enumerate(personalize.items()):
            name = f"the weight of {vertex!r} in personalize"
            weights[place] = real_number(weight, name)
            if not is_summable(weights[place]):
                raise kg.InputError(f"{name} must be from 0 to {MAX_WEIGHT_TEXT}, not {weight}")
    favored, firsts = np.unique(job.indexes_of(ids, skip_unknown), return_index=True)
    if skip_unknown:
        weights = weights[job.has_ids(ids)]
    if not weights.any():
        raise kg.InputError("personalize needs a weight above 0")
    return favored, weights[firsts] / math.fsum(weights[firsts])
