"""Ways to look at a graph's edges: as a stream with ids, and as a summary."""

from __future__ import annotations

import itertools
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
from kvgraph.graph.edge_types import CLOCKS, stored_to_arrow
from kvgraph.graph.edges import TARGET, EdgeBlock, EdgeColumns, masked
from kvgraph.graph.sparse_gather import SparseGather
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
    clocks = graph.details.get(CLOCKS, {})
    fields += [
        (name, stored_to_arrow(np.empty(0, dtype), clocks.get(name)).type)
        for name, dtype in graph.edges.attributes.items()
    ]
    extras = [name for name in columns if name != "id"]
    fields += [(f"{end}_{name}", columns[name].arrow_type) for end in ("source", TARGET) for name in extras]
    schema = pa.schema(fields)

    def batches() -> Iterator[Any]:
        with new_context() as ctx:
            for sources, edges, *ends in _with_ends(ctx, graph, columns, both_ways):
                arrays = (
                    [to_arrow(sources), to_arrow(edges[TARGET])] if indexes else [end["id"] for end in ends]
                )
                arrays += [stored_to_arrow(edges[name], clocks.get(name)) for name in graph.edges.attributes]
                arrays += [end[name] for end in ends for name in extras]
                with ctx.budget.paused():
                    yield pa.record_batch(arrays, schema=schema)

    return pa.RecordBatchReader.from_batches(schema, batches())


def _with_ends(
    ctx: ExecutionContext, graph: Contents, columns: dict[str, VertexColumn], both_ways: bool
) -> Iterator[tuple[np.ndarray, EdgeColumns, dict[str, Any], dict[str, Any]]]:
    """Batches of edges: their sources' indexes, their columns, and `columns` at each of their ends."""
    partitioning, mine = graph.partitioning, sorted(graph.edges.partitions)

    def blocks(partition: int, names: list[str] | None = None) -> Iterator[EdgeBlock]:
        for sources, edges in graph.edges.partitions[partition].batches(names):
            if not (graph.directed or both_ways):
                sources, edges = masked(
                    sources, edges, sources + partitioning.start(partition) <= edges[TARGET]
                )
            if len(sources):
                yield sources, edges

    def requests(partition: int) -> Iterator[np.ndarray]:
        return (edges[TARGET] for _, edges in blocks(partition, [TARGET]))

    @lru_cache(1)
    def vertex_arrays(partition: int, start: int, stop: int) -> tuple[dict[str, Any], np.ndarray]:
        arrays = {name: column.arrow(partition, slice(start, stop)) for name, column in columns.items()}
        return arrays, sum(map(row_bytes, arrays.values()), np.zeros(stop - start, np.int64))

    # Objects have the Arrow type of their whole column, which a few of them would not tell.
    objects = any(column.holds_objects for column in columns.values())
    found = SparseGather(ctx, partitioning, columns, mine, requests, arrow=objects) if columns else None
    for partition in mine:
        near_spans = spans(columns.values(), partition, partitioning.size(partition))
        answers = found.columns(partition) if found else itertools.repeat({})
        for far, (sources, edges) in zip(answers, blocks(partition), strict=False):
            for span, vertices in edge_spans(sources, near_spans, spans(far.values(), 0, len(sources))):
                near, sizes = vertex_arrays(partition, vertices.start, vertices.stop)
                local = sources[span] - vertices.start
                for cut in cuts(sizes[local]):  # each edge repeats its source's items, however long they are
                    rows = slice(span.start + cut.start, span.start + cut.stop)
                    yield (
                        sources[rows] + partitioning.start(partition),
                        {name: column[rows] for name, column in edges.items()},
                        {name: take(array, local[cut]) for name, array in near.items()},
                        {name: column.arrow(0, rows) for name, column in far.items()},
                    )


def describe(graph: Contents, ctx: ExecutionContext) -> dict[str, Any]:
    """The counts that `kvgraph info` shows."""
    partitioning, routes = graph.partitioning, graph.edges.routing(ctx)

    def survey(partition: int) -> tuple[Any, ...]:
        edges = graph.edges.partitions[partition]
        loops, outgoing = edges.loops(partitioning.start(partition)), np.diff(edges.offsets)
        incoming = routes[partition].in_degrees(len(outgoing))
        return loops, int((outgoing + incoming == 0).sum()), _histogram(outgoing), _histogram(incoming)

    surveys = ctx.comm.concatenate(ctx.threads.each(sorted(routes), survey))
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


def has_parallel_edges(graph: Contents, ctx: ExecutionContext) -> bool:
    """Whether any two edges have the same source and target."""

    def repeats(pairs: list[np.ndarray]) -> bool:
        ascending = np.concatenate(pairs)
        ascending.sort()
        return bool((ascending[1:] == ascending[:-1]).any())

    def search(partition: int) -> bool:
        held = [np.empty(0, np.int64)]  # the pairs of the last source, whose edges may go on
        for sources, edges in graph.edges.partitions[partition].batches([TARGET]):
            pairs = sources.astype(np.int64) << 32 | edges[TARGET]
            if last := np.searchsorted(sources, sources[-1]):
                if repeats([*held, pairs[:last]]):
                    return True
                held = []
            held.append(pairs[last:])
        return repeats(held)

    return any(ctx.comm.concatenate(ctx.threads.each(sorted(graph.edges.partitions), search)))


def _histogram(degrees: np.ndarray) -> Counter[int]:
    found, counts = np.unique(degrees, return_counts=True)
    return Counter(dict(zip(found.tolist(), counts.tolist(), strict=True)))


def _spread(histogram: Counter[int]) -> dict[str, float]:
    if not histogram:
        return {}
    degrees, counts = np.array(sorted(histogram.items())).T
    below = np.cumsum(counts)
    shares = {"min": 0.0, "median": 0.5, "p99": 0.99, "max": 1.0}
    spread = {name: int(degrees[np.searchsorted(below, share * below[-1])]) for name, share in shares.items()}
    return {**spread, "mean": float((degrees * counts).sum() / below[-1])}
