"""The one loader: from a stream of batches to ids, edge partitions and routing tables, under the budget."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.arrow import deserialize
from kvgraph.graph.attributes import place_rows
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.dictionary import CodedInput, Encoder, unified
from kvgraph.graph.edges import TARGET, EdgeColumns
from kvgraph.graph.ranking import Ranking, rank_ids
from kvgraph.graph.source import EdgeBatch, Source, VertexBatch
from kvgraph.graph.weights import widened
from kvgraph.jit import kernel
from kvgraph.progress import progress
from kvgraph.stores.job import Job


def load(job: Job, source: Source) -> tuple[VertexColumn, dict[str, VertexColumn], Adjacency, int, set[str]]:
    """Return the ids, the vertex attributes, the out-edges, their number, and the weights' own types."""
    weight_types: set[str] = set()
    with progress(job.options, "Reading") as update:
        coded = _read(job, widened(source.batches, weight_types), update)
    num_edges = sum(job.team.gather(coded.num_edges))
    with progress(job.options, "Building", total=4) as update:
        update(0, "ranking ids")
        ranking = rank_ids(job, coded, num_edges)
        update(1, "placing attributes")
        vertex_columns = _vertex_columns(job, coded, ranking)
        update(2, "sorting edges")
        edges = _edges(job, coded, ranking, source.directed)
        ranking.indexes.clear()
        update(3, "making routing tables")
        edges.routing(job)
    return ranking.ids, vertex_columns, edges, num_edges, weight_types.union(*job.team.gather(weight_types))


def both_ways(sources: np.ndarray, columns: EdgeColumns) -> tuple[np.ndarray, EdgeColumns]:
    """Follow each edge with its reverse, unless it is a loop."""
    ends = np.empty((3, 2 * len(sources)), np.int32)
    froms, tos, origins = ends[:, : _both_ways(sources, columns[TARGET], ends)]
    return froms, {name: tos if name == TARGET else column[origins] for name, column in columns.items()}


def _read(job: Job, batches: Iterator[EdgeBatch | VertexBatch], update: Callable[..., None]) -> CodedInput:
    encoder, count = Encoder(job), 0
    for batch in batches:
        encoder.add(batch)
        count += len(batch.sources) if isinstance(batch, EdgeBatch) else 0
        update(count, f"{count:,} edges")
    return encoder.finish()


def _vertex_columns(job: Job, coded: CodedInput, ranking: Ranking) -> dict[str, VertexColumn]:
    schema = unified(job.team.gather(coded.vertex_schema))
    if schema is None:
        return {}
    batches, coded.vertices = dict(enumerate(coded.vertices)), []

    def rows_of(item: int) -> Iterator[tuple[np.ndarray, Any]]:
        batch = batches.pop(item)
        codes, table = batch.block.get()
        yield ranking.indexes[batch.chunk].get()[0][codes], deserialize(table)

    return place_rows(job, ranking.layout, ranking.ids, schema, list(batches), rows_of)


def _edges(job: Job, coded: CodedInput, ranking: Ranking, directed: bool) -> Adjacency:
    attributes = next(filter(None, job.team.gather(coded.edge_attributes)), {})
    # Whichever workers read the parts, part and then batch is the input's order.
    batches, coded.edges = {batch.part << 32 | n: batch for n, batch in enumerate(coded.edges)}, []

    def edges_of(item: int) -> Iterator[tuple[np.ndarray, EdgeColumns]]:
        batch = batches.pop(item)
        (indexes,) = ranking.indexes[batch.chunk].get()
        source_codes, target_codes, *columns = batch.block.get()
        sources, targets = np.empty_like(source_codes), np.empty_like(target_codes)
        _translate(indexes, source_codes, sources)
        _translate(indexes, target_codes, targets)
        edges = sources, dict(zip((TARGET, *(coded.edge_attributes or ())), (targets, *columns), strict=True))
        yield edges if directed else both_ways(*edges)

    return Adjacency.sorted(job, ranking.layout, attributes, list(batches), edges_of, lambda item: item >> 32)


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
