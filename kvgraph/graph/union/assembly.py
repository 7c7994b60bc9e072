"""Makes the graph that loading the inputs of several graphs in turn would give."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kvgraph.arrays.arrow import ARROW_MEMORY, packed, to_numpy
from kvgraph.arrays.cutting import BLOCK_BYTES
from kvgraph.arrays.items import ItemType, converted
from kvgraph.errors import InputError
from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.attributes import place_columns
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.edge_types import NULLABLE_BOOLEAN, blank, with_clocks
from kvgraph.graph.edges import TARGET, EdgeBlock
from kvgraph.graph.gather import gather_targets
from kvgraph.graph.id_parts import ID_PARTS, KINDS
from kvgraph.graph.partitioning import edge_bytes
from kvgraph.graph.union.agreement import NamedGraph, UnionTypes, agreed_types
from kvgraph.graph.union.ids import MergedIds, merge_ids
from kvgraph.graph.weights import weight_type, with_weight_type
from kvgraph.options import Options
from kvgraph.progress import progress
from kvgraph.runtime.context import ExecutionContext

#: The most graphs that are merged in one pass. A thread holds a block of the ids of each.
_MOST_AT_ONCE = 8
#: A task is a graph's number, shifted by this much, and one of its partitions.
_PARTITION_BITS = 32


def union_context(inputs: Sequence[NamedGraph], options: Options) -> ExecutionContext:
    """Return a context for work on all of these graphs."""
    pinned = sum(each.graph.pinned_bytes for each in inputs) if options.store == "memory" else 0
    ctx = ExecutionContext(options, pinned)
    ctx.expect_blocks(max(each.graph.block_bytes for each in inputs))
    return ctx


def unite(ctx: ExecutionContext, inputs: Sequence[NamedGraph]) -> Contents:
    """Return this worker's shard of the union. A vertex has the first graph's edges first."""
    types = agreed_types(ctx, inputs)
    graphs = [each.graph for each in inputs]
    with_vertices = [graph for graph in graphs if graph.partitioning.num_vertices]
    if len(graphs) == 1 or not with_vertices:
        return graphs[0]
    with progress(ctx.options, "Merging", total=2) as update:
        update(0, "merging ids and edges")
        union = _merged(ctx, with_vertices, types)
        update(1, "making routing tables")
        union.edges.routing(ctx)
    union = replace(union, details=with_clocks(_details(with_vertices), types.clocks))
    return with_weight_type(union, [weight_type(graph).name for graph in graphs if graph.num_edges])


def _merged(ctx: ExecutionContext, graphs: list[Contents], types: UnionTypes) -> Contents:
    """Return the ids, edges and attributes of all the graphs, without details."""
    if len(graphs) > _MOST_AT_ONCE:
        step = max(-(-len(graphs) // _MOST_AT_ONCE), _MOST_AT_ONCE)
        groups = [graphs[start : start + step] for start in range(0, len(graphs), step)]
        graphs = [_merged(ctx, group, types) for group in groups]
    merged = merge_ids(ctx, graphs, types.ids)
    attributes = _vertex_columns(ctx, graphs, merged, types.vertex_attributes)
    edges = _edges(ctx, graphs, merged, types.edge_attributes)
    return Contents(
        merged.ids, attributes, edges, sum(graph.num_edges for graph in graphs), graphs[0].directed
    )


def _tasks(graphs: list[Contents]) -> list[int]:
    """Return a number for each of this worker's partitions of each graph, in the order of the input."""
    return [n << _PARTITION_BITS | p for n, graph in enumerate(graphs) for p in sorted(graph.ids.blocks)]


def _edges(
    ctx: ExecutionContext, graphs: list[Contents], merged: MergedIds, attributes: dict[str, np.dtype[Any]]
) -> Adjacency:
    """Return all the edges between their vertices' new indexes."""
    new_targets = [
        gather_targets(ctx, graph, indexes, sparse=True)
        for graph, indexes in zip(graphs, merged.indexes, strict=True)
    ]
    # Text that is padded to a new width can be far larger than its block was.
    step = max(BLOCK_BYTES // edge_bytes(attributes.values()), 1)

    def edges_of(task: int) -> Iterator[EdgeBlock]:
        number, partition = divmod(task, 1 << _PARTITION_BITS)
        indexes = merged.indexes[number].get(partition)
        blocks = graphs[number].edges.partitions[partition].batches(attributes)
        for (local, columns), targets in zip(blocks, new_targets[number](partition), strict=True):
            for start in range(0, len(local), step):
                rows = slice(start, start + step)
                stored = {name: _widened(name, x[rows], attributes[name]) for name, x in columns.items()}
                yield indexes.take(local[rows]), {TARGET: targets[rows], **stored}

    partitioning = merged.partitioning.for_edges_with(attributes.values())
    return Adjacency.sorted(ctx, partitioning, attributes, _tasks(graphs), edges_of)


def _widened(name: str, column: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    """Return an attribute of some edges in the union's type."""
    if column.dtype == dtype.base:
        return column
    if column.dtype == np.float64:  # only a column of nulls turns from that into another type
        return blank(len(column), dtype, np.nan)
    if dtype == NULLABLE_BOOLEAN:
        return packed({"is_true": column, "is_false": ~column})
    if dtype.kind == "S":
        return column.astype(dtype)
    try:
        return converted(column, dtype, exact=True)
    except InputError as error:
        raise InputError(
            f"the edge attribute {name!r} is {column.dtype} in one graph and {dtype} in another, and "
            f"{error}. Convert one of them with kg.map_edges."
        ) from error


def _vertex_columns(
    ctx: ExecutionContext, graphs: list[Contents], merged: MergedIds, kinds: dict[str, Any]
) -> dict[str, VertexColumn]:
    """Return the vertex attributes at their new indexes. A null gives way to another graph's value."""

    def columns_of(task: int) -> Iterator[tuple[str, np.ndarray, Any]]:
        number, partition = divmod(task, 1 << _PARTITION_BITS)
        indexes = merged.indexes[number].get(partition)
        for name, column in graphs[number].attributes.items():
            kind = kinds[name]
            for rows, chunk in column.placed_chunks(partition):
                is_given = _is_given(column, chunk)
                if not is_given.any():
                    continue
                if not isinstance(kind, ItemType):
                    chunk = column.as_arrow(chunk).cast(kind, memory_pool=ARROW_MEMORY)
                elif kind != column.kind:
                    chunk = chunk.astype(kind.dtype)
                yield name, np.where(is_given, indexes[rows], -1), chunk

    def clash(name: str, partition: int, local: int) -> None:
        raise InputError(
            f"the vertex {merged.ids.item(partition, local)!r} has different values of {name!r} in two "
            f"graphs. Drop that attribute from one of them, with kg.map_vertices(graph, {{{name!r}: None}})."
        )

    return place_columns(ctx, merged.partitioning, kinds, _tasks(graphs), columns_of, clash) if kinds else {}


def _is_given(column: VertexColumn, chunk: Any) -> np.ndarray:
    """Return which items of a column's block are not null, or among objects not None."""
    if column.holds_objects:
        return np.array([item is not None for item in chunk], bool)
    return np.ones(len(chunk), bool) if column.is_plain else to_numpy(chunk.is_valid())


def _details(graphs: list[Contents]) -> dict[str, Any]:
    """Return what is true of how all the graphs were read."""
    first = graphs[0].details
    details = {key: x for key, x in first.items() if all(graph.details.get(key) == x for graph in graphs)}
    details.pop("parts", None)  # it counts the files of one graph
    details |= {key: first[key] for key in (ID_PARTS, KINDS) if key in first}
    if dropped := sum(graph.details.get("dropped_rows", 0) for graph in graphs):
        details["dropped_rows"] = dropped
    if unused := dict.fromkeys(name for graph in graphs for name in graph.details.get("unused_numbers", ())):
        details["unused_numbers"] = list(unused)
    return details
