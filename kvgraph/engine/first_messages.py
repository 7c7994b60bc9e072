"""What `messages=` means: messages by the user's ids, which a run delivers in its first superstep."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from kvgraph.arrays.arrow import take_rows, to_arrow, to_numpy
from kvgraph.arrays.items import Batch, Column, ItemType
from kvgraph.arrays.message_types import SchemaType
from kvgraph.arrays.time_dtypes import has_time_leaves
from kvgraph.engine.delivery.channels import DIRECT, Channels, number_of
from kvgraph.errors import InputError
from kvgraph.graph.build.source import VertexBatch
from kvgraph.graph.contents import Contents
from kvgraph.graph.lookup import RowLookup
from kvgraph.io.frames import is_table
from kvgraph.io.vertices import read_for_graph
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.shuffle import Shuffled
from kvgraph.storage.folder import is_store
from kvgraph.stores.opening import open_store
from kvgraph.stores.store import MessageStore
from kvgraph.stores.streams import table_pieces

#: The column that holds whole messages.
_MESSAGE = "message"
#: The column that holds objects as their bytes, since Arrow would change their types.
_ENCODED = "kvgraph.encoded"
#: The type of those.
_OBJECTS = ItemType.parse(object)


class FirstMessages:
    """A store's, table's, file's or dict's messages, at their targets' partitions. All workers make it.

    A vertex gets its messages in the order of the rows. They wait in a shuffle, and so within the budget.
    """

    def __init__(self, ctx: ExecutionContext, graph: Contents, kind: ItemType, given: Any) -> None:
        self._kind = kind
        self._partitioning = graph.partitioning
        self._rows = Shuffled(ctx, graph.partitioning, kind)
        try:
            lookup = RowLookup(ctx, graph, _batches(ctx, graph, kind, given), strict=True)
            # On one thread: a short inbox is all Python here, at which threads would only take turns.
            for partition in graph.partitioning.owned_by(ctx.comm.rank):
                self._keep(partition, lookup)
        except InputError as error:
            raise type(error)(f"messages= (--messages): {error}") from None
        lookup.close()

    def _keep(self, partition: int, lookup: RowLookup) -> None:
        start = self._partitioning.start(partition)
        for indexes, table in lookup.found_in(partition):
            messages = _from_bytes(self._kind, table[_MESSAGE].combine_chunks())
            self._rows.store.add(partition, indexes - start, messages)

    def count(self, partition: int) -> int:
        return self._rows.store.count(partition)

    def digest(self, partition: int) -> bytes:
        """Return what a checkpoint compares. It is the same wherever the batches were cut."""
        targets = xxhash.xxh3_128()
        lengths = xxhash.xxh3_128()
        contents = xxhash.xxh3_128()
        for batch in self._rows.batches(partition):
            targets.update(batch.ids.astype(np.int64).repeat(np.diff(batch.offsets)).tobytes())
            if self._kind.varying:
                lengths.update(np.diff(batch.messages.offsets).tobytes())
            contents.update(self._kind.flatten(batch.messages)[-1].tobytes())
        return targets.digest() + lengths.digest() + contents.digest()

    def post(self, partition: int, channels: Channels) -> np.ndarray:
        """Move a partition's messages to where the next superstep reads. Return a flag for each target."""
        is_target = np.zeros(self._partitioning.size(partition), np.uint8)
        for batch in self._rows.batches(partition):
            is_target[batch.ids] = 1
            targets = batch.ids.repeat(np.diff(batch.offsets)).astype(np.uint16)
            channels.current.add(number_of(partition, DIRECT), targets, batch.messages)
        self._rows.store.clear(partition)
        return is_target

    def close(self) -> None:
        self._rows.store.close()


def store_rows(store: MessageStore) -> Any:
    """Return an Arrow reader with a row for each message of a store, a partition after another."""
    batches = (
        batch for partition in sorted(store.partitions()) for batch in _partition_rows(store, partition)
    )
    first = next(batches, None)
    if first is None:
        return pa.table({"id": pa.nulls(0, pa.int64()), _MESSAGE: pa.nulls(0)}).to_reader()
    return pa.RecordBatchReader.from_batches(first.schema, itertools.chain([first], batches))


def _partition_rows(store: MessageStore, partition: int) -> Iterator[Any]:
    if store.kind.packed:
        yield from map(_encoded_rows, store.read_batches(partition, whole=False))
    elif isinstance(store.kind, SchemaType):
        for rows in store.to_arrow(partition):
            yield pa.record_batch({"id": rows["id"], _MESSAGE: rows.drop_columns("id").to_struct_array()})
    else:
        yield from store.to_arrow(partition)


def _encoded_rows(batch: Batch) -> Any:
    owners = np.arange(len(batch.ids)).repeat(np.diff(batch.offsets))
    return pa.record_batch({"id": take_rows(pa.array(batch.ids), owners), _ENCODED: to_arrow(batch.messages)})


def _batches(ctx: ExecutionContext, graph: Contents, kind: ItemType, given: Any) -> Iterator[VertexBatch]:
    """Yield the ids, with their messages as the bytes of the program's type."""
    if isinstance(given, str | os.PathLike) and is_store(Path(given).expanduser()):
        if ctx.comm.rank == 0:  # as with a file, the others need not see it
            with open_store(path=given, readonly=True, memory=ctx.options.memory) as store:
                yield from _batches(ctx, graph, kind, store)
        return
    if isinstance(given, MessageStore):
        given = store_rows(given)
    elif isinstance(given, Mapping) and kind.timeline:
        messages = kind.timeline.to_arrow(kind.accepted(list(given.values()), exact=True), kind.dtype)
        given = pa.table({"id": _id_column(graph, list(given)), _MESSAGE: messages})
    elif isinstance(given, Mapping):
        encoded = to_arrow(_OBJECTS.column(list(given.values())))
        given = pa.table({"id": _id_column(graph, list(given)), _ENCODED: encoded})
    elif not (isinstance(given, str | os.PathLike) or is_table(given)):
        raise InputError(f"expected a store, a table, a path or a dict, not {type(given).__name__}")
    for batch in read_for_graph(ctx, graph, given):
        if not len(batch.ids):
            continue
        if not graph.has_text_ids and not isinstance(batch.ids, np.ndarray):
            raise InputError(
                f"the graph's ids are integers, and these are text, such as {batch.ids[0].as_py()!r}"
            )
        start = 0
        for messages in _converted(kind, batch):
            stop = start + len(messages)
            yield VertexBatch(batch.ids[start:stop], {_MESSAGE: _to_bytes(kind, messages)})
            start = stop


def _id_column(graph: Contents, ids: list[Any]) -> Any:
    try:
        return pa.array(ids, graph.ids.arrow_type if graph.ids.arrow_type == pa.uint64() or not ids else None)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise InputError(f"the dict's ids must be of the graph's type: {error}") from error


def _converted(kind: ItemType, batch: VertexBatch) -> Iterator[Column]:
    """Yield a batch's messages as the program's type, in one or more columns."""
    if _ENCODED in batch.attributes:
        objects = _from_bytes(_OBJECTS, batch.attributes[_ENCODED])
        yield objects if kind.packed else kind.accepted(list(objects), exact=True)
        return
    columns = {name: _on_timeline(kind, name, column) for name, column in batch.attributes.items()}
    table = pa.table({"id": pa.nulls(len(batch.ids)), **columns})
    if not kind.dtype.names and _MESSAGE not in batch.attributes and len(batch.attributes) > 1:
        raise InputError(f"one of the columns {list(batch.attributes)} must be named {_MESSAGE!r}")
    for _, messages, _ in table_pieces(kind, table, "id", None):
        yield messages


def _on_timeline(kind: ItemType, name: str, column: Any) -> Any:
    """Return a table's column with any times in the unit and zone of the program's messages."""
    if not kind.timeline or not has_time_leaves(column.type):
        return column
    return to_arrow(kind.timeline.column(name, to_numpy(column), column.type))


def _to_bytes(kind: ItemType, messages: Column) -> Any:
    """Return messages as Arrow's lists, from which `_from_bytes` gives them back bit for bit."""
    if kind.varying:
        return to_arrow(messages)
    return to_arrow(messages.reshape(-1).view(np.uint8).reshape(len(messages), -1))


def _from_bytes(kind: ItemType, lists: Any) -> Column:
    items = to_numpy(lists.flatten())
    if not kind.varying:
        return kind.unflatten([items])
    offsets = to_numpy(lists.offsets).astype(np.int64)
    return kind.unflatten([offsets - offsets[0], items])
