"""A command for each algorithm, and the figures that sum up its result in one pass over the rows."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import kvgraph as kg
from kvgraph.cli.computation import Computation
from kvgraph.cli.flags import flag
from kvgraph.cli.summary import cluster_facts
from kvgraph.errors import KvgraphWarning, warn_caller


@dataclass
class PathSearch:
    """The options of `sssp` and `bfs`."""

    starts: list[str] = flag(..., "--from", metavar="ID", help="The start vertex. Repeat it for several.")
    predecessors: bool = flag(False, "--predecessors", help="Add a column with the vertex before each.")

    def perform(self, task: Computation, algorithm: Callable[..., kg.Result]) -> None:
        def compute(graph: kg.Graph, **options: Any) -> kg.Result:
            _warn_if_reoriented(task, graph)
            return algorithm(graph, _ids(graph, self.starts), predecessors=self.predecessors, **options)

        task.perform(compute, _reach, largest=False, merge="min")


def _warn_if_reoriented(task: Computation, graph: kg.Graph) -> None:
    if task.input.order_pairs and graph.directed:
        warn_caller(
            "--order-pairs points every edge at its larger id, so paths lead only to larger ids: "
            "add --undirected to follow edges both ways",
            KvgraphWarning,
        )


def _ids(graph: kg.Graph, typed: list[str]) -> list[int | str]:
    """Return ids in the graph's own type. What is no integer stays text, for the graph to refuse."""
    integers = not graph.contents.has_text_ids
    return [int(text) if integers and re.fullmatch("[-+]?[0-9]{1,20}", text) else text for text in typed]


def pagerank(
    task: Computation,
    damping: float = flag(0.85, metavar="SHARE", help="The chance of following an edge."),
    tolerance: float = flag(1e-6, metavar="SHARE", help="Stop when no rank changes by more than this."),
    iterations: int | None = flag(None, min=0, metavar="N", help="Run exactly so many instead."),
    weighted: bool = flag(False, "--weighted", help="Follow edges in proportion to their weights."),
    starts: list[str] | None = flag(
        None, "--personalize", "--from", metavar="ID", help="Restart at this vertex alone. Repeatable."
    ),
) -> None:
    """Rank the vertices by PageRank.

    Example: kvgraph pagerank edges.csv -o ranks.parquet
    """

    def compute(graph: kg.Graph, **options: Any) -> kg.Result:
        options |= {"weighted": weighted, "personalize": _ids(graph, starts) if starts else None}
        return kg.pagerank(graph, damping=damping, tolerance=tolerance, iterations=iterations, **options)

    task.perform(compute, merge=None if weighted else "first")


def sssp(task: Computation, search: PathSearch) -> None:
    """Find the weighted distance from a start to each vertex.

    Example: kvgraph sssp roads.gr --from 1 -o distances.csv
    """
    search.perform(task, kg.sssp)


def bfs(task: Computation, search: PathSearch) -> None:
    """Count the hops from a start to each vertex.

    Example: kvgraph bfs follows.csv --from alice --predecessors -o hops.csv
    """
    search.perform(task, kg.bfs)


def scc(task: Computation) -> None:
    """Label each strongly connected component with its smallest id.

    Example: kvgraph scc links.tsv.gz -o groups.csv
    """

    def compute(graph: kg.Graph, **options: Any) -> kg.Result:
        _warn_if_reoriented(task, graph)
        return kg.scc(graph, **options)

    task.perform(
        compute, lambda _, result: cluster_facts(task.input.resources, result, "components"), largest=False
    )


def kcore(task: Computation) -> None:
    """Find each vertex's core number.

    Example: kvgraph kcore friends.csv --top 20
    """
    task.perform(kg.kcore)


def triangles(task: Computation) -> None:
    """Count the triangles at each vertex.

    Example: kvgraph triangles friends.csv --memory 256MB
    """
    task.perform(kg.triangles, _triangle_count)


def lcc(task: Computation) -> None:
    """Find each vertex's local clustering coefficient.

    Example: kvgraph lcc friends.csv --undirected -o clustering.csv
    """
    task.perform(kg.lcc, _mean)


def _reach(_: kg.Graph, result: kg.Result) -> dict[str, Any]:
    reached = farthest = 0
    for values in _values(result):
        finite = values[values < math.inf]
        reached, farthest = reached + len(finite), max(farthest, finite.max(initial=0).item())
    return {"reached": reached, "farthest": farthest}


def _triangle_count(_: kg.Graph, result: kg.Result) -> dict[str, Any]:
    return {"triangles": sum(int(values.sum()) for values in _values(result)) // 3}


def _mean(_: kg.Graph, result: kg.Result) -> dict[str, Any]:
    total = math.fsum(values.sum() for values in _values(result))
    return {"mean": total / len(result)} if len(result) else {}


def _values(result: kg.Result) -> Iterator[Any]:
    """Yield the values that are not null, a batch at a time."""
    from kvgraph.arrays.arrow import to_numpy

    return (to_numpy(rows[1], fill=0)[to_numpy(rows[1].is_valid())] for rows in result.batches())
