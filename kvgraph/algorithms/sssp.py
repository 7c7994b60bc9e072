"""Shortest paths, as in the Pregel paper (Malewicz et al., 2010): a vertex tells its neighbours of each
improvement. A superstep touches only the partitions that an improvement reaches."""

from __future__ import annotations

import math
from typing import Any, Unpack

from kvgraph.engine.program import program
from kvgraph.engine.result import Result
from kvgraph.engine.session import run
from kvgraph.graph.graph import Graph
from kvgraph.options import RunOptions


@program(combiner="min")
def _sssp(v: Any, messages: Any, start: int) -> None:
    best = messages[0] if len(messages) else 0.0 if v.index == start else math.inf
    if best < v.value:
        v.value = best
        neighbors, weights = v.neighbors, v.weights
        for edge in range(len(neighbors)):
            v.send(neighbors[edge], best + weights[edge])
    v.vote_to_halt()


def sssp(graph: Graph, source: Any, **options: Unpack[RunOptions]) -> Result:
    """The distance from `source` along out-edges; inf where there is no path."""
    return run(graph, _sssp, params={"start": graph.index_of(source)}, initial=math.inf, **options)
