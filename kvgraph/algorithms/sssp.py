"""The distance from a start to every vertex, by delta-stepping (Meyer and Sanders, 2003).

As in the Pregel paper, a vertex tells its neighbours of each improvement. But distances fall into *buckets*
of one step each, and it sleeps until the run has reached its own. By then few improvements are to come.
Where light edges make them many, the vertex takes ever narrower buckets, and in the end waits for its very
distance, as in Dijkstra's algorithm. So the messages along an edge are bounded, whatever the weights.

A large, deep graph is searched in arrays instead, by pages if they do not fit. Both ways give the least sums,
and so the same bits.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.inputs import (
    check_weights,
    edge_name,
    id_list,
    is_among,
    refuse_unused_numbers,
    stored_edges,
)
from kvgraph.algorithms.searches.choice import is_deep
from kvgraph.algorithms.searches.delta_stepping import distances_in_arrays

#: The typical weights that a bucket spans, before that is divided by the mean degree. Narrower buckets take
#: more supersteps, and wider ones take more messages.
_STEP_IN_WEIGHTS = 12
#: The same on a cluster, where a superstep costs far more.
_STEP_ON_A_CLUSTER = 1024
#: The most weights of each partition that are sampled to tell what is typical.
_SAMPLE = 64
#: With fewer vertices than this, a search in arrays does not repay the trial and the copy that it needs.
_LARGE = 1 << 16
#: The times that a vertex sends before it begins to halve its buckets. Few do so on ordinary graphs.
PROMPT_SENDS = 32
#: The same on a cluster, whose wider buckets take more corrections.
_PROMPT_SENDS_ON_A_CLUSTER = 512
#: After this many halvings, a vertex waits until its distance is final.
_MOST_HALVINGS = 16
#: In place of a vertex's predecessor: the search has not reached it.
_UNSEEN = -2
#: Half the last bit of the largest float. No smaller distance overflows, whatever finite weight is added.
_NEAR_OVERFLOW = 2.0**970


@kg.algorithm
def sssp(
    graph: kg.Graph,
    source: Any,
    *,
    predecessors: bool = False,
    skip_unknown: bool = False,
    **options: Unpack[kg.RunOptions],
) -> kg.Result:
    """Find the least total weight of a path along out-edges from `source`, an id or several; else inf.

    Without weights each edge weighs 1. A negative or NaN weight is an error, and so is a distance past the
    largest float. An edge of infinite weight leads nowhere. `predecessors` adds the column "predecessor":
    the id before each vertex on a shortest path, or null. Following it leads to a start by the fewest edges.
    `skip_unknown` leaves out the ids that the graph lacks, with a warning.

    >>> graph = kg.Graph.from_edge_tuples([("a", "b", 9), ("a", "b", 4), ("b", "c", 0), ("d", "a", 1)])
    >>> result = sssp(graph, "a", predecessors=True)
    >>> result.to_dict()
    {'a': 0.0, 'b': 4.0, 'c': 4.0, 'd': inf}
    >>> result.to_dict("predecessor")
    {'a': None, 'b': 'a', 'c': 'b', 'd': None}
    """
    with kg.Job(graph, "sssp", version=4, **options) as job:
        starts = np.unique(job.indexes_of(id_list(source, "source"), skip_unknown))
        refuse_unused_numbers(graph)
        check_weights(job, lambda weights: weights >= 0, "shortest paths need weights of 0 or more")
        distances = _search_in_arrays(job, starts)
        if distances is None:
            distances = _search_by_messages(job, starts, last=not predecessors)
        if job.converged and "weight" in graph.edge_attributes:
            _refuse_overflow(job, distances)
        if not predecessors:
            return job.result(distances)
        found = job.run(graph, _trace, {"starts": starts}, {"distance": distances, "via": _UNSEEN}, last=True)
        vias = job.map(np.int32, lambda rows: np.maximum(rows["via"], kg.NO_VERTEX), found)
        return job.result(distances, {"predecessor": job.ids_at(vias)})


def _search_in_arrays(job: kg.Job, starts: np.ndarray) -> kg.VertexColumn | None:
    """Return the distances, or None if the program has to find them.

    Whether the search is given up is decided within a stage, so that a checkpoint holds the decision.
    """
    graph = job.graph
    if graph.num_vertices < _LARGE or "weight" not in graph.edge_attributes or not is_deep(job):
        return None

    def sssp(unreached: kg.VertexColumn, superstep: int) -> tuple[kg.VertexColumn, bool]:
        found = distances_in_arrays(job, starts, bucket_width(job))
        return unreached if found is None else found, False

    distances = job.iterate(graph, sssp, job.column(np.float64, math.inf), {"starts": starts})
    return distances if any(job.collect(lambda own: own.min() == 0, distances)) else None


def _search_by_messages(job: kg.Job, starts: np.ndarray, last: bool) -> kg.VertexColumn:
    """Return the distances. `last` says that no stage follows."""
    if job.workers == 1:
        tuning = {"step": bucket_width(job), "prompt_sends": PROMPT_SENDS}
    else:
        tuning = {"step": bucket_width(job, _STEP_ON_A_CLUSTER), "prompt_sends": _PROMPT_SENDS_ON_A_CLUSTER}
    found = job.run(job.graph, _sssp, initial=(math.inf, 0, False), last=last, tuning=tuning, awake=starts)
    return job.map(np.float64, lambda rows: rows["distance"], found)


#: The times that a vertex has sent its distance, and whether that has fallen since.
SENDING = [("sends", "int16"), ("has_news", "bool")]


@kg.program(value=[("distance", "float64"), *SENDING], message="float64", combiner="min")
def _sssp(v: kg.Vertex, messages: np.ndarray, step: float = math.inf, prompt_sends: int = 0) -> None:
    own = v.value
    offer = messages[0] if len(messages) else math.inf
    if v.superstep == 0:  # only the starts are awake
        offer = 0.0
    if offer < own.distance:
        own.distance = offer
        own.has_news = True
    if own.has_news:
        turn = bucket_start(own.distance, step, own.sends - prompt_sends)
        if turn > v.priority:
            v.sleep_until(turn)
        else:
            v.send_to_neighbors(own.distance, weighted="add")
            own.sends += 1
            own.has_news = False
    v.vote_to_halt()


@kg.kernel
def bucket_start(distance: float, step: float, halvings: int) -> float:
    """Return the priority at which a vertex may send: the least distance in its bucket."""
    width = step
    if halvings > 0:
        width = step / (1 << halvings)
    if halvings >= _MOST_HALVINGS or width == 0:
        return distance
    if distance < width:  # which may be inf
        return 0.0
    start = np.floor(distance / width) * width
    return start if start < math.inf else distance  # a sleep until inf never ends


#: A distance, and the index of the vertex before the last edge.
WAY = [("distance", "float64"), ("via", "int32")]


@kg.program(value=WAY, message=WAY, combiner="min")
def _trace(v: kg.Vertex, messages: np.ndarray, starts: np.ndarray) -> None:
    """Search breadth-first along the edges that are on shortest paths. So no cycle of weight 0 gets in."""
    is_start = v.superstep == 0 and is_among(starts, v.index)
    arrives = len(messages) > 0 and messages[0].distance == v.value.distance < math.inf
    if v.value.via == _UNSEEN and (is_start or arrives):
        v.value.via = kg.NO_VERTEX if is_start else messages[0].via
        v.send_to_neighbors((v.value.distance, v.index), weighted="add")
    v.vote_to_halt()


def bucket_width(job: kg.Job, span: int = _STEP_IN_WEIGHTS) -> float:
    """Return the step of delta-stepping."""

    def sample(edges: kg.EdgePartition) -> np.ndarray:
        return edges.summaries("weight", _sample)[0] if edges.count else np.empty(0)

    graph = job.graph
    weights = np.empty(0)
    if "weight" in graph.edge_attributes:
        weights = np.concatenate([weights, *job.collect(sample, graph)])
    if not len(weights):
        return math.inf
    degree = stored_edges(graph) / graph.num_vertices
    median = float(np.sort(weights)[(len(weights) - 1) // 2])
    return median * max(span / degree, 1.0)


def _sample(weights: np.ndarray) -> np.ndarray:
    some = weights[:: len(weights) // _SAMPLE + 1]
    return some[(some > 0) & (some < math.inf)]


def _refuse_overflow(job: kg.Job, distances: kg.VertexColumn) -> None:
    """Raise if a finite edge leads from a finite distance to a vertex that seems unreached.

    An overflow on the way is no error in itself, since a shorter path may come later.
    """

    def far_vertices(own: np.ndarray) -> np.ndarray:
        return np.flatnonzero((own >= _NEAR_OVERFLOW) & (own < math.inf))

    def far_edges(indexes: np.ndarray, own: np.ndarray, edges: kg.EdgePartition) -> Iterator[Any]:
        far = far_vertices(own)
        for which, columns in edges.expand(far, ("target", "weight")):
            finite = columns["weight"] < math.inf
            yield columns["target"][finite], indexes[far[which[finite]]]

    def first_fault(indexes: np.ndarray, own: np.ndarray, received: Iterable[Any]) -> tuple[int, int] | None:
        for targets, sources in received:
            lost = np.flatnonzero(own[targets] == math.inf)
            if len(lost):
                return int(sources[lost[0]]), int(indexes[targets[lost[0]]])
        return None

    if not any(job.collect(lambda own: len(far_vertices(own)), distances)):
        return
    sources = job.shuffle(np.int64, far_edges, job.indexes, distances, job.graph)
    for fault in filter(None, job.collect(first_fault, job.indexes, distances, sources)):
        raise kg.InputError(
            f"{edge_name(job, *fault)} takes a shortest path past the largest float, 1.8e308: "
            "scale the weights down, or give an edge that cannot be used the weight inf"
        )
