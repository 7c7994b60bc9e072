"""Arrow's columns of text and bytes, as offsets and data. No step makes a Python object for each row."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.errors import InputError

#: For "text" and "bytes", Arrow's type with the same buffers as a `Ragged`.
STRING_TYPES = {"text": pa.large_string(), "bytes": pa.large_binary()}
#: For "text" and "bytes", the Arrow types that are cast to it.
STRING_SOURCES = {
    "text": {pa.string(), pa.large_string(), pa.string_view()},
    "bytes": {pa.binary(), pa.large_binary(), pa.binary_view()},
}
#: Where the 32 digits of a UUID's canonical text have a hyphen before them.
_HYPHENS = [8, 12, 16, 20]
#: The two hexadecimal digits of each byte.
_DIGITS = np.frombuffer(bytes(range(256)).hex().encode(), np.uint16)


def string_array(offsets: np.ndarray, data: np.ndarray, name: str) -> Any:
    """Return "text" or "bytes" as an Arrow array, without a copy."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets)), pa.py_buffer(data)]
    return pa.Array.from_buffers(STRING_TYPES[name], len(offsets) - 1, buffers)


def string_buffers(column: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return new offsets and data for a column that offers Arrow, which must hold "text" or "bytes"."""
    try:
        chunks = [_checked(chunk, name) for chunk in chunks_of(column) if len(chunk)]
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        raise InputError(f"cannot take this column as {name}: {error}") from error
    offsets = [np.zeros(1, np.int64)]
    data = [np.empty(0, np.uint8)]
    for chunk in chunks:
        _, bounds_buffer, data_buffer = chunk.buffers()
        bounds = np.frombuffer(bounds_buffer, np.int64, len(chunk) + 1, chunk.offset * 8)
        offsets.append(bounds[1:] + (offsets[-1][-1] - bounds[0]))
        data.append(np.frombuffer(data_buffer or b"", np.uint8)[bounds[0] : bounds[-1]])
    return np.concatenate(offsets), np.concatenate(data)


def chunks_of(column: Any) -> list[Any]:
    """Return the Arrow arrays that make up a column of Arrow, Polars or pandas."""
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        column = pa.chunked_array(column) if hasattr(column, "__arrow_c_stream__") else pa.array(column)
    return list(column.chunks) if isinstance(column, pa.ChunkedArray) else [column]


def _checked(array: Any, name: str) -> Any:
    """Return an array as large strings or large binaries. Refuse nulls, and items of another type."""
    array = as_large_strings(array, name)
    if array.null_count:
        raise InputError(f"expected {name}, but some items are null. Leave those out, or fill them in")
    array.validate(full=True)  # Arrow does not check UTF-8 or offsets as it imports an array
    return array


def as_large_strings(array: Any, name: str) -> Any:
    """Return an array of "text" or "bytes" as large strings or large binaries, with its nulls."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        return _looked_up(array, name)
    if name == "text" and isinstance(kind, pa.UuidType):
        return _uuid_text(array.storage)
    if kind == STRING_TYPES[name]:
        return array
    is_sized_bytes = name == "bytes" and pa.types.is_fixed_size_binary(kind)
    if not (kind in STRING_SOURCES[name] or is_sized_bytes or pa.types.is_null(kind)):
        raise InputError(f"expected {name}, but the column's type is {kind}")
    return array.cast(STRING_TYPES[name], memory_pool=pa.system_memory_pool())


def _looked_up(array: Any, name: str) -> Any:
    """Return the strings that the indices of a dictionary array stand for."""
    import pyarrow.compute as pc

    return pc.take(
        as_large_strings(array.dictionary, name), array.indices, memory_pool=pa.system_memory_pool()
    )


def _uuid_text(storage: Any) -> Any:
    """Return the canonical text of UUIDs, given their 16 bytes each."""
    raw = np.frombuffer(storage.buffers()[1] or b"", np.uint8, 16 * len(storage), 16 * storage.offset)
    digits = _DIGITS[raw].view(np.uint8).reshape(-1, 32)
    text = np.insert(digits, _HYPHENS, ord("-"), axis=1)
    valid = storage.is_valid().buffers()[1] if storage.null_count else None
    offsets = np.arange(len(text) + 1) * text.shape[1]
    buffers = [valid, pa.py_buffer(offsets), pa.py_buffer(text.reshape(-1))]
    return pa.Array.from_buffers(STRING_TYPES["text"], len(text), buffers)
