"""Communities by the Leiden algorithm (Traag, Waltman and van Eck, Scientific Reports 9, 2019).

Vertices move to the neighbouring community that gains most. Each community is then refined into parts, which
grow from single vertices along edges and so are connected. The parts become the vertices of the next level,
and start there in the communities that they came from. An iteration ends at the level where nothing merges,
and its vertices are the communities. The next iteration starts from those.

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
from kvgraph.algorithms.leiden.moving import Level, Objective, move, refine
from kvgraph.algorithms.metrics import modularity_of, resolution_of, strengths, total_of
from kvgraph.algorithms.priorities import priority

#: No iteration follows one that gains less quality than this, or starts with no more moves than this share.
_WORTH_REPEATING, _FEW = 1e-3, 1e-3


class _Partition(NamedTuple):
    """Communities as the vertices of some level, and the one that each vertex of the graph is in."""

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
    resolution, seed = resolution_of(resolution), kg.whole_number(seed, "seed", least=0)
    if objective not in ("modularity", "cpm"):
        raise kg.InputError(f'objective must be "modularity" or "cpm", not {objective!r}')
    with kg.Job(graph, "leiden", version=1, **options) as job:
        if weighted:
            refuse_unused_strengths(graph)
            check_strengths(job)
        both = kg.undirected(job, graph, weights=weighted)
        volumes = strengths(job, both)
        total = total_of(job, volumes) or math.nan  # then nothing gains, and there is no score
        if objective == "cpm":
            masses, price = job.column(np.float64, 1), resolution
        else:
            masses, price = job.map(np.float64, lambda volume: volume / total, volumes), resolution * total
        goal = Objective(objective, price, total, seed % (1 << 31))
        best, quality = _search(job, Level(job, both, masses), _first_labels(job, initial), goal)
        score = quality if objective == "modularity" else modularity_of(job, both, *best[-1], 1.0)
        job.aggregated = {"modularity": score, "quality": quality}
        columns = [job.ids_at(_least_indexes(job, each)) for each in (best if levels else best[-1:])]
        parts = {f"level_{n}": each for n, each in enumerate(columns, 1) if levels}
        return job.result(columns[-1], parts, labels=True)


def _search(
    job: kg.Job, base: Level, labels: kg.VertexColumn, objective: Objective
) -> tuple[list[_Partition], float]:
    """Iterate while that pays, and return the best iteration's levels and quality."""
    best, quality = _iteration(job, base, move(job, base, labels, objective), objective)
    while job.converged:
        objective = objective._replace(salt=priority(objective.salt, 0))
        moved = move(job, base, labels := _least_indexes(job, best[-1]), objective)
        moves = sum(job.collect(lambda before, after: np.count_nonzero(before != after), labels, moved))
        if moves <= _FEW * base.graph.num_vertices:
            break
        found, reached = _iteration(job, base, moved, objective)
        if (gain := reached - quality) > 0:
            best, quality = found, reached
        if gain < _WORTH_REPEATING:
            break
    return best, quality


def _first_labels(job: kg.Job, initial: Any) -> kg.VertexColumn:
    """Return for each vertex the index of one in its first community. A vertex without a label is alone."""
    own = job.map(np.int32, np.asarray, job.indexes)
    if initial is None:
        return own
    given = _Partition(*kg.group_vertices(job, initial, "initial"))
    least = _least_indexes(job, given)
    return job.map(np.int32, lambda member, a, b: np.where(member < 0, a, b), given.members, own, least)


def _least_indexes(job: kg.Job, partition: _Partition) -> kg.VertexColumn:
    communities, members = partition
    own = job.map(np.int32, np.asarray, job.indexes)
    least = job.group_by(members, own, np.minimum, job.graph.num_vertices, to=communities)
    return communities.gather(least, members)


def _iteration(
    job: kg.Job, level: Level, labels: kg.VertexColumn, objective: Objective
) -> tuple[list[_Partition], float]:
    """Return the parts of each level, the communities last, and their quality."""
    found = [_Partition(job, job.map(np.int32, np.asarray, job.indexes))]
    while True:
        steps, parts = level.steps, refine(job, level, labels, objective)
        # In order of their communities, most of a part's neighbours on the next level share its partition.
        keys = steps.map(np.int64, lambda label, part: label.astype(np.int64) << 31 | part, labels, parts)
        upper, members = kg.group_vertices(steps, keys)
        if upper.graph.num_vertices == steps.graph.num_vertices:
            return found[1:] or found, _quality(level, objective)
        found.append(_Partition(upper, steps.gather(members, found[-1].members)))
        firsts = steps.group_by(labels, members, np.minimum, upper.graph.num_vertices)
        labels = steps.gather(firsts, steps.group_by(members, labels, np.maximum, to=upper))
        edges = summed_edges(steps, level.graph, upper, members, BETWEEN)
        level = Level(upper, edges, steps.group_by(members, level.masses, to=upper))
        labels = move(job, level, labels, objective)


def _quality(level: Level, objective: Objective) -> float:
    """Return the quality of a level's vertices as communities."""

    def between(own: np.ndarray, edges: kg.EdgePartition) -> float:
        return math.fsum(
            ((columns["target"] != own[local]) * columns.get("weight", 1.0)).sum()
            for local, columns in edges.batches()
        )

    cut = math.fsum(level.steps.collect(between, level.steps.indexes, level.graph))
    return 1 - (cut + objective.price * total_of(level.steps, level.masses, np.square)) / objective.total
