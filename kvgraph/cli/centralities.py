"""The commands that score how much each vertex matters."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Any

import kvgraph as kg
from kvgraph.cli.computation import Computation, typed_ids
from kvgraph.cli.flags import flag, skip_unknown_flag


class Direction(StrEnum):
    IN = "in"
    OUT = "out"
    BOTH = "both"


@dataclass
class PowerIteration:
    """The options of `hits` and `eigenvector`."""

    tolerance: float = flag(
        1e-8, metavar="NUMBER", help="Stop when the scores are about this near their limit."
    )
    iterations: int | None = flag(None, min=1, metavar="N", help="Run exactly N iterations instead.")
    weighted: bool = flag(False, "--weighted", help="Count each edge by its weight.")

    def perform(self, task: Computation, algorithm: Callable[..., kg.Result]) -> None:
        compute = partial(algorithm, **vars(self))
        task.perform(compute, lambda _, result: result.aggregated, merge="sum" if self.weighted else "first")


def degrees(
    task: Computation,
    direction: Direction = flag(Direction.BOTH, metavar="NAME", help="The edges to count: in, out or both."),
    weighted: bool = flag(False, "--weighted", help="Add up their weights instead."),
) -> None:
    """Count each vertex's edges.

    Example: kvgraph degrees payments.csv --direction in --weighted --top 20
    """
    compute = partial(kg.degrees, direction=direction.value, weighted=weighted)
    task.perform(compute, merge="sum" if weighted else "first")


def pagerank(
    task: Computation,
    damping: float = flag(0.85, metavar="SHARE", help="The chance of following an edge."),
    tolerance: float = flag(1e-6, metavar="SHARE", help="Stop when no rank changes by more than this."),
    iterations: int | None = flag(None, min=0, metavar="N", help="Run exactly N iterations instead."),
    weighted: bool = flag(False, "--weighted", help="Follow edges in proportion to their weights."),
    starts: list[str] | None = flag(
        None, "--personalize", "--from", metavar="ID", help="Restart at this vertex alone. Repeatable."
    ),
    skip_unknown: bool = skip_unknown_flag(),
    initial: str | None = flag(None, metavar="FILE", help="Start from the ranks in an earlier output."),
) -> None:
    """Rank the vertices by PageRank.

    Example: kvgraph pagerank edges.csv -o ranks.parquet
    """

    def compute(graph: kg.Graph, **options: Any) -> kg.Result:
        options |= {"weighted": weighted, "personalize": typed_ids(graph, starts) if starts else None}
        options["skip_unknown"] = skip_unknown
        options["initial"] = initial
        return kg.pagerank(graph, damping=damping, tolerance=tolerance, iterations=iterations, **options)

    task.perform(compute, merge=None if weighted else "first")


def betweenness(
    task: Computation,
    samples: int | None = flag(None, metavar="N", help="Estimate it from N sources."),
    sources: list[str] | None = flag(
        None, "--source", "--from", metavar="ID", help="Count only the paths from this vertex. Repeatable."
    ),
    skip_unknown: bool = skip_unknown_flag(),
    normalized: bool = flag(False, "--normalized", help="Divide by the number of pairs."),
    weighted: bool = flag(False, "--weighted", help="Take the weights as lengths."),
    seed: int = flag(0, metavar="N", help="Another seed draws other samples."),
) -> None:
    """Score each vertex by the shortest paths that pass through it.

    Example: kvgraph betweenness friends.csv --undirected --samples 1000 -o brokers.csv
    """

    def compute(graph: kg.Graph, **options: Any) -> kg.Result:
        task.warn_if_reoriented(graph)
        ids = typed_ids(graph, sources) if sources else None
        options["skip_unknown"] = skip_unknown
        return kg.betweenness(graph, samples, ids, normalized, weighted, seed, **options)

    task.perform(compute, merge="min")


def harmonic(
    task: Computation, approximate: bool = flag(False, "--approximate", help="Estimate it, in far less time.")
) -> None:
    """Score each vertex by how near the others are: the sum of 1/hops from each.

    Example: kvgraph harmonic links.csv --approximate -o closeness.csv
    """

    def compute(graph: kg.Graph, **options: Any) -> kg.Result:
        task.warn_if_reoriented(graph)
        return kg.harmonic(graph, approximate, **options)

    task.perform(compute)


def hits(task: Computation, iteration: PowerIteration) -> None:
    """Score each vertex as an authority, which is its value, and as a hub.

    Example: kvgraph hits links.csv -o scores.csv
    """
    iteration.perform(task, kg.hits)


def eigenvector(task: Computation, iteration: PowerIteration) -> None:
    """Score each vertex by the scores of those with an edge to it.

    Example: kvgraph eigenvector friends.csv --undirected -o scores.csv
    """
    iteration.perform(task, kg.eigenvector)
