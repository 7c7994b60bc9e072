"""Makes vertex columns of the rows of a table, or of another graph's columns, matched by id."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import to_arrow, to_numpy
from kvgraph.arrays.cutting import BLOCK_BYTES
from kvgraph.arrays.items import ItemType
from kvgraph.arrays.objects import encode
from kvgraph.arrays.ragged import Packed
from kvgraph.arrays.strings import compute
from kvgraph.errors import InputError, KvgraphWarning, warn_caller
from kvgraph.graph.attributes import place_rows
from kvgraph.graph.build.dictionary import unified
from kvgraph.graph.build.source import VertexBatch
from kvgraph.graph.columns import VertexColumn, table_reader
from kvgraph.graph.contents import Contents
from kvgraph.graph.deriving import by_partition, for_all
from kvgraph.graph.lookup import RowLookup, first_ids, shared_ids
from kvgraph.graph.partitioning import MAX_BITS
from kvgraph.graph.result import Result
from kvgraph.runtime.context import ExecutionContext


def values_for(ctx: ExecutionContext, graph: Contents, result: Result, default: Any = None) -> VertexColumn:
    """Return a result's values by the vertices of a graph, which may be another than its own.

    A vertex that it lacks is an error without a `default`. With one, it has a null, or among objects that.
    """
    ids = result.columns["id"]
    values = result.columns["value"]
    if all(ctx.comm.all_gather(result.is_of(graph))):
        return values
    if ids.is_plain == graph.has_text_ids:
        raise InputError("that result is of another graph: one has ids that are text, and the other integers")
    if _can_merge(ctx, graph, ids, values):
        merged = _merged(ctx, graph, ids, values)
        if default is None:
            refuse_lacking(ctx, graph, merged)
        return merged
    # Objects travel as their bytes, since Arrow would change their types.
    sent = VertexColumn(ItemType.parse("uint8[]"), values.blocks) if values.holds_objects else values
    columns = {"value": sent}
    if default is None and not values.is_plain:  # its own nulls must be told from the vertices that it lacks
        columns["found"] = ids
    moved = matched_columns(ctx, graph, ids, columns, warn=False)
    if default is None:
        refuse_lacking(ctx, graph, moved.get("found", moved["value"]))
    if not values.holds_objects:
        return moved["value"]
    lacking = encode(default)

    def objects_in(chunk: Any) -> Packed:
        return Packed.of_bytes(
            [row.values.to_numpy().tobytes() if row.is_valid else lacking for row in chunk]
        )

    objects = VertexColumn(values.kind, {})
    for partition in moved["value"].blocks:
        objects.write(ctx.allocator, partition, map(objects_in, moved["value"].chunks(partition)))
    return objects


def _can_merge(ctx: ExecutionContext, graph: Contents, ids: VertexColumn, values: VertexColumn) -> bool:
    """Whether one worker has all ids, of one type, and a partition of the values fits in a block."""
    if ctx.comm.size > 1 or ids.arrow_type != graph.ids.arrow_type:
        return False
    if not values.is_plain or values.kind.varying or not graph.partitioning.num_vertices:
        return False
    return bool(values.kind.dtype.itemsize << MAX_BITS <= BLOCK_BYTES)


def _merged(ctx: ExecutionContext, graph: Contents, ids: VertexColumn, values: VertexColumn) -> VertexColumn:
    """Return what `matched_columns` would. Both graphs' ids ascend, so one pass does it without a shuffle."""
    firsts = [ids.item(partition, 0) for partition in sorted(ids.blocks) if ids.bounds(partition)[-1]]
    merged = VertexColumn(values.arrow_type, {})

    def merge(partition: int) -> None:
        start = graph.partitioning.start(partition)
        items = values.kind.zeros(graph.partitioning.size(partition))
        is_found = np.zeros(len(items), bool)
        for theirs, rows, indexes in shared_ids(graph, partition, ids, firsts):
            local = indexes - start
            items[local] = values.get(theirs)[rows]
            is_found[local] = True
        array = to_arrow(items)
        if not is_found.all():
            array = compute("take", array, to_arrow(np.arange(len(items)), is_found))
        merged.put(ctx.allocator, partition, array)

    ctx.threads.each(sorted(graph.ids.blocks), merge)
    return merged


def refuse_lacking(ctx: ExecutionContext, graph: Contents, column: VertexColumn) -> None:
    """Raise an error that names the first vertex whose initial value is a null, if there is one."""

    def first_missing(partition: int) -> list[Any]:
        nulls = np.concatenate([to_numpy(chunk.is_null()) for chunk in column.arrow_chunks(partition)])
        return [graph.id_at(graph.partitioning.start(partition) + int(nulls.argmax()))] if nulls.any() else []

    for missing in filter(None, for_all(ctx, by_partition(ctx, graph.partitioning, first_missing))):
        raise InputError(
            f"initial has no value for the vertex {missing[0]!r}: give kg.run one for such vertices with "
            "default= (--default)"
        )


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
    """Return the batches' columns by vertex, with nulls for a vertex that has no row.

    With `warn`, it warns if there are rows and vertices, and no row matches.
    """
    schema = None
    examples: list[Any] = []  # this worker's first id

    def noted() -> Iterator[VertexBatch]:
        nonlocal schema
        for batch in batches:
            if not examples:
                examples.extend(batch.ids[:1].tolist())
            if batch.attributes:
                schema = unified([schema, pa.table(batch.attributes).schema])
            yield batch

    lookup = RowLookup(ctx, graph, noted())
    schema = unified(ctx.comm.all_gather(schema))
    if schema is None:
        return {}
    with_matches: set[int] = set()

    def rows_of(partition: int) -> Iterator[tuple[np.ndarray, Any]]:
        for indexes, table in lookup.found_in(partition):
            with_matches.add(partition)
            yield indexes, table

    mine = graph.partitioning.owned_by(ctx.comm.rank)
    columns = place_rows(ctx, graph.partitioning, graph.ids, schema, mine, rows_of)
    lookup.close()
    all_examples = ctx.comm.concatenate(examples)
    any_match = any(ctx.comm.all_gather(bool(with_matches)))
    if warn and all_examples and graph.partitioning.num_vertices and not any_match:
        warn_caller(
            f"no row matches a vertex, so none is used: the rows have ids such as "
            f"{all_examples[0]!r}, and the graph such as {first_ids(ctx, graph)[0]!r}",
            KvgraphWarning,
        )
    return columns
