"""Between a store and Arrow: a table as pieces to add, and a partition as a stream of record batches."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import ARROW_MEMORY, take_rows, to_arrow, to_numpy
from kvgraph.arrays.arrow_strings import STRING_TYPES, string_array
from kvgraph.arrays.cutting import BLOCK_BYTES, python_items
from kvgraph.arrays.items import Batch, Column, ItemType, converted
from kvgraph.arrays.message_types import SchemaType, StringType
from kvgraph.arrays.ragged import Bytes, Ragged
from kvgraph.arrays.schemas.buffers import list_spans
from kvgraph.arrays.schemas.fields import FieldError
from kvgraph.arrays.streaming import bounded_batches
from kvgraph.errors import InputError

#: Arrow's type for each type of id.
_ID_TYPES = {"int64": pa.int64(), "uint64": pa.uint64(), **STRING_TYPES}
#: The column that holds whole messages.
_MESSAGE = "message"
#: The unit of keys that are made from times. There is one, so that keys from any two tables compare.
_KEY_UNIT = "us"

#: A batch, with an ordering key for each of its messages if those were asked for.
KeyedBatch = tuple[Batch, np.ndarray | None]


def table_pieces(kind: ItemType, data: Any, id: str, key: str | None) -> Iterator[tuple[Any, Column, Any]]:
    """Yield a table's ids, messages and keys, a few MB at a time.

    The messages are checked. The ids and keys are Arrow arrays, and are not. Times and dates as keys become
    microseconds since 1970.
    """
    names, batches = bounded_batches(data)
    _require_column(names, id, "id")
    if key is not None:
        _require_column(names, key, "key")
    source = _message_source(kind, names, taken=(id, key))
    for batch in batches:
        keys = None if key is None else _keys(batch.column(key), key)
        yield batch.column(id), _messages(kind, batch, source), keys


def _require_column(names: list[str], name: Any, argument: str) -> None:
    if not isinstance(name, str) or names.count(name) != 1:
        raise InputError(f"{argument}= must name one of the table's columns, {names}, and {name!r} does not")


def _message_source(kind: ItemType, names: list[str], taken: tuple[str, str | None]) -> str | list[str]:
    """Return the column that holds whole messages, or the list of those that hold their fields."""
    fields = kind.holder.schema.names if isinstance(kind, SchemaType) else list(kind.dtype.names or ())
    left = [name for name in names if name in fields or name not in taken]
    if fields and (left != [_MESSAGE] or _MESSAGE in fields):
        _check_fields(kind, left, names)
        return left
    if len(left) == 1:
        return left[0]
    if left.count(_MESSAGE) == 1:
        return _MESSAGE
    if not left:
        raise InputError(f"none of the table's columns, {names}, is left for the messages")
    raise InputError(
        f"cannot tell which of the columns {left} holds the messages. Leave out the others, or name it "
        f"{_MESSAGE!r}. To store them all, open the store with an Arrow schema as message="
    )


def _check_fields(kind: ItemType, left: list[str], names: list[str]) -> None:
    """Refuse columns that do not match the fields of a schema or of a record."""
    try:
        if not left:
            raise ValueError("none is left for the messages")
        if isinstance(kind, SchemaType):
            kind.holder.codec.check_names(left)
        elif sorted(left) != sorted(kind.dtype.names or ()):
            raise ValueError(f"the fields are {list(kind.dtype.names or ())}")
    except ValueError as error:
        raise InputError(f"the table's columns, {names}, do not fit the message type: {error}") from None


def _keys(column: Any, name: str) -> Any:
    if not (pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)):
        return column
    times = pa.timestamp(_KEY_UNIT, getattr(column.type, "tz", None))
    try:
        return column.cast(times, memory_pool=ARROW_MEMORY).view(pa.int64())
    except pa.ArrowInvalid as error:
        raise InputError(
            f"times as keys are microseconds since 1970, and those in {name!r} would change ({error}). "
            "Round them, or cast the column to int64"
        ) from error


def _messages(kind: ItemType, batch: Any, source: str | list[str]) -> Column:
    """Return the messages of a record batch, in the store's own form."""
    if isinstance(source, list):
        if isinstance(kind, SchemaType):
            return kind.column(batch.select(source))
        return _numbers(batch.select(source).to_struct_array(), kind.dtype)
    column = batch.column(source)
    try:
        if isinstance(kind, StringType):
            return kind.column(column)
        if kind.packed:
            return kind.column(python_items(column))
        if kind.varying:
            lengths, items = _list_items(column)
            return Ragged.from_lengths(lengths, _numbers(items, kind.dtype))
        return _numbers(column, kind.dtype)
    except ValueError as error:
        raise InputError(f"the column {source!r}: {error}") from None


def _numbers(array: Any, dtype: np.dtype[Any]) -> np.ndarray:
    """Return an Arrow array as new scalars, vectors or records. Refuse nulls and changed values."""
    if not len(array):
        return np.empty(0, dtype)
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    _refuse_nulls(array)
    if dtype.shape:
        lengths, items = _list_items(array)
        if (lengths != dtype.shape[0]).any():
            raise InputError(f"each list must have {dtype.shape[0]} items")
        return _numbers(items, np.dtype((dtype.base, dtype.shape[1:]))).reshape(len(array), *dtype.shape)
    if dtype.names:
        return _records(array, dtype)
    if pa.types.is_decimal(array.type) and array.type.scale == 0:  # as DuckDB's sums of integers are
        array = array.cast(pa.uint64() if dtype.kind == "u" else pa.int64(), memory_pool=ARROW_MEMORY)
    return converted(to_numpy(array), dtype, exact=True)


def _records(array: Any, dtype: np.dtype[Any]) -> np.ndarray:
    names = list(dtype.names or ())
    if not pa.types.is_struct(array.type) or sorted(array.type.names) != sorted(names):
        raise InputError(f"expected the fields {names}, but the type is {array.type}")
    records = np.empty(len(array), dtype)
    for name in names:
        try:
            records[name] = _numbers(array.field(name), dtype[name])
        except ValueError as error:
            raise InputError(f"the field {name!r}: {error}") from None
    return records


def _list_items(array: Any) -> tuple[np.ndarray, Any]:
    """Return the lengths of an array's lists, and all their items."""
    _refuse_nulls(array)
    spans = list_spans(array)
    if spans is None:
        raise InputError(f"expected lists, but the type is {array.type}")
    starts, lengths = spans
    return lengths, array.values.slice(starts[0], lengths.sum())


def _refuse_nulls(array: Any) -> None:
    if array.null_count:
        raise InputError("some values are null. Leave those out, or fill them in")


def arrow_stream(
    kind: ItemType, id_type: str, read: Callable[[], Iterator[KeyedBatch]], with_keys: bool
) -> Any:
    """Return a reader with a row for each message: its id, its key if asked, and it or its schema's columns.

    For objects it takes a first pass over them to find their type.
    """
    fields = [pa.field("id", _ID_TYPES[id_type])]
    if with_keys:
        fields.append(pa.field("key", pa.int64()))
    if isinstance(kind, SchemaType):
        _refuse_clash([field.name for field in fields], kind.holder.schema.names)
        batches = read()
        fields.extend(kind.holder.schema)
    else:
        batches = read()
        fields.append(pa.field(_MESSAGE, _message_type(kind, read)))
    schema = pa.schema(fields)

    def record_batches() -> Iterator[Any]:
        for batch, keys in batches:
            yield from _record_batches(kind, schema, batch, keys if with_keys else None)

    return pa.RecordBatchReader.from_batches(schema, record_batches())


def _refuse_clash(own: list[str], fields: list[str]) -> None:
    for name in own:
        if name in fields:
            raise InputError(
                f"the schema has a field {name!r}, which is also the name of the column of {name}s. Use "
                "read_batches(), where pa.record_batch(batch.messages) gives the schema's columns alone"
            )


def _message_type(kind: ItemType, read: Callable[[], Iterator[KeyedBatch]]) -> Any:
    """Return the Arrow type of messages that have no schema."""
    if isinstance(kind, StringType):
        return STRING_TYPES[str(kind)]
    try:
        if not kind.packed:
            return to_arrow(kind.zeros(0)).type
        found = {_objects(batch.messages).type for batch, _ in read()}
        schemas = [pa.schema([(_MESSAGE, each)]) for each in (pa.null(), *found)]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise InputError(f"these messages do not make an Arrow column ({error}): use read()") from error


def _record_batches(kind: ItemType, schema: Any, batch: Batch, keys: np.ndarray | None) -> Iterator[Any]:
    """Yield a batch's rows. A long id is repeated for each of its messages, so it may take several parts."""
    if not len(batch.messages):
        return
    owners = np.arange(len(batch.ids)).repeat(np.diff(batch.offsets))
    step = len(owners)
    if isinstance(batch.ids, Bytes):
        step = max(BLOCK_BYTES // int(np.diff(batch.ids.offsets).max(initial=1)), 1)
    start = 0
    while start < len(owners):
        rows = slice(start, start + step)
        try:
            messages = _message_columns(kind, batch.messages[rows], schema)
        except FieldError:  # a dictionary's indices are too narrow for the values of this many rows
            if step == 1:
                raise
            step //= 2
            continue
        columns = [_id_column(batch.ids, owners[rows])]
        if keys is not None:
            columns.append(to_arrow(keys[rows]))
        yield pa.RecordBatch.from_arrays(columns + messages, schema=schema)
        start += step


def _id_column(ids: Any, owners: np.ndarray) -> Any:
    if isinstance(ids, Bytes):
        return take_rows(string_array(ids.offsets, ids.data, ids.NAME), owners)
    return to_arrow(ids[owners])


def _message_columns(kind: ItemType, messages: Column, schema: Any) -> list[Any]:
    if isinstance(kind, SchemaType):
        return list(messages.to_structs().flatten())
    if isinstance(kind, StringType):
        return [string_array(messages.offsets, messages.data, str(kind))]
    if kind.packed:
        return [_objects(messages, schema.field(_MESSAGE).type)]
    return [to_arrow(messages)]


def _objects(messages: Column, kind: Any = None) -> Any:
    return pa.array(list(messages), kind, memory_pool=ARROW_MEMORY)
