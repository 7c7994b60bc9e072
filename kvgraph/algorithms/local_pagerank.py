"""PageRank around a seed, by forward push (Andersen, Chung and Lang, 2006).

Each vertex has a residual: rank that has arrived there and has not been passed on. At first the seed's is 1.
A push keeps 1 - damping of a vertex's residual as its score, and shares the rest among its out-edges. Each
round pushes every vertex whose residual is at least the tolerance times its degree. So a seed crosses at most
1 / (tolerance * (1 - damping)) edges beside its own, however large the graph is.
"""

from __future__ import annotations

from typing import Any, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.inputs import (
    MAX_WEIGHT_TEXT,
    edge_name,
    id_list,
    is_summable,
    real_number,
    require_weights,
    tolerance_of,
)

#: The vertices for which there is room at first.
_FIRST_CAPACITY = 1 << 12
#: The most bytes that a push takes for each vertex that it has room for, while that room is being doubled.
_VERTEX_BYTES = 96
#: The seed is the first vertex to get a place.
_SEED_PLACE = 0
#: The degree of a vertex whose edges have not been looked up.
_UNKNOWN = -1
#: A residual near the least float would never shrink, so a lower tolerance counts as this.
_LEAST_TOLERANCE = 1e-300


@kg.algorithm
def local_pagerank(
    graph: kg.Graph,
    seeds: Any,
    top: int | None = 100,
    *,
    damping: float = 0.85,
    tolerance: float = 1e-5,
    weighted: bool = False,
    skip_unknown: bool = False,
    **options: Unpack[kg.RunOptions],
) -> Any:
    """Return an Arrow table with each "seed", and the "id" and "score" of its `top` vertices, best first.

    A score estimates `pagerank(graph, personalize=seed)`, with the same `damping` and `weighted`. It is never
    above that rank. With `top=None` a seed's scores add up to 1 less the sum of all their errors, which is at
    most `tolerance` times the out-degrees of the vertices listed, each counted as at least 1. On an
    undirected graph without `weighted`, each score is within `tolerance` times its vertex's degree.

    `skip_unknown` leaves out seeds that the graph lacks, with a warning.

    >>> table = local_pagerank(kg.Graph.from_edge_tuples([("p", "r"), ("q", "r")]), "p")
    >>> table["id"].to_pylist(), table["score"].to_numpy().round(4).tolist()
    (['p', 'r'], [0.5405, 0.4595])
    """
    damping = real_number(damping, "damping")
    tolerance = max(tolerance_of(tolerance), _LEAST_TOLERANCE)
    if not 0 <= damping < 1:
        raise kg.InputError(f"damping must be at least 0 and below 1, not {damping}")
    if top is not None:
        top = kg.whole_number(top, "top", least=1)
    with kg.Job(graph, "local_pagerank", version=1, **options) as job:
        if weighted:
            require_weights(graph, "weighted= (--weighted)")
        parts: dict[str, list[np.ndarray]] = {"seed": [], "id": [], "score": []}
        for seed in dict.fromkeys(job.indexes_of(id_list(seeds, "seeds"), skip_unknown).tolist()):
            push = _ForwardPush(job, seed, damping, weighted)
            push.settle(tolerance)
            vertices, scores = push.best(top)
            parts["seed"].append(np.full(len(vertices), seed))
            parts["id"].append(vertices)
            parts["score"].append(scores)
        columns = {name: np.concatenate(arrays) for name, arrays in parts.items()}
        return kg.id_table(job, columns, vertices=("seed", "id"))


class _ForwardPush:
    """One seed's state. The vertices that it has reached have places in a tally, whose sums are residuals."""

    def __init__(self, job: kg.Job, seed: int, damping: float, weighted: bool) -> None:
        self._job = job
        self._edges = kg.edge_lookup(job)
        self._damping = damping
        self._weighted = weighted
        self._residuals = kg.new_tally(_FIRST_CAPACITY)
        #: By place: the sum of the residuals that the vertex has pushed, and its degree.
        self._pushed = np.zeros(_FIRST_CAPACITY)
        self._degrees = np.full(_FIRST_CAPACITY, _UNKNOWN)
        _add(self._residuals, np.array([seed], np.int32), np.ones(1))

    def settle(self, tolerance: float) -> None:
        """Push until every residual is below the tolerance times its vertex's degree."""
        places = np.array([_SEED_PLACE])  # whatever its degree, or a hub would rank only itself
        self._look_up_degrees(places)
        while len(places):
            self._push(places)
            residuals = self._residuals.sums[: kg.tally_size(self._residuals)]
            places = np.flatnonzero(residuals >= tolerance)
            self._look_up_degrees(places)
            places = places[residuals[places] >= tolerance * self._degrees[places]]

    def best(self, top: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the indexes and the scores of the best vertices. Ties go to the smaller id."""
        size = kg.tally_size(self._residuals)
        # A vertex would keep that share of its residual too, so this is nearer and still not too high.
        scores = (1 - self._damping) * (self._pushed[:size] + self._residuals.sums[:size])
        is_listed = scores > 0
        if top is not None and top < size:
            is_listed &= scores >= np.partition(scores, -top)[-top]
        vertices = self._residuals.keys[:size][is_listed]
        scores = scores[is_listed]
        order = np.lexsort((vertices, -scores))[:top]
        return vertices[order], scores[order]

    def _look_up_degrees(self, places: np.ndarray) -> None:
        new = places[self._degrees[places] == _UNKNOWN]
        if len(new):
            new = self._by_index(new)
            self._degrees[new] = self._edges.degrees(self._residuals.keys[new])

    def _by_index(self, places: np.ndarray) -> np.ndarray:
        """Return places in the order of their vertices, in which neighbours share pages."""
        return places[self._residuals.keys[places].argsort()]

    def _push(self, places: np.ndarray) -> None:
        """Pass on the residuals at some places. A vertex with no edge to follow sends its to the seed."""
        places = self._by_index(places)
        vertices = self._residuals.keys[places]
        self._pushed[places] += self._residuals.sums[places]
        passed = self._damping * self._residuals.sums[places]
        self._residuals.sums[places] = 0
        totals = self._total_weights(vertices) if self._weighted else self._degrees[places]
        self._residuals.sums[_SEED_PLACE] += passed[totals == 0].sum()
        divisors = np.where(totals > 0, totals, 1)
        names = ["target", "weight"] if self._weighted else ["target"]
        for which, edges in self._edges.batches(vertices, names):
            self._make_room(len(which))
            shares = edges.get("weight", 1.0) / divisors[which]
            _add(self._residuals, edges["target"], passed[which] * shares)

    def _total_weights(self, vertices: np.ndarray) -> np.ndarray:
        """Return the sum of each vertex's weights, which are checked on the way."""
        totals = np.zeros(len(vertices))
        for which, edges in self._edges.batches(vertices, ["target", "weight"]):
            good = is_summable(edges["weight"])
            if not good.all():
                edge = good.argmin()
                name = edge_name(self._job, vertices[which[edge]], edges["target"][edge])
                raise kg.InputError(
                    f"{name} has the weight {edges['weight'][edge]}: PageRank needs weights from 0 to "
                    f"{MAX_WEIGHT_TEXT}"
                )
            np.add.at(totals, which, edges["weight"])
        return totals

    def _make_room(self, more: int) -> None:
        """See that `more` further vertices can get places."""
        size = kg.tally_size(self._residuals)
        needed = min(size + more, self._job.graph.num_vertices)
        if needed <= len(self._pushed):
            return
        capacity = min(max(needed, 2 * len(self._pushed)), self._job.graph.num_vertices)
        what = "what local_pagerank reaches from one seed, which a higher tolerance would lessen,"
        self._job.require(capacity * _VERTEX_BYTES, what)
        old = self._residuals
        self._residuals = kg.allocate_tally(self._job, capacity, what)
        _add(self._residuals, old.keys[:size].astype(np.int32), old.sums[:size])
        self._pushed = self._grown(self._pushed, capacity, 0, what)
        self._degrees = self._grown(self._degrees, capacity, _UNKNOWN, what)

    def _grown(self, old: np.ndarray, capacity: int, fill: int, what: str) -> np.ndarray:
        new = self._job.allocate(capacity, old.dtype, what)
        new[: len(old)] = old
        new[len(old) :] = fill
        return new


@kg.kernel
def _add(residuals: kg.Tally, vertices: np.ndarray, amounts: np.ndarray) -> None:
    tally = kg.borrowed(residuals)
    for item in range(len(vertices)):
        kg.tally_add(tally, vertices[item], amounts[item])
