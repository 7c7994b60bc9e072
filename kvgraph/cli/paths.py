"""The commands that follow paths."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import kvgraph as kg
from kvgraph.cli import walks as walk_files
from kvgraph.cli.computation import Computation, attribute_of, typed_ids
from kvgraph.cli.flags import flag, skip_unknown_flag
from kvgraph.cli.summary import present_values


@dataclass
class PathSearch:
    """The options of `sssp` and `bfs`."""

    starts: list[str] = flag(..., "--from", metavar="ID", help="The start vertex. Repeat it for several.")
    predecessors: bool = flag(False, "--predecessors", help="Add a column with the vertex before each.")
    skip_unknown: bool = skip_unknown_flag()

    def perform(self, task: Computation, algorithm: Callable[..., kg.Result]) -> None:
        def compute(graph: kg.Graph, **options: Any) -> kg.Result:
            task.warn_if_reoriented(graph)
            options |= {"predecessors": self.predecessors, "skip_unknown": self.skip_unknown}
            return algorithm(graph, typed_ids(graph, self.starts), **options)

        task.perform(compute, _reach, largest=False, merge="min")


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


def reachable(
    task: Computation,
    starts: list[str] = flag(..., "--from", metavar="ID", help="The start vertex. Repeat it for several."),
    time: str = flag("time", metavar="COLUMN", help="The edges' times: timestamps, dates or numbers."),
    after: str | None = flag(None, metavar="TIME", help="Take no edge before this, such as 2024-01-31."),
    skip_unknown: bool = skip_unknown_flag(),
) -> None:
    """Find the earliest arrival at each vertex, along edges whose times do not decrease.

    Example: kvgraph reachable payments.csv --from alice --time paid_at --after 2024-01-31 -o arrivals.csv
    """
    task.read_times(time)

    def compute(graph: kg.Graph, **options: Any) -> kg.Result:
        options |= {"after": after, "skip_unknown": skip_unknown}
        return kg.reachable(graph, typed_ids(graph, starts), time=attribute_of(graph, time), **options)

    def facts(_: kg.Graph, result: kg.Result) -> dict[str, Any]:
        return {"reached": sum(len(rows) - rows[1].null_count for rows in result.batches())}

    task.perform(compute, facts, largest=False)


def shortest_path(
    task: Computation,
    start: str = flag(..., "--from", metavar="ID", help="The first vertex."),
    end: str = flag(..., "--to", metavar="ID", help="The last vertex."),
    unweighted: bool = flag(False, "--unweighted", help="Take the fewest hops, whatever the weights."),
) -> None:
    """List the vertices along a shortest path.

    Example: kvgraph shortest-path flights.csv --from Oslo --to Lima
    """

    def compute(graph: kg.Graph, **options: Any) -> list[Any] | None:
        task.warn_if_reoriented(graph)
        source, target = typed_ids(graph, [start, end])
        return kg.shortest_path(graph, source, target, weighted=not unweighted, **options)

    task.trace(compute)


def neighborhood(
    task: Computation,
    starts: list[str] = flag(..., "--from", metavar="ID", help="The vertex in the middle. Repeatable."),
    hops: int = flag(1, min=0, metavar="N", help="How far to go."),
    both_ways: bool = flag(False, "--both-ways", help="Go against the edges too. They keep their direction."),
    inwards: bool = flag(False, "--inwards", help="Go only against the edges."),
    max_degree: int | None = flag(
        None, min=0, metavar="N", help="Go no further from a vertex with more edges."
    ),
    skip_unknown: bool = skip_unknown_flag(),
) -> None:
    """Keep only the vertices within some hops of a vertex, with all edges among them.

    Example: kvgraph neighborhood follows.csv --from alice --hops 2 -o around.graphml
    """
    if inwards and both_ways:
        raise kg.InputError("give either --inwards or --both-ways")
    direction = "both" if both_ways else "out"
    if inwards:
        direction = "in"

    def compute(graph: kg.Graph, **options: Any) -> kg.Graph:
        if not both_ways:
            task.warn_if_reoriented(graph)
        options["skip_unknown"] = skip_unknown
        return kg.neighborhood(
            graph, typed_ids(graph, starts), hops, direction=direction, max_degree=max_degree, **options
        )

    task.derive("neighborhood", compute, merge=None)


def diameter(
    task: Computation, both_ways: bool = flag(False, "--both-ways", help="Go against the edges too.")
) -> None:
    """Print the most hops of any shortest path.

    Example: kvgraph diameter friends.csv --undirected
    """

    def compute(graph: kg.Graph, **options: Any) -> int:
        if not both_ways:
            task.warn_if_reoriented(graph)
        return kg.diameter(graph, directed=not both_ways, **options)

    task.measure("diameter", compute)


def random_walks(
    task: Computation,
    length: int = flag(..., min=1, metavar="N", help="The ids in a walk, with its start."),
    walks: int = flag(1, min=1, metavar="N", help="How many start at each vertex."),
    seed: int = flag(0, min=0, metavar="N", help="The same seed gives the same walks."),
    weighted: bool = flag(False, "--weighted", help="Follow edges in proportion to their weights."),
    p: float = flag(1.0, "--p", metavar="NUMBER", help="node2vec's p: above 1, a step back is rarer."),
    q: float = flag(1.0, "--q", metavar="NUMBER", help="node2vec's q: above 1, a walk stays nearer."),
    sources: list[str] | None = flag(
        None, "--source", "--from", metavar="ID", help="Start only at this vertex. Repeatable."
    ),
    skip_unknown: bool = skip_unknown_flag(),
) -> None:
    """Walk at random from every vertex. A .txt file, or -o -, gets a line of ids for each, for word2vec.

    Example: kvgraph random-walks friends.csv --undirected --length 40 --walks 10 -o walks.txt
    """

    def compute(graph: kg.Graph, **options: Any) -> kg.Result:
        task.warn_if_reoriented(graph)
        walk_files.check_ids(graph, task.output.output)
        ids = typed_ids(graph, sources) if sources else None
        options |= {"sources": ids, "skip_unknown": skip_unknown}
        return kg.random_walks(graph, length, walks, seed, weighted=weighted, p=p, q=q, **options)

    task.perform(compute, merge="sum" if weighted else "first", write_emitted=walk_files.write)


def _reach(_: kg.Graph, result: kg.Result) -> dict[str, Any]:
    reached = farthest = 0
    for values in present_values(result):
        finite = values[values < math.inf]
        reached += len(finite)
        farthest = max(farthest, finite.max(initial=0).item())
    return {"reached": reached, "farthest": farthest}
