"""Steps on whole Arrow arrays. They use Arrow's kernels and NumPy, so none waits for a compiler."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from kvgraph.arrays.arrow import ARROW_MEMORY, take_rows, to_arrow, to_numpy
from kvgraph.arrays.arrow_strings import string_array
from kvgraph.arrays.ragged import Ragged


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """Return where each item starts if they lie end to end, and then where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ranges(starts: np.ndarray, counts: np.ndarray, step: int = 1) -> np.ndarray:
    """Return `counts[i]` positions from each `starts[i]` on, `step` apart."""
    offsets = offsets_of(counts)
    return (starts - offsets[:-1] * step).repeat(counts) + np.arange(offsets[-1]) * step


def bitmap(flags: np.ndarray | None) -> Any:
    """Return booleans as an Arrow buffer of bits."""
    return None if flags is None else pa.py_buffer(np.packbits(flags, bitorder="little"))


def narrowed(array: Any, rows: np.ndarray) -> tuple[Any, np.ndarray]:
    """Return the least slice of an array that has some rows, and their positions in it."""
    if not len(rows):
        return array[:0], rows
    first = int(rows.min())
    return array[first : int(rows.max()) + 1], rows - first


def not_null(array: Any, rows: np.ndarray) -> np.ndarray:
    """Mark those of an array's rows that are not null."""
    if not array.null_count:
        return np.ones(len(rows), bool)
    return np.asarray(to_numpy(array.is_valid())[rows])


def taken(array: Any, rows: np.ndarray) -> Any:
    """Return an array's items at some rows, without a copy if those are all of them."""
    if len(rows) == len(array) and (rows[1:] > rows[:-1]).all():
        return array
    return take_rows(array, rows)


def as_ragged(array: Any) -> Ragged:
    """Return a view of large strings or large binaries."""
    if not len(array):
        return Ragged(np.zeros(1, np.int64), np.empty(0, np.uint8))
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(array) + 1, array.offset * 8)
    return Ragged(bounds, np.frombuffer(data or b"", np.uint8))


def as_strings(matrix: np.ndarray) -> Ragged:
    """Return each row of a matrix of bytes as a string."""
    return Ragged(np.arange(len(matrix) + 1) * matrix.shape[1], matrix.reshape(-1))


def side_by_side(parts: Sequence[Ragged]) -> Ragged:
    """Return the first string of every part joined, then the second of every part, and so on."""
    if len(parts) == 1:
        return parts[0]
    import pyarrow.compute as pc

    arrays = [string_array(part.offsets, part.data, "bytes") for part in parts]
    no_separator = string_array(np.zeros(2, np.int64), np.empty(0, np.uint8), "bytes")[0]
    return as_ragged(pc.binary_join_element_wise(*arrays, no_separator, memory_pool=ARROW_MEMORY))


def strings_at(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> Ragged:
    """Return a copy of the `sizes[i]` bytes from each `starts[i]` on. They ascend and do not overlap."""
    filled = sizes > 0
    bounds = np.zeros(2 * np.count_nonzero(filled) + 1, np.int64)
    bounds[1::2] = starts[filled]
    bounds[2::2] = bounds[1::2] + sizes[filled]
    gaps_and_strings = string_array(bounds, data, "bytes")
    strings = take_rows(gaps_and_strings, np.arange(1, len(bounds), 2))
    return Ragged(offsets_of(sizes), as_ragged(strings).data)


def matrix_at(data: np.ndarray, starts: np.ndarray, width: int, present: np.ndarray) -> np.ndarray:
    """Return a row with the `width` bytes from each start on, or with zeros where it is not `present`."""
    if not present.any():
        return np.zeros((len(starts), width), np.uint8)
    windows = sliding_window_view(data, width)
    matrix: np.ndarray = windows[np.where(present, starts, 0)]
    matrix[~present] = 0
    return matrix


def list_spans(array: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """Return where each list starts in `array.values`, and its length. None if the array has no lists."""
    kind = array.type
    if pa.types.is_fixed_size_list(kind):
        starts = (array.offset + np.arange(len(array))) * kind.list_size
        return starts, np.full(len(array), kind.list_size)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_map(kind):
        offsets = to_numpy(array.offsets).astype(np.int64)
        return offsets[:-1], np.diff(offsets)
    return None


def list_offsets(counts: np.ndarray, kind: Any) -> Any:
    """Return the buffer of offsets for lists of an Arrow type that have these lengths."""
    width = pa.int64() if pa.types.is_large_list(kind) else pa.int32()
    return to_arrow(offsets_of(counts)).cast(width).buffers()[1]
