"""Ways to look at a graph's edges: as a stream with ids, and as a summary."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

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


class EdgesWithEnds(NamedTuple):
    """Some edges: their sources' indexes, their own columns, and vertex columns at each end, in Arrow."""

    sources: np.ndarray
    edges: EdgeColumns
    at_sources: dict[str, Any]
    at_targets: dict[str, Any]


def edge_schema(graph: Contents, indexes: bool) -> Any:
    """Return the Arrow schema of source, target and the edge attributes."""
    id_type = pa.int32() if indexes else graph.ids.arrow_type
    clocks = graph.details.get(CLOCKS, {})
    attributes = [
        (name, stored_to_arrow(np.empty(0, dtype), clocks.get(name)).type)
        for name, dtype in graph.edges.attributes.items()
    ]
    return pa.schema([("source", id_type), (TARGET, id_type), *attributes])


def edge_batches(
    graph: Contents,
    new_context: Callable[[], ExecutionContext],
    both_ways: bool,
    indexes: bool,
    vertex_attributes: bool = False,
) -> Any:
    """Return an Arrow reader of source, target, edge attributes and, if asked for, both ends' attributes."""
    columns = {} if indexes else {"id": graph.ids}
    if vertex_attributes:
        columns |= graph.attributes
    clocks = graph.details.get(CLOCKS, {})
    fields = list(edge_schema(graph, indexes))
    extras = [name for name in columns if name != "id"]
    fields += [(f"{end}_{name}", columns[name].arrow_type) for end in ("source", TARGET) for name in extras]
    schema = pa.schema(fields)

    def batches() -> Iterator[Any]:
        with new_context() as ctx:
            for sources, edges, *ends in _with_ends(ctx, graph, columns, both_ways):
                if indexes:
                    arrays = [to_arrow(sources), to_arrow(edges[TARGET])]
                else:
                    arrays = [end["id"] for end in ends]
                arrays += [stored_to_arrow(edges[name], clocks.get(name)) for name in graph.edges.attributes]
                arrays += [end[name] for end in ends for name in extras]
                with ctx.budget.paused():
                    yield pa.record_batch(arrays, schema=schema)

    return pa.RecordBatchReader.from_batches(schema, batches())


def _shown_blocks(
    graph: Contents, partition: int, both_ways: bool, names: list[str] | None = None
) -> Iterator[EdgeBlock]:
    """Yield a partition's edges: an undirected one only from its smaller end, unless `both_ways`."""
    start = graph.partitioning.start(partition)
    for sources, edges in graph.edges.partitions[partition].batches(names):
        if not (graph.directed or both_ways):
            sources, edges = masked(sources, edges, sources + start <= edges[TARGET])
        if len(sources):
            yield sources, edges


def _with_ends(
    ctx: ExecutionContext, graph: Contents, columns: dict[str, VertexColumn], both_ways: bool
) -> Iterator[EdgesWithEnds]:
    """Yield all edges in batches, with `columns` at each of their ends."""
    mine = sorted(graph.edges.partitions)

    def requests(partition: int) -> Iterator[np.ndarray]:
        return (edges[TARGET] for _, edges in _shown_blocks(graph, partition, both_ways, [TARGET]))

    # Objects have the Arrow type of their whole column, which a few of them would not tell.
    objects = any(column.holds_objects for column in columns.values())
    found = SparseGather(ctx, graph.partitioning, columns, mine, requests, arrow=objects) if columns else None
    for partition in mine:
        answers = found.columns(partition) if found else itertools.repeat({})
        blocks = zip(answers, _shown_blocks(graph, partition, both_ways), strict=False)
        yield from with_sources(graph, partition, columns, blocks)


def with_sources(
    graph: Contents,
    partition: int,
    columns: dict[str, VertexColumn],
    blocks: Iterable[tuple[dict[str, VertexColumn], EdgeBlock]],
) -> Iterator[EdgesWithEnds]:
    """Yield a partition's edges in batches. `blocks` pairs the targets' `columns` with each edge block."""
    near_spans = spans(columns.values(), partition, graph.partitioning.size(partition))

    @lru_cache(1)
    def vertex_arrays(start: int, stop: int) -> tuple[dict[str, Any], np.ndarray]:
        """Return the columns for some local vertices, and the bytes of each vertex in all of them."""
        arrays = {name: column.arrow(partition, slice(start, stop)) for name, column in columns.items()}
        return arrays, sum(map(row_bytes, arrays.values()), np.zeros(stop - start, np.int64))

    for far, (sources, edges) in blocks:
        far_spans = spans(far.values(), 0, len(sources))
        for span, vertices in edge_spans(sources, near_spans, far_spans):
            near, sizes = vertex_arrays(vertices.start, vertices.stop)
            local = sources[span] - vertices.start
            for cut in cuts(sizes[local]):  # each edge repeats its source's items, however long they are
                rows = slice(span.start + cut.start, span.start + cut.stop)
                yield EdgesWithEnds(
                    sources[rows] + graph.partitioning.start(partition),
                    {name: column[rows] for name, column in edges.items()},
                    {name: take(array, local[cut]) for name, array in near.items()},
                    {name: column.arrow(0, rows) for name, column in far.items()},
                )


class _DegreeSurvey(NamedTuple):
    """What `describe` counts in one partition."""

    loops: int
    isolated: int
    #: How many vertices have each degree.
    out_degrees: Counter[int]
    in_degrees: Counter[int]


def describe(graph: Contents, ctx: ExecutionContext) -> dict[str, Any]:
    """Return the counts that `kvgraph info` shows."""
    partitioning = graph.partitioning
    routes = graph.edges.routing(ctx)

    def survey(partition: int) -> _DegreeSurvey:
        edges = graph.edges.partitions[partition]
        outgoing = np.diff(edges.offsets)
        incoming = routes[partition].in_degrees(len(outgoing))
        loops = edges.loops(partitioning.start(partition))
        isolated = int((outgoing + incoming == 0).sum())
        return _DegreeSurvey(loops, isolated, _histogram(outgoing), _histogram(incoming))

    surveys = ctx.comm.concatenate(ctx.threads.each(sorted(routes), survey))
    counts: dict[str, Any] = {
        "directed": graph.directed,
        "vertices": partitioning.num_vertices,
        "edges": graph.num_edges,
        "loops": sum(one.loops for one in surveys),
        "isolated": sum(one.isolated for one in surveys),
        "partitions": partitioning.partitions,
    }
    out_spread = _spread(sum((one.out_degrees for one in surveys), Counter()))
    if not graph.directed:
        return counts | {"degree": out_spread}
    in_spread = _spread(sum((one.in_degrees for one in surveys), Counter()))
    return counts | {"out_degree": out_spread, "in_degree": in_spread}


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
