"""Edges from Python's own sequences and from arrays, as a `Source`."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Set, Sized
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import ARROW_MEMORY, is_text, to_numpy
from kvgraph.arrays.strings import decoded
from kvgraph.errors import InputError
from kvgraph.graph.build.source import EdgeBatch, Ids, VertexBatch
from kvgraph.graph.nulls import has_null_booleans
from kvgraph.graph.weights import NARROW_TYPES, float_weights

#: The most rows in a batch.
_BATCH = 1 << 17
#: About the most bytes in a batch.
_BATCH_BYTES = 1 << 22
#: A stream is read in groups of this length, and only the first item of each is measured.
_SAMPLED = 64


class Batcher:
    """Cuts a caller's ids into batches, and sees that they are all integers or all text."""

    def __init__(self) -> None:
        self._kinds: set[bool] = set()

    def edges(
        self, sources: Any, targets: Any, weights: Any, attributes: dict[str, Any]
    ) -> Iterator[EdgeBatch]:
        given = {"sources": sources, "targets": targets}
        if weights is not None:
            given["weight"] = weights
        if taken := given.keys() & attributes.keys():
            raise InputError(f"an edge attribute cannot be named {taken.pop()!r} here")
        columns = {name: _sliceable(column) for name, column in (given | attributes).items()}
        if len({len(column) for column in columns.values()}) > 1:
            raise InputError(
                "the lengths differ: " + ", ".join(f"{len(c)} {name}" for name, c in columns.items())
            )
        if not len(columns["sources"]):  # an empty batch still tells the attributes and their types
            yield self._batch({name: column[0:0] for name, column in columns.items()}, 0)
        for rows in _slices(list(columns.values())):
            yield self._batch({name: column[rows] for name, column in columns.items()}, rows.start)

    def tuples(self, edges: Iterable[Any]) -> Iterator[EdgeBatch]:
        start = width = 0
        for rows in in_lists(edges, _BATCH // 4):
            for position, row in enumerate(rows, start):
                is_sequence = isinstance(row, Sized) and not isinstance(row, str | bytes | Mapping | Set)
                length = len(row) if is_sequence else 0
                width = width or length
                if length != width or length not in (2, 3):
                    raise InputError(
                        f"edge {position} is {row!r}: all must be (source, target), "
                        "or all (source, target, weight)"
                    )
            columns = zip(*rows, strict=True)
            yield self._batch(dict(zip(("sources", "targets", "weight"), columns, strict=False)), start)
            start += len(rows)

    def vertices(self, vertices: Any) -> Iterator[VertexBatch]:
        ids = _sliceable(() if vertices is None else vertices)
        for rows in _slices([ids]):
            yield VertexBatch(self._ids(ids[rows], "vertices", rows.start))

    def _batch(self, columns: dict[str, Any], start: int) -> EdgeBatch:
        ends = [self._ids(columns.pop(name), name, start) for name in ("sources", "targets")]
        return EdgeBatch(
            ends[0], ends[1], {name: _attribute(name, column, start) for name, column in columns.items()}
        )

    def _ids(self, ids: Any, name: str, start: int) -> Ids:
        if (len(ids) == 0 and not isinstance(ids, np.ndarray)) or getattr(ids, "size", 1) == 0:
            return np.empty(0, np.int64)
        ids = native(ids)
        if not (isinstance(ids, np.ndarray) and ids.dtype.kind in "iu" and ids.ndim == 1):
            ids = _typed(ids, name, start)
        self._kinds.add(isinstance(ids, np.ndarray))
        if len(self._kinds) > 1:
            raise InputError(
                f"ids must be all integers or all text, and {name}[{start}] is of the other kind"
            )
        return ids


def in_lists(items: Iterable[Any], count: int) -> Iterator[list[Any]]:
    """Yield ids or edges in lists of about `count`, or of fewer where their text is long."""
    items = iter(items)
    size = 0
    held: list[Any] = []
    while some := list(itertools.islice(items, min(_SAMPLED, count))):
        held += some
        size += _bytes_of(some[0]) * len(some)
        if len(held) >= count or size >= _BATCH_BYTES:
            yield held
            held = []
            size = 0
    if held:
        yield held


def _slices(columns: list[Any]) -> Iterator[slice]:
    """Cut columns of one length into batches, by the bytes of a sample of their rows."""
    start = 0
    length = len(columns[0])
    while start < length:
        stop = start
        size = 0
        while stop < min(start + _BATCH, length) and size < _BATCH_BYTES:
            width = max(sum(_bytes_of(column[stop]) for column in columns), 1)
            step = min(max(_BATCH_BYTES // 16 // width, 1), _BATCH // 32)
            stop = stop + step
            size = size + step * width
        yield slice(start, stop)
        start = stop


def _bytes_of(item: Any) -> int:
    """Return roughly the bytes that an id, a number, a vector or an edge takes in an array."""
    item = item.as_py() if isinstance(item, pa.Scalar) else item
    if isinstance(item, np.ndarray | np.generic):
        return item.nbytes
    if isinstance(item, tuple | list):
        return sum(map(_bytes_of, item))
    return len(item) if isinstance(item, str | bytes) else 8


def native(column: Any) -> Any:
    """Return a NumPy array in this machine's byte order, or as an Arrow array if some of it is masked."""
    if not isinstance(column, np.ndarray):
        return column
    array = np.ma.getdata(column).astype(column.dtype.newbyteorder("="), copy=False)
    if column.dtype.names or not np.ma.is_masked(column):
        return array
    if column.ndim > 1:
        raise InputError("an edge's vector cannot be masked: fill it in first")
    return pa.array(array, mask=np.ma.getmaskarray(column), memory_pool=ARROW_MEMORY)


def _sliceable(column: Any) -> Any:
    if hasattr(column, "iloc"):  # a pandas index must not steer slicing
        return column.array if hasattr(column.array, "__arrow_array__") else column.to_numpy()
    return column if hasattr(column, "__getitem__") and not isinstance(column, dict) else list(column)


def _arrow(column: Any) -> Any:
    if not isinstance(column, pa.Array):
        column = (
            pa.chunked_array(column)
            if hasattr(column, "__arrow_c_stream__")
            else pa.array(column, memory_pool=ARROW_MEMORY)
        )
    column = column.combine_chunks(ARROW_MEMORY) if isinstance(column, pa.ChunkedArray) else column
    return decoded(column)


def _typed(ids: Any, name: str, start: int) -> Ids:
    try:
        try:
            array = _arrow(ids)
        except OverflowError:
            array = pa.array(ids, pa.uint64())
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise InputError(f"{name} must be all 64-bit integers or all text: {error}") from error
    if array.null_count:
        raise InputError(f"{name}[{start + array.is_null().index(True).as_py()}] is missing")
    if pa.types.is_integer(array.type):
        return to_numpy(array)
    if not is_text(array.type):
        raise InputError(f"{name} must be integers or text, not {array.type}: convert them first")
    return array


def _attribute(name: str, column: Any, start: int) -> Any:
    """Return numbers, vectors and records as a NumPy array, and any other attribute as an Arrow array."""
    column = native(column)
    if not isinstance(column, np.ndarray) or column.dtype.kind in "OSUTmM":
        try:
            array = _arrow(column)
        except (pa.ArrowException, OverflowError) as error:
            raise InputError(f"the {name} column must hold values of one type: {error}") from error
        if name != "weight" and not pa.types.is_nested(array.type):
            return array
        if array.null_count:
            raise InputError(f"the {name} of edge {start + array.is_null().index(True).as_py()} is missing")
        if has_null_booleans(array):
            raise InputError(f"the {name} column has nulls among its booleans: fill them in first")
        column = to_numpy(array) if len(array) else np.empty(0)
    if column.dtype.hasobject:
        raise InputError(f"the {name} column must hold numbers, not text or other objects")
    widened = name == "weight" and not (column.ndim == 1 and column.dtype.name in NARROW_TYPES)
    return float_weights(column) if widened else column
