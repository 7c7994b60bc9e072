"""The one loader: from a stream of batches to ids, edge partitions and routing tables, under the budget."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from kvgraph.arrays.arrow import deserialize
from kvgraph.compiler.kernels import kernel
from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.attributes import place_rows
from kvgraph.graph.build.dictionary import CodedInput, Encoder, unified
from kvgraph.graph.build.ranking import Ranking, rank_ids
from kvgraph.graph.build.source import EdgeBatch, Source, VertexBatch
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.edges import TARGET, EdgeColumns
from kvgraph.progress import progress
from kvgraph.runtime.context import ExecutionContext


def load(
    ctx: ExecutionContext, source: Source
) -> tuple[VertexColumn, dict[str, VertexColumn], Adjacency, int, set[str]]:
    """Return the ids, the vertex attributes, the out-edges, their number, and the weights' own types."""
    weight_types: set[str] = set()
    with progress(ctx.options, "Reading") as update:
        coded = _read(ctx, _widened(source.batches, weight_types), update)
    num_edges = sum(ctx.comm.all_gather(coded.num_edges))
    with progress(ctx.options, "Building", total=4) as update:
        update(0, "ranking ids")
        ranking = rank_ids(ctx, coded, num_edges)
        update(1, "placing attributes")
        vertex_columns = _vertex_columns(ctx, coded, ranking)
        update(2, "sorting edges")
        edges = _edges(ctx, coded, ranking, source.directed)
        ranking.indexes.clear()
        update(3, "making routing tables")
        edges.routing(ctx)
    return (
        ranking.ids,
        vertex_columns,
        edges,
        num_edges,
        weight_types.union(*ctx.comm.all_gather(weight_types)),
    )


def both_ways(sources: np.ndarray, columns: EdgeColumns) -> tuple[np.ndarray, EdgeColumns]:
    """Follow each edge with its reverse, unless it is a loop."""
    ends = np.empty((3, 2 * len(sources)), np.int32)
    froms, tos, origins = ends[:, : _both_ways(sources, columns[TARGET], ends)]
    return froms, {name: tos if name == TARGET else column[origins] for name, column in columns.items()}


def _widened(
    batches: Iterable[EdgeBatch | VertexBatch], types: set[str]
) -> Iterator[EdgeBatch | VertexBatch]:
    """Yield the batches with float64 weights, and add the types that these had to `types`."""
    for batch in batches:
        if isinstance(batch, EdgeBatch) and (weights := batch.attributes.get("weight")) is not None:
            if len(weights):
                types.add(weights.dtype.name)
            batch = replace(
                batch, attributes=batch.attributes | {"weight": weights.astype(np.float64, copy=False)}
            )
        yield batch


def _read(
    ctx: ExecutionContext, batches: Iterator[EdgeBatch | VertexBatch], update: Callable[..., None]
) -> CodedInput:
    encoder, count = Encoder(ctx), 0
    for batch in batches:
        encoder.add(batch)
        count += len(batch.sources) if isinstance(batch, EdgeBatch) else 0
        update(count, f"{count:,} edges")
    return encoder.finish()


def _vertex_columns(ctx: ExecutionContext, coded: CodedInput, ranking: Ranking) -> dict[str, VertexColumn]:
    schema = unified(ctx.comm.all_gather(coded.vertex_schema))
    if schema is None:
        return {}
    batches, coded.vertices = dict(enumerate(coded.vertices)), []

    def rows_of(task: int) -> Iterator[tuple[np.ndarray, Any]]:
        batch = batches.pop(task)
        yield ranking.of(batch), deserialize(batch.block.get()[1])

    return place_rows(ctx, ranking.partitioning, ranking.ids, schema, list(batches), rows_of)


def _edges(ctx: ExecutionContext, coded: CodedInput, ranking: Ranking, directed: bool) -> Adjacency:
    attributes = next(filter(None, ctx.comm.all_gather(coded.edge_attributes)), {})
    # Whichever workers read the parts, part and then batch is the input's order.
    batches, coded.edges = {batch.part << 32 | n: batch for n, batch in enumerate(coded.edges)}, []

    def edges_of(task: int) -> Iterator[tuple[np.ndarray, EdgeColumns]]:
        batch = batches.pop(task)
        (indexes,) = ranking.indexes[batch.chunk].get()
        source_codes, target_codes, *columns = batch.block.get()
        sources, targets = np.empty_like(source_codes), np.empty_like(target_codes)
        _translate(indexes, source_codes, sources)
        _translate(indexes, target_codes, targets)
        edges = sources, dict(zip((TARGET, *(coded.edge_attributes or ())), (targets, *columns), strict=True))
        yield edges if directed else both_ways(*edges)

    return Adjacency.sorted(ctx, ranking.partitioning, attributes, list(batches), edges_of)


@kernel
def _translate(indexes: np.ndarray, codes: np.ndarray, out: np.ndarray) -> None:
    for position in range(len(codes)):
        out[position] = indexes[np.uint32(codes[position])]


@kernel
def _both_ways(sources: np.ndarray, targets: np.ndarray, ends: np.ndarray) -> int:
    count = 0
    for edge in range(len(sources)):
        ends[0, count], ends[1, count], ends[2, count] = sources[edge], targets[edge], edge
        ends[0, count + 1], ends[1, count + 1], ends[2, count + 1] = targets[edge], sources[edge], edge
        count += 1 + (sources[edge] != targets[edge])
    return count
