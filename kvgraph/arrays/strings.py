"""Functions on Arrow strings that never import pandas."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import ARROW_MEMORY, to_arrow, to_numpy


def from_bytes(offsets: np.ndarray, data: Any, valid: np.ndarray | None = None) -> Any:
    """Return a string array over UTF-8 bytes, from int32 offsets."""
    bitmap = None if valid is None or valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [bitmap, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def from_strings(strings: Sequence[str | None]) -> Any:
    """Return a string array from Python strings."""
    encoded = [(string or "").encode(errors="backslashreplace") for string in strings]
    valid = np.array([string is not None for string in strings], bool)
    return from_bytes(np.cumsum([0, *map(len, encoded)], dtype=np.int32), b"".join(encoded), valid)


def scalar(string: str) -> Any:
    """Return a string as an argument for Arrow's functions."""
    return from_strings([string])[0]


def compute(function: str, *arguments: Any, **options: Any) -> Any:
    """Call one of Arrow's functions. They are imported on first use: a file of integers needs none."""
    import pyarrow.compute

    return getattr(pyarrow.compute, function)(*arguments, **options, memory_pool=ARROW_MEMORY)


def as_text(values: Any) -> Any:
    """Return a NumPy or Arrow array as Arrow strings."""
    return compute("cast", to_arrow(values) if isinstance(values, np.ndarray) else values, pa.string())


def decoded(column: Any) -> Any:
    """Undo the encodings that are no types of their own."""
    if pa.types.is_dictionary(column.type):
        return compute("take", decoded(column.dictionary), column.indices)
    if pa.types.is_run_end_encoded(column.type):
        return compute("run_end_decode", column)
    return compute("cast", column, pa.large_string()) if pa.types.is_string_view(column.type) else column


def matches(strings: Any, pattern: str) -> np.ndarray:
    """Return which strings match a regular expression from start to end."""
    return to_numpy(compute("match_substring_regex", strings, pattern=f"^(?:{pattern})$"))


def equals(strings: Any, string: str) -> np.ndarray:
    """Return which strings equal one."""
    return to_numpy(compute("equal", strings, scalar(string)))


def only(array: Any, kept: np.ndarray) -> Any:
    """Return an array with nulls in the rows that are not kept."""
    return array if kept.all() else compute("if_else", to_arrow(kept), array, pa.nulls(1, array.type)[0])


def replaced(strings: Any, old: str, new: str) -> Any:
    """Return strings with a substring replaced. Where none has it, that costs one look at their bytes."""
    data = strings.buffers()[2]
    if data is None or old.encode() not in data.to_pybytes():
        return strings
    return compute("replace_substring", strings, pattern=old, replacement=new)


def byte_lengths(strings: Any) -> np.ndarray:
    """Return the bytes in each string, and 0 for a null."""
    return to_numpy(compute("binary_length", strings), fill=0)


def first(mask: np.ndarray) -> int | None:
    """Return the position of the first true item, if there is one."""
    return int(mask.argmax()) if mask.any() else None


def quoted(value: object) -> str:
    """Return a value as it can stand in a message: short, with control characters escaped."""
    if isinstance(value, str):
        return repr(value if len(value) <= 60 else value[:57] + "...")
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
