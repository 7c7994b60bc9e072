"""PageRank (Brin and Page, 1998), by power iteration as LDBC Graphalytics defines it.

Each vertex broadcasts one share of its rank, so a round crosses the routing tables once and folds the
shares in cache.
"""

from __future__ import annotations

from typing import Any, Unpack

from kvgraph.engine.master import Master
from kvgraph.engine.program import program
from kvgraph.engine.result import Result
from kvgraph.engine.session import run
from kvgraph.errors import InputError
from kvgraph.graph.graph import Graph
from kvgraph.options import RunOptions, whole_number


def _stop_when_settled(master: Master) -> None:
    if master.superstep > 0 and master.aggregated("change") <= master.params["tolerance"]:
        master.halt()


@program(combiner="sum", aggregators={"sinks": "sum", "change": "max"}, master=_stop_when_settled)
def _pagerank(v: Any, messages: Any, damping: float, tolerance: float, last: int) -> None:
    even = 1.0 / v.num_vertices
    rank = even
    if v.superstep > 0:
        received = messages[0] if len(messages) else 0.0
        rank = (1.0 - damping) * even + damping * (received + v.aggregated("sinks") * even)
        v.aggregate("change", abs(rank - v.value) / max(rank, even))
    v.value = rank
    if v.superstep == last:
        v.vote_to_halt()
    elif v.out_degree:
        v.send_to_neighbors(rank / v.out_degree)
    else:
        v.aggregate("sinks", rank)


def pagerank(
    graph: Graph,
    *,
    damping: float = 0.85,
    tolerance: float = 1e-6,
    iterations: int | None = None,
    **options: Unpack[RunOptions],
) -> Result:
    """Rank the vertices. The ranks add up to 1.

    Loops and parallel edges each count, and the rank of a vertex without out-edges is shared by all. It
    stops when no rank changes by more than `tolerance` times the larger of itself and 1/n, or after exactly
    `iterations` rounds.

    >>> pagerank(Graph.from_edge_tuples([("p", "r"), ("q", "r")])).values.round(4).tolist()
    [0.2128, 0.2128, 0.5745]
    """
    if not 0 <= damping < 1:
        raise InputError(f"damping must be at least 0 and below 1, not {damping}")
    if not tolerance > 0:
        raise InputError(f"tolerance must be above 0, not {tolerance}")
    last = -1 if iterations is None else whole_number(iterations, "iterations", least=0)
    params = {"damping": damping, "tolerance": tolerance if iterations is None else -1.0, "last": last}
    return run(graph, _pagerank, params=params, **options)
