"""The commands that find, judge and review clusters."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Any

import kvgraph as kg
from kvgraph.cli.computation import Computation
from kvgraph.cli.flags import flag
from kvgraph.cli.summary import cluster_facts
from kvgraph.errors import InputError

#: Label propagation has failed if one label holds more than _SWALLOWED of the vertices, and the modularity
#: is below _POOR.
_SWALLOWED = 0.5
_POOR = 0.2


class Objective(StrEnum):
    MODULARITY = "modularity"
    CPM = "cpm"


@dataclass
class Labels:
    """Where a command finds each vertex's label."""

    labels: str | None = flag(
        None, metavar="FILE", help="A table of ids and labels, such as an earlier output."
    )
    label_column: str | None = flag(
        None, metavar="COLUMN", help="Its column of labels, if not value; or without it, a vertex attribute."
    )

    @property
    def files(self) -> list[str]:
        return [self.labels] if self.labels else []

    def given_to(self, algorithm: Callable[..., Any], keyword: str = "labels") -> Callable[..., Any]:
        """Return the algorithm as a function of the graph and the run options alone."""
        if not (self.labels or self.label_column):
            raise InputError("name a file of labels with --labels, or a vertex attribute with --label-column")

        def compute(graph: kg.Graph, **options: Any) -> Any:
            labelled = kg.join(graph, self.labels) if self.labels else graph
            labelled.load_stats = graph.load_stats
            return algorithm(labelled, **{keyword: self.label_column or "value"}, **options)

        return compute


def _weight(text: str) -> float:
    """Return a number. One that is written as an integer stays one, so that no digit is lost unseen."""
    return int(text) if text.lstrip("+-").isdecimal() else float(text)


def components(
    task: Computation,
    thresholds: list[float] | None = flag(
        None,
        "--threshold",
        parser=_weight,
        metavar="WEIGHT",
        help="Use only edges of at least this weight. Repeatable.",
    ),
    unique_by: str | None = flag(
        None, metavar="COLUMN", help="No cluster holds a value of this attribute twice."
    ),
    previous: str | None = flag(None, metavar="FILE", help="An earlier output, to add these edges to."),
) -> None:
    """Label each connected component with its smallest id.

    Example: kvgraph components matches.csv --threshold 0.9 -o clusters.csv
    """
    threshold: float | list[float] | None = None
    if thresholds:
        threshold = thresholds if len(thresholds) > 1 else thresholds[0]

    def facts(graph: kg.Graph, result: kg.Result) -> dict[str, Any]:
        if not isinstance(threshold, list):
            return cluster_facts(task.input.resources, result, "components")
        found = {}
        # After id and value, the result has a column for each threshold.
        for column in list(result.columns)[2 : 2 + len(set(threshold))]:
            for name, fact in cluster_facts(task.input.resources, result, "components", column).items():
                found[f"{name} at {column.removeprefix('value_')}"] = fact
        return found

    compute = partial(kg.components, threshold=threshold, unique_by=unique_by, previous=previous)
    task.perform(compute, facts, largest=False, merge="max", also_read=[previous] if previous else [])


def scc(task: Computation) -> None:
    """Label each strongly connected component with its smallest id.

    Example: kvgraph scc links.tsv.gz -o groups.csv
    """

    def compute(graph: kg.Graph, **options: Any) -> kg.Result:
        task.warn_if_reoriented(graph)
        return kg.scc(graph, **options)

    task.perform(
        compute, lambda _, result: cluster_facts(task.input.resources, result, "components"), largest=False
    )


def communities(
    task: Computation,
    iterations: int | None = flag(None, min=0, metavar="N", help="Run exactly N iterations, by LDBC's rule."),
    weighted: bool = flag(False, "--weighted", help="Count each edge's vote by its weight."),
) -> None:
    """Find communities by label propagation.

    Example: kvgraph communities friends.csv --undirected -o communities.csv
    """

    def facts(graph: kg.Graph, result: kg.Result) -> dict[str, Any]:
        found = cluster_facts(task.input.resources, result, "communities")
        score = kg.modularity(graph, result, weighted=weighted)
        found["modularity"] = score
        if score < _POOR and found["sizes"]["max"] > _SWALLOWED * len(result):
            found["advice"] = "one label has swallowed most of the graph: try kvgraph leiden"
        return found

    compute = partial(kg.communities, iterations=iterations, weighted=weighted)
    task.perform(compute, facts, largest=False, merge="sum" if weighted else "first")


def leiden(
    task: Computation,
    start: Labels,
    resolution: float = flag(1.0, metavar="NUMBER", help="A higher one gives smaller communities."),
    objective: Objective = flag(Objective.MODULARITY, help="What to make as large as possible."),
    seed: int = flag(0, metavar="N", help="Another seed may find other communities."),
    levels: bool = flag(False, "--levels", help="Add a column for each level of parts."),
) -> None:
    """Find connected communities by the Leiden algorithm, starting from any labels that are given.

    Example: kvgraph leiden friends.csv -o communities.csv
    """
    compute = partial(kg.leiden, resolution=resolution, objective=objective.value, seed=seed, levels=levels)

    def facts(graph: kg.Graph, result: kg.Result) -> dict[str, Any]:
        scores = ("modularity", "quality") if objective is Objective.CPM else ("modularity",)
        found = cluster_facts(task.input.resources, result, "communities")
        return found | {name: result.aggregated[name] for name in scores}

    started = start.given_to(compute, "initial") if start.labels or start.label_column else compute
    task.perform(started, facts, largest=False, merge="sum", also_read=start.files)


def modularity(
    task: Computation,
    labels: Labels,
    resolution: float = flag(1.0, metavar="NUMBER", help="A higher one favours smaller communities."),
) -> None:
    """Print the modularity of some labels.

    Example: kvgraph modularity friends.csv --labels communities.csv
    """
    compute = labels.given_to(partial(kg.modularity, resolution=resolution))
    task.measure("modularity", compute, merge="sum", also_read=labels.files)


def cluster_metrics(task: Computation, labels: Labels) -> None:
    """Give each cluster's size, edges, density, and least and mean weight.

    Example: kvgraph cluster-metrics matches.csv --labels clusters.csv -o metrics.csv
    """
    compute = labels.given_to(kg.cluster_metrics)
    task.perform(
        compute,
        lambda _, result: {"clusters": len(result)},
        merge=None,
        also_read=labels.files,
        each_vertex=False,
    )


def contract(task: Computation, labels: Labels) -> None:
    """Make the graph of some clusters, with summed weights.

    Example: kvgraph contract friends.csv --labels communities.csv -o overview.csv
    """
    task.derive("clusters", labels.given_to(kg.contract), merge="sum", also_read=labels.files)


def bridges(task: Computation) -> None:
    """Find the edges whose removal would split a component, with the size of the smaller side.

    Example: kvgraph bridges matches.csv --where 'match_probability>=0.9' -o doubtful.csv
    """
    task.derive("bridges", kg.bridges, merge="max", by="smaller_side")


def spanning_forest(
    task: Computation, maximum: bool = flag(False, "--maximum", help="Keep the heaviest edges instead.")
) -> None:
    """Keep only the lightest edges that leave each component connected.

    Example: kvgraph spanning-forest roads.gr -o forest.csv
    """
    task.derive("forest", partial(kg.spanning_forest, maximum=maximum), merge="max" if maximum else "min")


def largest_component(task: Computation) -> None:
    """Keep only the connected component with the most vertices.

    Example: kvgraph largest-component links.csv -o giant.kvg
    """
    task.derive("component", kg.largest_component, merge=None)
