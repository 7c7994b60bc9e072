"""Matches rows to vertices by id. The ids are sorted, so each partition's first one routes the rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import ARROW_MEMORY, deserialize, serialize, to_arrow, to_numpy
from kvgraph.arrays.items import ItemType
from kvgraph.arrays.ragged import Packed
from kvgraph.errors import InputError, KvgraphWarning, warn_caller
from kvgraph.graph.attributes import place_rows
from kvgraph.graph.build.dictionary import as_text, unified
from kvgraph.graph.build.source import VertexBatch
from kvgraph.graph.columns import VertexColumn, table_reader
from kvgraph.graph.contents import Contents
from kvgraph.graph.deriving import by_partition, for_all
from kvgraph.graph.lookup import search_ids
from kvgraph.graph.result import Result
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.shuffle import Shuffled, ShuffleWriter, by_destination


def values_for(ctx: ExecutionContext, graph: Contents, result: Result) -> VertexColumn:
    """Return a result's values for a graph that has all or some of its vertices."""
    ids, values = result.columns["id"], result.columns["value"]
    if all(ctx.comm.all_gather(result.is_of(graph))):
        return values
    if ids.is_plain == graph.has_text_ids:
        raise InputError("that result is of another graph: one has ids that are text, and the other integers")
    # Objects travel as their bytes, since Arrow would change their types.
    sent = VertexColumn(ItemType.parse("uint8[]"), values.blocks) if values.holds_objects else values
    found, moved = matched_columns(ctx, graph, ids, {"found": ids, "value": sent}, warn=False).values()

    def first_missing(partition: int) -> list[Any]:
        nulls = np.concatenate([to_numpy(chunk.is_null()) for chunk in found.chunks(partition)])
        return [graph.id_at(graph.partitioning.start(partition) + int(nulls.argmax()))] if nulls.any() else []

    for missing in filter(None, for_all(ctx, by_partition(ctx, graph.partitioning, first_missing))):
        raise InputError(
            f"that result has no value for the vertex {missing[0]!r}: use kg.join, which gives it a null"
        )
    if not values.holds_objects:
        return moved
    objects = VertexColumn(values.kind, {})
    for partition in moved.blocks:
        chunks = ([each.values.to_numpy().tobytes() for each in chunk] for chunk in moved.chunks(partition))
        objects.write(ctx.allocator, partition, map(Packed.of_bytes, chunks))
    return objects


def matched_columns(
    ctx: ExecutionContext,
    graph: Contents,
    ids: VertexColumn,
    columns: dict[str, VertexColumn],
    warn: bool = True,
) -> dict[str, VertexColumn]:
    """Return the columns of another graph, which has these ids, by this one's vertices."""
    reader = table_reader({"id": ids, **columns})

    def batches() -> Iterator[VertexBatch]:
        yield VertexBatch(np.empty(0, np.int64), {n: pa.nulls(0, c.arrow_type) for n, c in columns.items()})
        for rows in reader:
            yield VertexBatch(to_numpy(rows[0]) if ids.is_plain else rows[0], {n: rows[n] for n in columns})

    return matched(ctx, graph, batches(), warn)


def matched(
    ctx: ExecutionContext, graph: Contents, batches: Iterator[VertexBatch], warn: bool = True
) -> dict[str, VertexColumn]:
    """Return the batches' columns by vertex. Each row is shuffled to the partition that may have its id.

    With `warn`, it warns if there are rows and vertices, and no row matches.
    """
    import pyarrow.compute as pc

    partitioning, schema = graph.partitioning, None
    firsts = for_all(ctx, by_partition(ctx, partitioning, lambda p: graph.id_at(partitioning.start(p))))
    bounds = np.array(firsts, object if graph.has_text_ids else graph.ids.kind.dtype)
    tables = Shuffled(ctx, partitioning, "uint8[]")
    out = ShuffleWriter(ctx, tables, ctx.comm.rank, 1)  # on this thread, to which a reader may be tied
    examples: list[Any] = []  # this worker's first id
    for batch in batches:
        if not examples:
            examples = batch.ids[:1].tolist()
        if batch.attributes:
            schema = unified([schema, pa.table(batch.attributes).schema])
        ids, possible = _comparable(graph, batch.ids)
        homes = np.where(possible, np.searchsorted(bounds, to_numpy(ids), "right") - 1, -1)
        table = pa.table({"id": ids, **batch.attributes})
        for home, rows in by_destination(homes):
            if home >= 0:
                out.add(home, [0], [serialize(pc.take(table, to_arrow(rows), memory_pool=ARROW_MEMORY))])
    if (schema := unified(ctx.comm.all_gather(schema))) is None:
        return {}

    with_matches: set[int] = set()

    def received(partition: int) -> Iterator[tuple[np.ndarray, Any]]:
        for table in (deserialize(data) for piece in tables.scan(partition) for data in piece.messages):
            yield to_numpy(table["id"].combine_chunks(ARROW_MEMORY)), table

    def rows_of(partition: int) -> Iterator[tuple[np.ndarray, Any]]:
        for table, rows, indexes in search_ids(graph, partition, lambda: received(partition)):
            if len(rows):
                with_matches.add(partition)
            yield indexes, pc.take(table, to_arrow(rows), memory_pool=ARROW_MEMORY)
        tables.store.clear(partition)

    columns = place_rows(ctx, partitioning, graph.ids, schema, partitioning.owned_by(ctx.comm.rank), rows_of)
    examples = ctx.comm.concatenate(examples)
    any_match = any(ctx.comm.all_gather(bool(with_matches)))
    if warn and examples and firsts and not any_match:
        warn_caller(
            f"no row matches a vertex, so all that is joined is null: the rows have ids such as "
            f"{examples[0]!r}, and the graph such as {firsts[0]!r}",
            KvgraphWarning,
        )
    return columns


def _comparable(graph: Contents, ids: Any) -> tuple[Any, np.ndarray]:
    """Ids in the graph's own type, and which of them that type can hold."""
    if graph.has_text_ids:
        return as_text(to_arrow(ids) if isinstance(ids, np.ndarray) else ids), np.ones(len(ids), bool)
    if not isinstance(ids, np.ndarray):
        if len(ids):
            raise InputError("the graph's ids are integers, and the ids to join are text: convert them first")
        ids = np.empty(0, np.int64)
    limits = np.iinfo(graph.ids.kind.dtype)
    return to_arrow(ids.astype(limits.dtype)), (ids >= limits.min) & (ids <= limits.max)
