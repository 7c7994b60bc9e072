"""Makes an ordinary graph of a changed one: ids ascending, indexes their ranks, no removed vertices."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from kvgraph.arrays.cutting import take
from kvgraph.engine.run import Run
from kvgraph.graph.attributes import move_columns
from kvgraph.graph.build.source import Ids
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.relabel import rank_keys, relabel


def finished_graph(run: Run) -> tuple[Contents, VertexColumn]:
    """Return the graph as the run leaves it, and its vertices' values."""
    graph = run.graph
    if not run.num_removed and graph.partitioning.num_vertices == run.input.partitioning.num_vertices:
        return graph, run.state.values

    def remaining(partition: int) -> Iterator[tuple[np.ndarray, Ids]]:
        for rows, ids in graph.ids.placed_chunks(partition):
            kept = np.flatnonzero(~run.state.get_removed(partition)[rows])
            yield rows.start + kept, take(ids, kept)

    ranking, indexes = rank_keys(run.ctx, graph.partitioning, remaining, graph.num_edges)
    changed = relabel(run.ctx, graph, indexes, ranking)
    return changed, move_columns(run.ctx, ranking.partitioning, {"": run.state.values}, indexes)[""]
