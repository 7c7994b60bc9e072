"""Arrow for readers and writers: views without copies, and functions on text that never import pandas."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays import arrow


def to_numpy(array: Any) -> np.ndarray:
    """View an Arrow array of numbers, or copy one of booleans. It must have no nulls."""
    if pa.types.is_boolean(array.type):
        return to_numpy(array.cast(pa.uint8())).view(bool)
    kind = "f" if pa.types.is_floating(array.type) else "i" if pa.types.is_signed_integer(array.type) else "u"
    dtype = np.dtype(f"{kind}{array.type.byte_width}")
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def to_arrow(values: Any, valid: np.ndarray | None = None) -> Any:
    """View a NumPy array as an Arrow array. An Arrow array is returned as it is."""
    if not isinstance(values, np.ndarray):
        return values
    if values.dtype == bool:
        return arrow.to_arrow(values.view(np.uint8), valid).cast(pa.bool_())
    return arrow.to_arrow(values, valid)


def from_bytes(offsets: np.ndarray, data: Any, valid: np.ndarray | None = None) -> Any:
    """A string array over UTF-8 bytes, from int32 offsets."""
    bitmap = None if valid is None or valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [bitmap, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def from_strings(strings: Sequence[str | None]) -> Any:
    """A string array from Python strings."""
    encoded = [(string or "").encode(errors="backslashreplace") for string in strings]
    valid = np.array([string is not None for string in strings], bool)
    return from_bytes(np.cumsum([0, *map(len, encoded)], dtype=np.int32), b"".join(encoded), valid)


def scalar(string: str) -> Any:
    """A string as an argument for Arrow's functions."""
    return from_strings([string])[0]


def compute(function: str, *arguments: Any, **options: Any) -> Any:
    """Call one of Arrow's functions. They are imported on first use: a file of integers needs none."""
    import pyarrow.compute

    return getattr(pyarrow.compute, function)(*arguments, **options, memory_pool=arrow.ARROW_MEMORY)


def as_text(values: Any) -> Any:
    """A NumPy or Arrow array as Arrow strings."""
    return compute("cast", to_arrow(values), pa.string())


def matches(strings: Any, pattern: str) -> np.ndarray:
    """Which strings match a regular expression from start to end."""
    return to_numpy(compute("match_substring_regex", strings, pattern=f"^(?:{pattern})$"))


def equals(strings: Any, string: str) -> np.ndarray:
    """Which strings equal one."""
    return to_numpy(compute("equal", strings, scalar(string)))


def first(mask: np.ndarray) -> int | None:
    """The position of the first true item, if there is one."""
    return int(mask.argmax()) if mask.any() else None


def take(values: Any, positions: np.ndarray) -> Any:
    """Pick from a NumPy or an Arrow array."""
    return (
        values[positions] if isinstance(values, np.ndarray) else compute("take", values, to_arrow(positions))
    )
