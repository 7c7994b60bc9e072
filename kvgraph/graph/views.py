"""Ways to look at a graph's edges: as a stream with ids, and as a summary."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import to_arrow
from kvgraph.arrays.cutting import cuts, edge_spans, row_bytes, take
from kvgraph.graph.columns import VertexColumn, spans
from kvgraph.graph.contents import Contents
from kvgraph.graph.edges import TARGET, EdgeColumns
from kvgraph.graph.gather import Lookup
from kvgraph.runtime.context import ExecutionContext


def edge_batches(
    graph: Contents,
    new_context: Callable[[], ExecutionContext],
    both_ways: bool,
    indexes: bool,
    vertex_attributes: bool = False,
) -> Any:
    """An Arrow reader of source, target, edge attributes and, if asked for, both ends' attributes."""
    columns = ({} if indexes else {"id": graph.ids}) | (graph.attributes if vertex_attributes else {})
    id_type = pa.int32() if indexes else graph.ids.arrow_type
    fields = [("source", id_type), (TARGET, id_type)]
    fields += [(name, to_arrow(np.empty(0, dtype)).type) for name, dtype in graph.edges.attributes.items()]
    extras = [name for name in columns if name != "id"]
    fields += [(f"{end}_{name}", columns[name].arrow_type) for end in ("source", TARGET) for name in extras]
    schema = pa.schema(fields)

    def batches() -> Iterator[Any]:
        with new_context() as ctx:
            for sources, edges, *ends in _with_ends(ctx, graph, columns, both_ways):
                arrays = (
                    [to_arrow(sources), to_arrow(edges[TARGET])] if indexes else [end["id"] for end in ends]
                )
                arrays += [to_arrow(edges[name]) for name in graph.edges.attributes]
                arrays += [end[name] for end in ends for name in extras]
                with ctx.budget.paused():
                    yield pa.record_batch(arrays, schema=schema)

    return pa.RecordBatchReader.from_batches(schema, batches())


def _with_ends(
    ctx: ExecutionContext, graph: Contents, columns: dict[str, VertexColumn], both_ways: bool
) -> Iterator[tuple[np.ndarray, EdgeColumns, dict[str, Any], dict[str, Any]]]:
    """Batches of edges: their sources' indexes, their columns, and `columns` at each of their ends."""
    partitioning, firsts = graph.partitioning, graph.edges.first_blocks()

    def blocks(
        partition: int, names: list[str] | None = None
    ) -> Iterator[tuple[int, np.ndarray, EdgeColumns]]:
        batches = graph.edges.partitions[partition].batches(names)
        for number, (sources, edges) in enumerate(batches, firsts[partition]):
            if not (graph.directed or both_ways):
                once = sources + partitioning.start(partition) <= edges[TARGET]
                sources, edges = sources[once], {name: column[once] for name, column in edges.items()}
            if len(sources):
                yield number, sources, edges

    def requests(partition: int) -> Iterator[tuple[int, np.ndarray]]:
        return ((number, edges[TARGET]) for number, _, edges in blocks(partition, [TARGET]))

    @lru_cache(1)
    def vertex_arrays(partition: int, start: int, stop: int) -> tuple[dict[str, Any], np.ndarray]:
        arrays = {name: column.arrow(partition, slice(start, stop)) for name, column in columns.items()}
        return arrays, sum(map(row_bytes, arrays.values()), np.zeros(stop - start, np.int64))

    # Objects have the Arrow type of their whole column, which a few of them would not tell.
    objects = any(column.is_plain and column.kind.packed for column in columns.values())
    lookup = Lookup(ctx, partitioning, columns, list(firsts), requests, arrow=objects) if columns else None
    for partition in firsts:
        near_spans = spans(columns.values(), partition, partitioning.size(partition))
        for number, sources, edges in blocks(partition):
            far = lookup.take(number) if lookup else {}
            for span, vertices in edge_spans(sources, near_spans, spans(far.values(), number, len(sources))):
                near, sizes = vertex_arrays(partition, vertices.start, vertices.stop)
                local = sources[span] - vertices.start
                for cut in cuts(sizes[local]):  # each edge repeats its source's items, however long they are
                    rows = slice(span.start + cut.start, span.start + cut.stop)
                    yield (
                        sources[rows] + partitioning.start(partition),
                        {name: column[rows] for name, column in edges.items()},
                        {name: take(array, local[cut]) for name, array in near.items()},
                        {name: column.arrow(number, rows) for name, column in far.items()},
                    )


def describe(graph: Contents, ctx: ExecutionContext) -> dict[str, Any]:
    """The counts that `kvgraph info` shows."""
    partitioning, routes = graph.partitioning, graph.edges.routing(ctx)

    def survey(partition: int) -> tuple[Any, ...]:
        edges = graph.edges.partitions[partition]
        start, outgoing = partitioning.start(partition), np.diff(edges.offsets)
        loops = sum(
            int((sources + start == found[TARGET]).sum()) for sources, found in edges.batches([TARGET])
        )
        incoming = np.zeros_like(outgoing)
        for block in routes[partition].incoming:
            incoming += np.bincount(block.get()[0] & ((1 << partitioning.bits) - 1), minlength=len(incoming))
        return loops, int((outgoing + incoming == 0).sum()), _histogram(outgoing), _histogram(incoming)

    surveys = [
        one for found in ctx.comm.all_gather(ctx.threads.each(sorted(routes), survey)) for one in found
    ]
    spreads = [_spread(sum((one[side] for one in surveys), Counter())) for side in (2, 3)]
    return {
        "directed": graph.directed,
        "vertices": partitioning.num_vertices,
        "edges": graph.num_edges,
        "loops": sum(one[0] for one in surveys),
        "isolated": sum(one[1] for one in surveys),
        "partitions": partitioning.partitions,
        **({"out_degree": spreads[0], "in_degree": spreads[1]} if graph.directed else {"degree": spreads[0]}),
    }


def _histogram(degrees: np.ndarray) -> Counter[int]:
    return Counter(
        dict(zip(*(found.tolist() for found in np.unique(degrees, return_counts=True)), strict=True))
    )


def _spread(histogram: Counter[int]) -> dict[str, float]:
    if not histogram:
        return {}
    degrees, counts = np.array(sorted(histogram.items())).T
    below = np.cumsum(counts)
    shares = {"min": 0.0, "median": 0.5, "p99": 0.99, "max": 1.0}
    spread = {name: int(degrees[np.searchsorted(below, share * below[-1])]) for name, share in shares.items()}
    return {**spread, "mean": float((degrees * counts).sum() / below[-1])}
