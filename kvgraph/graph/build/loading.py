"""The one loader: from a stream of batches to ids, edge partitions and routing tables, under the budget."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from kvgraph.arrays.arrow import deserialize
from kvgraph.arrays.cutting import BLOCK_BYTES
from kvgraph.compiler.kernels import kernel
from kvgraph.errors import InputError
from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.attributes import place_rows
from kvgraph.graph.build.bitmap import BitmapEncoder
from kvgraph.graph.build.dictionary import CodedInput, unified
from kvgraph.graph.build.ranking import Ranking
from kvgraph.graph.build.source import EdgeBatch, Source, VertexBatch
from kvgraph.graph.build.survey import Survey
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.edge_types import with_clocks
from kvgraph.graph.edges import TARGET, EdgeColumns
from kvgraph.graph.id_parts import part_columns
from kvgraph.graph.partitioning import edge_bytes
from kvgraph.graph.weights import WEIGHT_TYPE, check_exact, with_weight_type
from kvgraph.progress import progress
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.shuffle import ShuffleWriter, shuffle
from kvgraph.storage.workspace import Use

#: At one time an edge is on disk twice: as two codes, and as a shuffled target with its local source.
_LOADING_BYTES = 8 + 6
#: Its weight is there twice too.
_WEIGHT_BYTES = 8 + 8


def load(ctx: ExecutionContext, source: Source) -> Contents:
    """Return this worker's shard of the graph that a source describes."""
    encoder, weight_types = _read(ctx, source)
    with progress(ctx.options, "Building", total=4) as update:
        update(0, "ranking ids")
        coded, ranking = encoder.rank()
        num_edges = sum(ctx.comm.all_gather(coded.num_edges))
        seen = list(filter(None, ctx.comm.all_gather(coded.edge_attributes)))
        surveys = {name: Survey.merged(each[name] for each in seen) for name in (seen[0] if seen else ())}
        _refuse_shared_ids(ctx, coded, ranking, source.if_shared)
        update(1, "placing attributes")
        vertex_columns = _part_columns(ctx, coded, ranking) | _vertex_columns(ctx, coded, ranking)
        update(2, "sorting edges")
        edges = _edges(ctx, coded, ranking, surveys, source.directed)
        ranking.forget_codes()
        update(3, "making routing tables")
        edges.routing(ctx)
    details = with_clocks(source.details, {name: survey.clock for name, survey in surveys.items()})
    graph = Contents(ranking.ids, vertex_columns, edges, num_edges, bool(source.directed), details)
    weight_types.update(*ctx.comm.all_gather(weight_types))
    # A file that kvgraph wrote states the weights' type itself.
    return graph if WEIGHT_TYPE in source.details else with_weight_type(graph, weight_types)


def both_ways(sources: np.ndarray, columns: EdgeColumns) -> tuple[np.ndarray, EdgeColumns]:
    """Follow each edge with its reverse, unless it is a loop."""
    ends = np.empty((3, 2 * len(sources)), np.int32)
    count = _both_ways(sources, columns[TARGET], ends)
    froms, tos, origins = ends[:, :count]
    return froms, {name: tos if name == TARGET else column[origins] for name, column in columns.items()}


def _read(ctx: ExecutionContext, source: Source) -> tuple[BitmapEncoder, set[str]]:
    """Return an encoder that has the input, with float64 weights, and the types that the weights came in."""
    encoder = BitmapEncoder(ctx)
    weight_types = set()

    def batches() -> Iterator[EdgeBatch | VertexBatch]:
        count = 0
        for batch in source.batches:
            if isinstance(batch, EdgeBatch) and "weight" in batch.attributes:
                weights = batch.attributes["weight"]
                if len(weights):
                    weight_types.add(weights.dtype.name)
                check_exact(weights)
                widened = {"weight": weights.astype(np.float64, copy=False)}
                batch = replace(batch, attributes=batch.attributes | widened)
            yield batch
            if not count and isinstance(batch, EdgeBatch) and source.least_edges:
                width = _LOADING_BYTES
                if "weight" in batch.attributes:
                    width += _WEIGHT_BYTES
                what = f"loading {source.least_edges:,} edges or more"
                ctx.require_scratch(source.least_edges * width // ctx.comm.size, what)
            if isinstance(batch, EdgeBatch):
                count += len(batch.sources)
            update(count, f"{count:,} edges")

    with progress(ctx.options, "Reading") as update, ctx.budget.reserve(Use.PARSE) as parsing:
        parsing.hold(2 * parsing.size * ctx.options.workers)  # each thread reads a batch and encodes another
        encoder.add_all(batches())
    return encoder, weight_types


def _refuse_shared_ids(ctx: ExecutionContext, coded: CodedInput, ranking: Ranking, doubt: str | None) -> None:
    """Raise `doubt` if the ids are integers, and one of them is both a source and a target."""
    doubt = next(filter(None, ctx.comm.all_gather(doubt)), None)
    if doubt is None or not ranking.ids.is_plain:
        return

    def send(task: int, out: ShuffleWriter) -> None:
        batch = coded.edges[task]
        for end, codes in enumerate(batch.block.get()[:2]):
            out.send(ranking.translate(batch, codes), np.full(len(codes), end, np.int32))

    def is_shared(partition: int) -> bool:
        is_end = np.zeros((2, ranking.partitioning.size(partition)), bool)
        for piece in ends.scan(partition):
            is_end[piece.messages, piece.id_array()] = True
        return bool(is_end.all(axis=0).any())

    ends = shuffle(ctx, ranking.partitioning, np.int32, send, range(len(coded.edges)))
    if any(ctx.comm.all_gather(any(ends.each(is_shared).values()))):
        raise InputError(doubt)


def _part_columns(ctx: ExecutionContext, coded: CodedInput, ranking: Ranking) -> dict[str, VertexColumn]:
    seen = list(filter(None, ctx.comm.all_gather(coded.id_parts)))
    types = {name: set().union(*(each[name] for each in seen)) for name in (seen[0] if seen else ())}
    return part_columns(ctx, ranking.ids, types)


def _vertex_columns(ctx: ExecutionContext, coded: CodedInput, ranking: Ranking) -> dict[str, VertexColumn]:
    schema = unified(ctx.comm.all_gather(coded.vertex_schema))
    if schema is None:
        return {}
    batches = dict(enumerate(coded.vertices))
    coded.vertices = []

    def rows_of(task: int) -> Iterator[tuple[np.ndarray, Any]]:
        batch = batches.pop(task)
        yield ranking.of(batch), deserialize(batch.block.get()[1])

    return place_rows(ctx, ranking.partitioning, ranking.ids, schema, list(batches), rows_of)


def _edges(
    ctx: ExecutionContext, coded: CodedInput, ranking: Ranking, surveys: dict[str, Survey], directed: bool
) -> Adjacency:
    attributes = {name: survey.dtype() for name, survey in surveys.items()}
    # Padded text can be far larger than its batch was.
    step = max(BLOCK_BYTES // edge_bytes(attributes.values()), 1)
    # Whichever workers read the parts, part and then batch is the input's order.
    batches = {batch.part << 32 | n: batch for n, batch in enumerate(coded.edges)}
    coded.edges = []

    def edges_of(task: int) -> Iterator[tuple[np.ndarray, EdgeColumns]]:
        batch = batches.pop(task)
        source_codes, target_codes, *columns = batch.block.get()
        sources, targets = (ranking.translate(batch, codes) for codes in (source_codes, target_codes))
        seen = {
            name: deserialize(column).column(0).chunk(0) if name in batch.serialized else column
            for name, column in zip(surveys, columns, strict=True)
        }
        for start in range(0, len(sources), step):
            rows = slice(start, start + step)
            stored = {name: surveys[name].stored(x[rows], attributes[name]) for name, x in seen.items()}
            edges = sources[rows], {TARGET: targets[rows], **stored}
            yield edges if directed else both_ways(*edges)

    partitioning = ranking.partitioning.for_edges_with(attributes.values())
    return Adjacency.sorted(ctx, partitioning, attributes, list(batches), edges_of)


@kernel
def _both_ways(sources: np.ndarray, targets: np.ndarray, ends: np.ndarray) -> int:
    count = 0
    for edge in range(len(sources)):
        source = sources[edge]
        target = targets[edge]
        ends[0, count] = source
        ends[1, count] = target
        ends[2, count] = edge
        ends[0, count + 1] = target
        ends[1, count + 1] = source
        ends[2, count + 1] = edge
        count += 1 + (source != target)  # the next edge overwrites a loop's reverse
    return count
