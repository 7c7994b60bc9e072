"""How NumPy code and programs read integers with nulls: as float64 with NaN, as in pandas.

The rule is the same for a whole column, so its nulls are looked for on all workers before it is read.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from kvgraph.arrays.arrow import deserialize, vector_items
from kvgraph.graph.columns import VertexColumn
from kvgraph.runtime.context import ExecutionContext

#: A place in a nested type: the names of the fields that lead to it.
Path = tuple[str, ...]


def find_nulls(ctx: ExecutionContext, columns: Mapping[str, VertexColumn]) -> None:
    """Set `read_as` on each column that has a null among its integers. Every worker must call this."""
    suspects = {
        name: column
        for name, column in columns.items()
        if not column.is_plain and any(True for _ in _integers(pa.nulls(0, column.kind)))
    }
    if not suspects:
        return
    everyones = ctx.comm.all_gather({name: _null_paths(column) for name, column in suspects.items()})
    for name, column in suspects.items():
        paths = {tuple(path) for found in everyones for path in found[name]}
        column.read_as = pa.field(name, _with_floats(column.kind, paths)) if paths else None


def _null_paths(column: VertexColumn) -> list[Path]:
    """Return the places in the column's type where this worker has a null integer."""
    known = column.null_paths
    for block in column.all_blocks():
        if block not in known:
            chunks = deserialize(block.get()[0]).column(0).chunks
            known[block] = {path for chunk in chunks for path, part in _integers(chunk) if part.null_count}
    return sorted({path for block in column.all_blocks() for path in known[block]})


def _integers(array: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The integer arrays that an array of numbers, records or vectors consists of."""
    kind = array.type
    if pa.types.is_struct(kind):
        for field, part in zip(kind, array.flatten(), strict=True):
            yield from _integers(part, (*path, field.name))
    elif pa.types.is_fixed_size_list(kind):
        yield from _integers(vector_items(array), path)
    elif pa.types.is_integer(kind):
        yield path, array


def _with_floats(kind: Any, paths: set[Path], path: Path = ()) -> Any:
    if pa.types.is_struct(kind):
        return pa.struct(
            [(field.name, _with_floats(field.type, paths, (*path, field.name))) for field in kind]
        )
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(_with_floats(kind.value_type, paths, path), kind.list_size)
    return pa.float64() if path in paths else kind
