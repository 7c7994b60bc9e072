"""Cuts rows by their bytes, so that wide ids and attributes are never in memory all at once.

The cuts depend on the rows alone: not on the budget, nor on the pieces in which the rows arrive.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import ARROW_MEMORY, is_text, take_rows, to_numpy, vector_items
from kvgraph.arrays.items import concatenate
from kvgraph.arrays.ragged import Ragged

#: An item for each of some rows: a NumPy array, a `Ragged` or an Arrow array.
Items = Any
#: The most bytes in a block of edges or of a vertex column, unless one row is larger.
BLOCK_BYTES = 1 << 22
#: A number takes up to 32 times its size as a Python object, so this little is converted at once.
PYTHON_BYTES = BLOCK_BYTES // 32
#: What an item of varying length takes beside its data.
_OFFSET_BYTES = 4
#: An item of string_view or binary_view.
_VIEW = np.dtype([("length", "u4"), ("place", "V12")])


def row_bytes(items: Items, unpacked: bool = False) -> np.ndarray:
    """Return the bytes of each item. Together they are no more than `items.nbytes`.

    With `unpacked`, an item of a dictionary or a view counts the bytes that it points to, even if shared.
    """
    if isinstance(items, Ragged):
        return np.diff(items.offsets) * items.data.itemsize + _OFFSET_BYTES
    if isinstance(items, np.ndarray) or not len(items):
        return np.full(len(items), items[:1].nbytes)
    kind = items.type
    types = pa.types
    if is_text(kind) or types.is_binary(kind) or types.is_large_binary(kind):
        large = types.is_large_string(kind) or types.is_large_binary(kind)
        return np.diff(_offsets(items, large)) + _OFFSET_BYTES
    if types.is_struct(kind):
        return sum(
            (row_bytes(items.field(n), unpacked) for n in range(kind.num_fields)),
            np.zeros(len(items), np.int64),
        )
    if types.is_list(kind) or types.is_large_list(kind) or types.is_map(kind):
        offsets = _offsets(items, types.is_large_list(kind))
        values = items.values[int(offsets[0]) : int(offsets[-1])]
        return _sums(values, offsets - offsets[0], unpacked) + _OFFSET_BYTES
    if types.is_fixed_size_list(kind):
        return _sums(vector_items(items), np.arange(len(items) + 1) * kind.list_size, unpacked)
    if unpacked and types.is_dictionary(kind) and len(items.dictionary):
        return row_bytes(items.dictionary, unpacked)[to_numpy(items.indices, 0, copy=False)]
    if unpacked and (types.is_string_view(kind) or types.is_binary_view(kind)):
        views = np.frombuffer(items.buffers()[1], _VIEW, len(items), items.offset * _VIEW.itemsize)
        return views["length"].astype(np.int64) + _OFFSET_BYTES
    return np.full(
        len(items), kind.bit_width // 8 if types.is_primitive(kind) else items.nbytes // len(items)
    )


def _offsets(array: Any, large: bool) -> np.ndarray:
    offsets = np.frombuffer(
        array.buffers()[1], np.int64 if large else np.int32, array.offset + len(array) + 1
    )
    return offsets[array.offset :].astype(np.int64)


def _sums(values: Any, offsets: np.ndarray, unpacked: bool) -> np.ndarray:
    """Return the bytes of `values` between each two offsets."""
    if pa.types.is_primitive(values.type):
        return np.diff(offsets) * values.type.bit_width // 8
    return np.diff(np.concatenate([[0], np.cumsum(row_bytes(values, unpacked))])[offsets])


def block_limit(columns: int) -> int:
    """Return the most bytes in one column's block, given the number of columns that are read side by side."""
    return min(max(4 * BLOCK_BYTES // max(columns, 1), BLOCK_BYTES // 128), BLOCK_BYTES)


def cuts(sizes: np.ndarray, limit: int = BLOCK_BYTES) -> Iterator[slice]:
    """Yield runs of rows whose sizes add up to at most `limit`, or single rows that are larger."""
    if len(sizes) and sizes.sum() <= limit:
        yield slice(0, len(sizes))
        return
    ends = np.cumsum(sizes)
    start = 0
    while start < len(ends):
        stop = max(int(ends.searchsorted(ends[start] - sizes[start] + limit, "right")), start + 1)
        yield slice(start, stop)
        start = stop


def edge_spans(
    sources: np.ndarray, vertex_spans: Sequence[slice], spans: Iterable[slice]
) -> Iterator[tuple[slice, slice]]:
    """Yield spans of edges, each with the span of vertices that has all its sources.

    `spans` are cut further where that needs it. `sources` ascend.
    """
    firsts = sources.searchsorted(np.array([span.start for span in vertex_spans], sources.dtype)).tolist()
    bounds = sorted({*firsts, *(span.start for span in spans), len(sources)})
    for start, stop in itertools.pairwise(bounds):
        yield slice(start, stop), vertex_spans[bisect.bisect_right(firsts, start) - 1]


def take(items: Items, rows: np.ndarray) -> Items:
    """Return the items at some rows."""
    return take_rows(items, rows) if isinstance(items, pa.Array) else items[rows]


def joined(pieces: Sequence[Items]) -> Items:
    """Return some pieces as one. A lone piece is not copied."""
    if len(pieces) > 1 and isinstance(pieces[0], pa.Array):
        return pa.concat_arrays(pieces, ARROW_MEMORY)
    return concatenate(pieces)


def copied(items: Items) -> Items:
    """Return a copy of a slice, which does not keep the rest of its array in memory."""
    return pa.concat_arrays([items], ARROW_MEMORY) if isinstance(items, pa.Array) else items.copy()


def in_blocks(pieces: Iterable[Items], limit: int = BLOCK_BYTES) -> Iterator[Items]:
    """Yield the pieces' items again, as `cuts` would cut them if they were one array."""
    held: list[Items] = []
    size = 0
    for part in _unchunked(pieces):
        held.append(part)
        size += part.nbytes
        if size > limit:
            items = joined(held)
            *full, last = list(cuts(row_bytes(items), limit)) or [slice(0)]
            yield from (copied(items[rows]) for rows in full)
            held = [copied(items[last])]
            size = held[0].nbytes
            del items  # it would stay in memory while the next pieces are read
    if held:
        yield joined(held)


def _unchunked(pieces: Iterable[Items]) -> Iterator[Items]:
    """Yield the pieces, with each of Arrow's chunked arrays as its chunks, or as one empty array."""
    for piece in pieces:
        if isinstance(piece, pa.ChunkedArray):
            yield from piece.chunks or [piece.combine_chunks()]
        else:
            yield piece


def python_items(array: Any) -> Iterator[Any]:
    """Yield an Arrow array's items as Python objects, of which few exist at a time."""
    return itertools.chain.from_iterable(python_lists(array))


def python_lists(array: Any) -> Iterator[list[Any]]:
    """Yield an Arrow array's items as short lists of Python objects."""
    if array.nbytes <= PYTHON_BYTES:
        yield array.to_pylist()
        return
    for rows in cuts(row_bytes(array), PYTHON_BYTES):
        yield array[rows].to_pylist()
