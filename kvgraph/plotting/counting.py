"""Counts a result's distinct labels, however many there are."""

from __future__ import annotations

from dataclasses import replace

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
    present = (
        rows[column].drop_null() if rows[column].null_count else rows[column] for rows in result.batches()
    )
    labels = (each if is_text(each.type) else to_numpy(each) for each in present if len(each))
    loops = Source(EdgeBatch(each, each) for each in labels)
    with ExecutionContext(replace(options, cluster=None, checkpoint=None, keep=())) as ctx:
        return Graph(load(ctx, loops), ctx.options)
