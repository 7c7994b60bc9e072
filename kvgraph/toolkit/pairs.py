"""Pairs of ids from a table or a file, as pairs of indexes in the order of the rows."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from kvgraph.arrays.arrow import to_arrow, to_numpy
from kvgraph.arrays.items import ItemType
from kvgraph.engine.dataflow import Dataflow, Input
from kvgraph.errors import InputError, KvgraphWarning, UnknownIdError, warn_caller
from kvgraph.graph.build.source import EdgeBatch, VertexBatch
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.id_parts import ID_PARTS
from kvgraph.graph.lookup import RowLookup
from kvgraph.io.frames import is_table
from kvgraph.io.parts import find_parts, refuse_saved_graphs
from kvgraph.io.reading import open_source
from kvgraph.io.settings import ReadSettings
from kvgraph.log import counted
from kvgraph.runtime.shuffle import ShuffleWriter, by_destination, shuffle

_PAIR = np.dtype([("source", "int32"), ("target", "int32")])
#: One end of a pair: its index, and whether it is the target.
_END = np.dtype([("index", "int32"), ("is_target", "bool")])
#: A sentence of advice that names a flag of the reader, which pairs do not have.
_READER_ADVICE = re.compile(r"(?<=\.) [^.]*\(--.*")


def read_pairs(steps: Dataflow, data: Any, skip_unknown: bool = False) -> Input:
    """Return an input for any number of steps, which gives batches of records of "source" and "target".

    Those are the indexes of the two ids in each row of a table or a file, whose columns are chosen as for
    edges. The partitions have consecutive shares of the rows, in order. An unknown id is an error.
    `skip_unknown` leaves its row out, with a warning.
    """
    if not (isinstance(data, str | os.PathLike) or is_table(data)):
        raise InputError(
            f'pairs must be a path or a table such as pa.table({{"source": ..., "target": ...}}), not '
            f"{type(data).__name__}"
        )
    try:
        pairs, given = _look_up(steps, data, strict=not skip_unknown)
    except UnknownIdError as error:
        remedy = "Add vertices without edges by reading the graph with vertices= (--vertices)"
        if parts := steps.graph.details.get(ID_PARTS):
            remedy = f"Give each id whole, as {':'.join(parts)}"
        raise UnknownIdError(
            f"pairs= (--pairs): {error}. {remedy}, or leave such pairs out with skip_unknown=True "
            "(--skip-unknown)"
        ) from None
    except InputError as error:
        advice = ' Pairs need an id in each of two columns, named "source" and "target".'
        raise InputError(f"pairs= (--pairs): {_READER_ADVICE.sub(advice, str(error))}") from None
    found = sum(steps.collect(lambda batches: sum(map(len, batches)), pairs.chunks))
    if found < given:
        skipped = counted(given - found, "pair")
        warn_caller(f"skipped {skipped} of {given:,}, for an id that the graph lacks", KvgraphWarning)
    return pairs.chunks


def _look_up(steps: Dataflow, data: Any, strict: bool) -> tuple[VertexColumn, int]:
    """Return the pairs of indexes, and the number of rows. Each end is found alone, and sent to its row."""
    ctx = steps.ctx
    graph = steps.graph.contents
    own_rows = 0

    def ends() -> Iterator[VertexBatch]:
        nonlocal own_rows
        for batch in _batches(steps, data):
            rows = np.arange(len(batch.sources)) + own_rows
            own_rows += len(rows)
            yield VertexBatch(batch.sources, {"end": to_arrow(2 * rows)})
            yield VertexBatch(batch.targets, {"end": to_arrow(2 * rows + 1)})

    lookup = RowLookup(ctx, graph, ends(), strict)
    given = sum(ctx.comm.all_gather(own_rows))

    def send(partition: int, out: ShuffleWriter) -> None:
        for indexes, table in lookup.found_in(partition):
            rows, is_target = np.divmod(to_numpy(table["end"].combine_chunks()), 2)
            records = np.empty(len(rows), _END)
            records["index"] = indexes
            records["is_target"] = is_target
            for home, which in by_destination(rows * steps.partitions // given):
                out.add(home, rows[which], records[which], copy=False)

    def joined(partition: int) -> Iterator[np.ndarray]:
        for _, offsets, records in by_row.batches(partition, whole=True):
            counts = np.diff(offsets)
            complete = records[(counts == 2).repeat(counts)]
            rows = np.empty(len(complete) // 2, _PAIR)
            rows["source"] = complete["index"][~complete["is_target"]]
            rows["target"] = complete["index"][complete["is_target"]]
            yield rows

    by_row = shuffle(ctx, graph.partitioning, _END, send)
    lookup.close()
    pairs = VertexColumn(ItemType.parse(_PAIR), {})
    by_row.each(lambda partition: pairs.write(ctx.allocator, partition, joined(partition)))
    return pairs, given


def _batches(steps: Dataflow, data: Any) -> Iterator[EdgeBatch]:
    """Yield the rows, with ids of the graph's type. Only the first worker reads them."""
    if steps.ctx.comm.rank:
        return
    if not is_table(data):
        refuse_saved_graphs(find_parts(data), "Give its edges as a table: kg.read(path).edges()")
    ids = "text" if steps.graph.contents.has_text_ids else "integer"
    settings = ReadSettings(bipartite=False, weight=False, ids=ids)
    with closing(open_source(data, settings, steps.ctx.options).batches) as batches:  # type: ignore[type-var]
        yield from (batch for batch in batches if isinstance(batch, EdgeBatch))
