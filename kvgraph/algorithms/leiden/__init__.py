"""Communities by the Leiden algorithm (Traag, Waltman and van Eck, Scientific Reports 9, 2019).

Vertices move to the neighbouring community that gains most. Each community is then refined into parts, which
grow from single vertices along edges and so are connected. The parts become the vertices of a coarser graph,
and start its *pass* in the communities that they came from. An iteration ends with the pass in which nothing
merges, whose vertices are the communities. The next iteration starts from those.

Both objectives are the weight within communities, less a price for each community's squared *mass*. A
vertex's mass is its share of the edges' weight for modularity, and 1 for the constant Potts model.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.contraction import BETWEEN, summed_edges
from kvgraph.algorithms.inputs import check_strengths, refuse_unused_strengths
from kvgraph.algorithms.leiden.moving import move, share_of_movers
from kvgraph.algorithms.leiden.passes import TOLERANCE, Goal, PassGraph
from kvgraph.algorithms.leiden.refining import refine
from kvgraph.algorithms.metrics import modularity_of, resolution_of, strengths, total_of
from kvgraph.algorithms.priorities import INDEX_BITS, priority

#: No iteration follows if at most this share of the vertices would move at its start.
_FEW = 1e-3
#: The most iterations on a large graph. One without clear communities would go on gaining a little for long.
_MOST_ITERATIONS = 3


class _Clustering(NamedTuple):
    """Communities as the vertices of some pass, and the one that each vertex of the graph is in."""

    communities: kg.Dataflow
    members: kg.VertexColumn


@kg.algorithm
def leiden(
    graph: kg.Graph,
    resolution: float = 1.0,
    objective: str = "modularity",
    seed: int = 0,
    initial: Any = None,
    levels: bool = False,
    *,
    weighted: bool = True,
    **options: Unpack[kg.RunOptions],
) -> kg.Result:
    """Find connected communities, and label each with its smallest id.

    `objective` is "modularity" or "cpm". A higher `resolution` gives smaller communities. `initial` has
    labels to start from: a result, a vertex attribute's name or an array by index. `levels` adds the columns
    `level_1`, `level_2`... of ever larger parts, of which the last are the communities.

    Direction is ignored, and parallel edges add up. `aggregated` has the "modularity" and the "quality".

    >>> pairs = ["ab", "bc", "ca", "cx", "xy", "yz", "zx"]
    >>> "".join(leiden(kg.Graph.from_edge_tuples(map(tuple, pairs))).values)
    'aaaxxx'
    """
    resolution = resolution_of(resolution)
    seed = kg.whole_number(seed, "seed", least=0)
    if objective not in ("modularity", "cpm"):
        raise kg.InputError(f'objective must be "modularity" or "cpm", not {objective!r}')
    with kg.Job(graph, "leiden", version=2, **options) as job:
        if weighted:
            refuse_unused_strengths(graph)
            check_strengths(job)
        both = kg.undirected(job, graph, weights=weighted)
        volumes = strengths(job, both)
        total = total_of(job, volumes) or math.nan  # then nothing gains, and there is no score
        if objective == "cpm":
            masses = job.column(np.float64, 1)
            price = resolution
        else:
            masses = job.map(np.float64, lambda volume: volume / total, volumes)
            price = resolution * total
        goal = Goal(objective, price, total, seed % (1 << INDEX_BITS))
        best, quality = _search(job, PassGraph(job, both, masses), _first_labels(job, initial), goal)
        final = best[-1]
        score = quality
        if objective != "modularity":
            score = modularity_of(job, both, final.communities, final.members, 1.0)
        job.aggregated = {"modularity": score, "quality": quality}
        if not levels:
            return job.result(job.ids_at(_least_indexes(job, final)), labels=True)
        columns = [job.ids_at(_least_indexes(job, clustering)) for clustering in best]
        by_name = {f"level_{number}": column for number, column in enumerate(columns, 1)}
        return job.result(columns[-1], by_name, labels=True)


def _search(
    job: kg.Job, base: PassGraph, labels: kg.VertexColumn, goal: Goal
) -> tuple[list[_Clustering], float]:
    """Iterate while that pays, and return the best iteration's clusterings and quality."""
    best, quality = _iteration(job, base, move(job, base, labels, goal), goal)
    iterations = 1
    while job.converged and not (base.is_large and iterations == _MOST_ITERATIONS):
        iterations += 1
        goal = goal._replace(salt=priority(goal.salt, 0))
        labels = _least_indexes(job, best[-1])
        if share_of_movers(base, labels, goal) <= _FEW:
            break
        found, new_quality = _iteration(job, base, move(job, base, labels, goal), goal)
        gain = new_quality - quality
        if gain > 0:
            best = found
            quality = new_quality
        if gain < TOLERANCE:
            break
    return best, quality


def _first_labels(job: kg.Job, initial: Any) -> kg.VertexColumn:
    """Return for each vertex the index of one in its first community. A vertex without a label is alone."""
    own = job.map(np.int32, np.asarray, job.indexes)
    if initial is None:
        return own
    given = _Clustering(*kg.group_vertices(job, initial, "initial"))
    least = _least_indexes(job, given)
    return job.map(np.int32, lambda member, a, b: np.where(member < 0, a, b), given.members, own, least)


def _least_indexes(job: kg.Job, clustering: _Clustering) -> kg.VertexColumn:
    """Return for each vertex the smallest index in its community."""
    communities, members = clustering
    own = job.map(np.int32, np.asarray, job.indexes)
    least = job.group_by(members, own, np.minimum, job.graph.num_vertices, to=communities)
    return communities.gather(least, members)


def _iteration(
    job: kg.Job, current: PassGraph, labels: kg.VertexColumn, goal: Goal
) -> tuple[list[_Clustering], float]:
    """Return the parts of each pass, the communities last, and their quality."""
    found = [_Clustering(job, job.map(np.int32, np.asarray, job.indexes))]
    while True:
        steps = current.steps
        parts = refine(job, current, labels, goal)
        coarser, members = kg.group_vertices(steps, steps.map(np.int64, _part_keys, labels, parts))
        if coarser.graph.num_vertices == steps.graph.num_vertices:
            return found[1:] or found, _quality(current, goal)
        found.append(_Clustering(coarser, steps.gather(members, found[-1].members)))
        # On the coarser graph, a community is labelled with the index of its first part.
        first_parts = steps.group_by(labels, members, np.minimum, coarser.graph.num_vertices)
        old_labels = steps.group_by(members, labels, np.maximum, to=coarser)
        labels = steps.gather(first_parts, old_labels)
        edges = summed_edges(steps, current.graph, coarser, members, BETWEEN)
        current = PassGraph(coarser, edges, steps.group_by(members, current.masses, to=coarser))
        labels = move(job, current, labels, goal)


def _part_keys(communities: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Return keys that sort the parts by community. Then most of a part's neighbours share its partition."""
    return communities.astype(np.int64) << INDEX_BITS | parts


def _quality(current: PassGraph, goal: Goal) -> float:
    """Return the quality of a pass's vertices as communities."""

    def weight_between(own: np.ndarray, edges: kg.EdgePartition) -> float:
        sums = []
        for local, columns in edges.batches():
            is_between = columns["target"] != own[local]
            sums.append(np.where(is_between, columns.get("weight", 1.0), 0.0).sum())
        return math.fsum(sums)

    steps = current.steps
    cut = math.fsum(steps.collect(weight_between, steps.indexes, current.graph))
    cost = goal.price * total_of(steps, current.masses, np.square)
    return 1 - (cut + cost) / goal.total
