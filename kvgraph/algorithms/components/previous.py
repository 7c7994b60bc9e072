"""An earlier result as edges from each id to its label, and the checks that it can stand for the old edges.

A result and its Parquet file say what made them. A CSV file or a data frame does not, so the rows themselves
are checked too. That tells another algorithm's values, but not another threshold's.
"""

from __future__ import annotations

import math
import re
from functools import partial
from typing import Any

import numpy as np

import kvgraph as kg

_PREVIOUS = "previous= (--previous)"
_RUN_ON_ALL = "Run on all edges, old and new"
#: In place of the index of a vertex's label: its rows disagree.
_SEVERAL = -2


def column_at(threshold: float) -> str:
    """Return the name of a threshold's column in the result of a list of thresholds."""
    return f"value_{threshold!r}".removesuffix(".0")


def with_previous(
    graph: kg.Graph,
    previous: Any,
    thresholds: dict[str, float],
    least: dict[str, float],
    options: kg.RunOptions,
) -> tuple[kg.Graph, list[str]]:
    """Return the graph with the earlier labels as further edges, and the columns that those came from.

    `thresholds` and the `least` weights that meet them go by the names of the new result's columns.
    """
    columns: dict[str, float] = {}

    def choose(names: list[str]) -> dict[str, float]:
        columns.update(_label_columns(thresholds, least, names))
        return columns

    check = partial(_check_maker, list(thresholds.values()))
    linked = kg.with_links(graph, previous, choose, check=check, **options)
    linked.load_stats = graph.load_stats
    return linked, list(columns)


def _check_maker(thresholds: list[float], made_by: dict[str, Any]) -> None:
    """Refuse a result whose clusters are not the components of the old edges at these thresholds."""
    arguments = made_by["arguments"]
    if made_by["algorithm"] != "components" or "thresholds" not in arguments:
        raise kg.InputError(
            f"{_PREVIOUS} must be a result of kvgraph's components, and {made_by['algorithm']!r} made it"
        )
    if arguments["unique_by"] is not None:
        raise kg.InputError(
            f"{_PREVIOUS} was made with unique_by={arguments['unique_by']!r}, which left edges out. "
            f"{_RUN_ON_ALL}"
        )
    if not made_by["converged"]:
        raise kg.InputError(
            f"{_PREVIOUS} is of a run that stopped at its cap on supersteps, so its clusters may be "
            f"incomplete. {_RUN_ON_ALL}"
        )
    earlier = arguments["thresholds"]
    if bool(earlier) != bool(thresholds) or not set(thresholds) <= set(earlier):
        raise kg.InputError(
            f"{_PREVIOUS} was made with {_described(earlier)}, and this run has {_described(thresholds)}. "
            f"An update needs the same thresholds: to change them, {_RUN_ON_ALL.lower()}"
        )


def _described(thresholds: list[float]) -> str:
    if not thresholds:
        return "no threshold"
    return f"the threshold {thresholds[0]}" if len(thresholds) == 1 else f"the thresholds {thresholds}"


def _label_columns(
    thresholds: dict[str, float], least: dict[str, float], names: list[str]
) -> dict[str, float]:
    """Return an earlier result's column for each threshold, with a weight that meets that threshold."""
    earlier = [name for name in names if re.fullmatch(r"value_-?(inf|[0-9][-+.e0-9]*)", name)]
    if len(thresholds) <= 1 and not earlier:
        wanted = {"value": math.inf}
    else:
        wanted = {column_at(number): least[name] for name, number in thresholds.items()}
    if not wanted or not wanted.keys() <= set(names):
        raise kg.InputError(
            f"{_PREVIOUS} must be of a run at the same thresholds, with the columns "
            f"{list(wanted) or ['value']}, and it has {earlier or names}"
        )
    return wanted


def check_clusters(job: kg.Job, columns: list[str]) -> None:
    """Refuse earlier columns that do not label each cluster with its smallest id.

    The job's graph is the one from `with_previous`.
    """
    for link, column in enumerate(columns, 1):
        labels = job.map(np.int32, partial(_labels_of, link), job.graph)
        if fault := _first_fault(job, labels):
            raise kg.InputError(
                f"{_PREVIOUS} must label each cluster with its smallest id, as components does. "
                f"In its column {column!r}, {fault}"
            )


def _labels_of(link: int, edges: kg.EdgePartition) -> np.ndarray:
    """Return the index of each vertex's label, NO_VERTEX if it has no row, or `_SEVERAL`."""
    count = len(edges.offsets) - 1
    least = np.full(count, np.iinfo(np.int32).max, np.int32)
    greatest = np.full(count, kg.NO_VERTEX, np.int32)
    for local, columns in edges.batches(["target", "link"]):
        chosen = columns["link"] == link
        np.minimum.at(least, local[chosen], columns["target"][chosen])
        np.maximum.at(greatest, local[chosen], columns["target"][chosen])
    return np.where(least < greatest, _SEVERAL, greatest)


def _first_fault(job: kg.Job, labels: kg.VertexColumn) -> str | None:
    """Return what keeps the labels from being those of components, if anything does."""
    if found := _first(job, lambda own, label: label == _SEVERAL, labels):
        return f"the id {job.id_at(found[0])!r} has more than one label"
    theirs = job.gather(labels, labels)
    if found := _first(job, lambda own, label, its: (label >= 0) & (its != label), labels, theirs):
        vertex, label = job.ids_of(np.array(found))
        return f"the id {vertex!r} has the label {label!r}, but no row gives {label!r} that label"
    if found := _first(job, lambda own, label: label > own, labels):
        vertex, label = job.ids_of(np.array(found))
        if not _sorted_otherwise(str(label), str(vertex)):
            return f"the id {vertex!r} has the larger label {label!r}"
    return None


def _first(job: kg.Job, is_faulty: Any, *columns: kg.VertexColumn) -> tuple[int, int] | None:
    """Return the first index at which `is_faulty(indexes, *items)` holds, with the first column's item."""

    def first(own: np.ndarray, *items: np.ndarray) -> tuple[int, int] | None:
        places = np.flatnonzero(is_faulty(own, *items))
        return (int(own[places[0]]), int(items[0][places[0]])) if len(places) else None

    return next(filter(None, job.collect(first, job.indexes, *columns)), None)


def _sorted_otherwise(label: str, vertex: str) -> bool:
    """Whether a label is the smaller as text or as an integer. New ids may have changed the type of all."""
    if not all(re.fullmatch(r"-?[0-9]{1,20}", text) for text in (label, vertex)):
        return False
    return label < vertex or int(label) < int(vertex)
