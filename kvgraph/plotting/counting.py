"""Counts a result's distinct labels, however many there are."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from kvgraph.arrays.arrow import is_text, to_numpy
from kvgraph.graph.build.loading import load
from kvgraph.graph.build.source import EdgeBatch, Source
from kvgraph.graph.graph import Graph
from kvgraph.graph.result import Result
from kvgraph.options import Options
from kvgraph.runtime.context import ExecutionContext


def label_graph(result: Result, column: str, options: Options) -> Graph:
    """Return a graph of a column's labels, with a loop for each row. A label's out-degree is its count.

    So the loader does the counting, within the budget and on this machine. Nulls are left out.
    """
    loops = Source(EdgeBatch(labels, labels) for labels in _labels(result, column))
    with ExecutionContext(replace(options, cluster=None, checkpoint=None, keep=())) as ctx:
        return Graph(load(ctx, loops), ctx.options)


def _labels(result: Result, column: str) -> Iterator[Any]:
    """Yield a column's labels as arrays of ids, without the nulls."""
    for rows in result.batches():
        labels = rows[column]
        if labels.null_count:
            labels = labels.drop_null()
        if len(labels):
            yield labels if is_text(labels.type) else to_numpy(labels)
