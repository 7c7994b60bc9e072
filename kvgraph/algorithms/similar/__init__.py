"""How alike two vertices are, by the out-neighbours that they share."""

from __future__ import annotations

from typing import Any, Unpack

import kvgraph as kg
from kvgraph.algorithms.inputs import greatest_degree
from kvgraph.algorithms.priorities import INDEX_BITS
from kvgraph.algorithms.similar.best import rank_others
from kvgraph.algorithms.similar.given import score_pairs
from kvgraph.algorithms.similar.measures import MEASURES, scoring_for


@kg.algorithm(tables=["pairs"])
def similar(
    graph: kg.Graph,
    top: int | None = 10,
    measure: str = "jaccard",
    *,
    pairs: Any = None,
    skip_unknown: bool = False,
    **options: Unpack[kg.RunOptions],
) -> kg.Result:
    """Emit rows of source, target and score: for each vertex the `top` others that are most like it.

    Two vertices with `a` and `b` distinct out-neighbours, of which they share `c`, score `c / (a + b - c)` by
    "jaccard", `c / sqrt(a * b)` by "cosine", `c / min(a, b)` by "overlap", and `c` by "common". By
    "adamic_adar", each shared neighbour adds `1 / log(k)`, where `k` vertices have it. Loops and weights are
    ignored. The best come first, and the smallest id in a tie. Pairs that share nothing are left out, and
    `top=None` gives all the others, both ways round. The result's values count each vertex's rows.

    `pairs` is a table or a file with two columns of ids. Then there is a row for each of its rows, in their
    order, whatever `top` is, and a pair that shares nothing scores 0.

    >>> graph = kg.Graph.from_edge_tuples([("ann", "tea"), ("bob", "tea"), ("bob", "jam")])
    >>> similar(graph).emitted.to_arrow().to_pydict()
    {'source': ['ann', 'bob'], 'target': ['bob', 'ann'], 'score': [0.5, 0.5]}
    """
    if measure not in MEASURES:
        raise kg.InputError(f"measure must be one of {', '.join(MEASURES)}, not {measure!r}")
    with kg.Job(graph, "similar", version=2, **options) as job:
        most = graph.num_vertices
        if top is not None:
            most = min(kg.whole_number(top, "top", least=1), 1 << INDEX_BITS)
        given = None if pairs is None else kg.read_pairs(job, pairs, skip_unknown)
        simple = job.simplify(graph, directed=graph.directed)
        scoring = scoring_for(measure, greatest_degree(job, simple))
        if given is None:
            return job.result(rank_others(job, simple, most, scoring))
        return job.result(score_pairs(job, simple, given, scoring))
