"""Conditions and mappings: a user's NumPy function of many vertices at once, and what may stand for one."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import ARROW_MEMORY, to_arrow, to_numpy
from kvgraph.arrays.cutting import BLOCK_BYTES, Items
from kvgraph.arrays.items import ItemType
from kvgraph.compiler.usercode import UserCode
from kvgraph.errors import InputError, KvgraphError, ProgramError
from kvgraph.graph.build.dictionary import unified
from kvgraph.graph.columns import VertexColumn, items, no_items, row_type, spans
from kvgraph.graph.contents import Contents
from kvgraph.graph.deriving import by_partition, for_all, make_column
from kvgraph.graph.edge_types import TIME_OF_DAY, clock_of, stored_to_arrow
from kvgraph.graph.nulls import find_nulls
from kvgraph.graph.result import Result
from kvgraph.io.filters import comparable_scalar
from kvgraph.io.time_formats import TIME_ADVICE
from kvgraph.operators.row_arrays import RowArray, arrow_times, row_array, wide_type
from kvgraph.runtime.context import ExecutionContext

#: A function is first tried on this number of vertices, to learn how wide its items are.
_PROBE_ROWS = 256


class Rows:
    """Some vertices or edges. `rows.name` and `rows["name"]` are read-only arrays, fetched on first use.

    `clocks` has the time zone of each column that has one. `filled(name, fill)` is `fetch` without nulls.
    """

    def __init__(
        self,
        what: str,
        names: Iterable[str],
        count: int,
        fetch: Callable[[str], np.ndarray],
        clocks: Mapping[str, str | None],
        filled: Callable[[str, Any], np.ndarray],
    ) -> None:
        self.__what = what
        self.__names = list(names)
        self.__count = count
        self.__fetch = fetch
        self.__clocks = clocks
        self.__filled = filled
        #: The columns that have been read: as they are stored, and as the function has them.
        self.__stored: dict[str, np.ndarray] = {}
        self.__shown: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return self.__count

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.__names:
            raise InputError(f"the {self.__what} have no column {name!r}; they have {self.__names}")
        if name not in self.__shown:
            self.__stored[name] = self.__fetch(name)
            self.__shown[name] = row_array(self.__stored[name], self.__clocks.get(name))
        return self.__shown[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name == "attribute" and name not in self.__names:
            return self.__attribute
        return self[name]

    def __attribute(self, name: str, fill: Any = None) -> np.ndarray:
        """Return a column, with `fill` for its nulls."""
        if fill is None or name not in self.__names:
            return self[name]
        return row_array(self.__filled(name, fill), self.__clocks.get(name))

    def _as_stored(self, found: Any) -> Any:
        """Return what a function gave. A column that it only handed back has its own type again."""
        for name, shown in self.__shown.items():
            if found is shown:
                clock = self.__clocks.get(name)
                stored = self.__stored[name]
                if clock == TIME_OF_DAY and stored.dtype.hasobject:  # a vertex's are Python's own
                    return pa.array(stored, pa.time64("us"), memory_pool=ARROW_MEMORY)
                return stored_to_arrow(stored, clock) if clock else stored
        return found


def evaluate(function: Callable[[Rows], Any], rows: Rows) -> Any:
    """Call a user's function, and return a new NumPy array of numbers or an Arrow array, an item a row."""
    try:
        found = function(rows)
    except KvgraphError:
        raise
    except Exception as error:
        code = UserCode(function)
        raise ProgramError(
            f"{getattr(function, '__name__', 'the function')} failed: {type(error).__name__}: {error}\n"
            f"{code.place(error) or code.definition}{_advice(error)}"
        ) from error
    return _column(rows._as_stored(found), len(rows))


def _advice(error: Exception) -> str:
    """Return a line to add to one of NumPy's errors, or nothing."""
    if "truth value" in str(error):
        return "\nIt gets whole arrays: write &, |, ~ and np.where for and, or, not and if."
    if re.match(r"ufunc '(invert|bitwise_\w+)' not supported", str(error)):
        return "\n&, | and ~ take no floats. Put each comparison in parentheses."
    if re.search(r"'str'|dtype\('O'\)", str(error)) and re.search(r"'datetime\.|M8\[", str(error)):
        return f"\n{TIME_ADVICE}"
    return ""


def _column(found: Any, count: int) -> Any:
    """Return what a function gave as a NumPy or an Arrow array, which must have `count` items."""
    if found is None:
        raise InputError("the function returned None: it must return an array with an item for each row")
    try:
        found = _as_array(found, count)
        length = len(found)
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"the values do not make a column: {error}") from error
    if length != count:
        raise InputError(f"got {length} values for {count} rows: a function must treat each row on its own")
    return found


def _as_array(found: Any, count: int) -> Any:
    """Return numbers without nulls as a NumPy array, and anything else as an Arrow array."""
    if isinstance(found, pa.Array):
        return found
    if isinstance(found, pa.ChunkedArray):
        return found.combine_chunks(ARROW_MEMORY)
    if isinstance(found, RowArray) and found.zone and found.ndim == 1:
        return arrow_times(found.copy(), found.zone)
    if np.ma.isMaskedArray(found) and found.ndim and found.dtype.kind in "biuf":
        return _with_nulls(found)
    if np.isscalar(found):
        found = np.full(count, found)
    elif isinstance(found, list) and found:  # NumPy would turn None and numbers among text into text
        array = pa.array(found, memory_pool=ARROW_MEMORY)
        if array.null_count or not pa.types.is_primitive(array.type):
            return array
        found = to_numpy(array)
    return _from_numpy(np.array(found, order="C"))


def _from_numpy(array: np.ndarray) -> Any:
    """Return objects, text and times as an Arrow array, and numbers as they are."""
    if array.dtype == "m8[D]":  # Arrow has no unit of days
        array = array.astype("m8[s]")
    if array.dtype.kind == "T":
        return pa.array(array.tolist(), memory_pool=ARROW_MEMORY)
    if array.dtype.kind in "OUSmM":
        return pa.array(array, memory_pool=ARROW_MEMORY)
    return array


def _with_nulls(masked: Any) -> Any:
    """A masked array as an Arrow array, in which what is masked is null."""
    array = to_arrow(np.asarray(masked.data).reshape(-1), valid=~np.ma.getmaskarray(masked).reshape(-1))
    for extent in reversed(masked.shape[1:]):
        array = pa.FixedSizeListArray.from_arrays(array, extent)
    return array


def as_mask(found: Any, role: str) -> np.ndarray:
    """Return which rows meet a condition. As in SQL, a row for which it is null does not."""
    mask = to_numpy(found, fill=False) if isinstance(found, pa.Array) else found
    if len(mask) and (getattr(mask, "dtype", None) != np.bool_ or mask.ndim != 1):
        raise InputError(f"{role} must be true or false for each row: write a comparison, such as x > 0")
    return mask.astype(bool, copy=False) if len(mask) else np.zeros(0, bool)


def vertex_rows(graph: Contents, partition: int, rows: slice) -> Rows:
    """Some of a partition's vertices, or none."""
    columns = {"id": graph.ids, **graph.attributes}
    start = graph.partitioning.start(partition)

    def fetch(name: str) -> np.ndarray:
        if name not in columns:
            return np.arange(start + rows.start, start + rows.stop)
        return items(columns[name], partition, rows) if rows.stop else no_items(columns[name])

    def filled(name: str, fill: Any) -> np.ndarray:
        if name not in columns or columns[name].is_plain:
            return fetch(name)
        column = columns[name]
        array = column.arrow(partition, rows) if rows.stop else pa.nulls(0, column.kind)
        return without_nulls(array, fill)

    names = dict.fromkeys(["id", "index", *columns])
    clocks = {name: clock_of(column.kind) for name, column in columns.items() if not column.is_plain}
    return Rows("vertices", names, rows.stop - rows.start, fetch, clocks, filled)


def without_nulls(array: Any, fill: Any) -> np.ndarray:
    """Return an Arrow array for NumPy, with `fill` in place of its nulls."""
    if pa.types.is_nested(array.type):
        return to_numpy(array, fill)
    return to_numpy(array.fill_null(comparable_scalar(fill, array.type).cast(array.type)))


def widening_bytes(dtype: np.dtype[Any]) -> int:
    """Return the bytes of the copy that a function gets of an item with narrow integers, or else 0."""
    wide = wide_type(dtype)
    return 0 if wide == dtype else wide.itemsize


def vertex_column(ctx: ExecutionContext, graph: Contents, given: Any) -> VertexColumn:
    """Return a column from a function, an attribute's name, a result, an array by index or a number."""
    if isinstance(given, Result):
        return given.column_for(graph)
    if isinstance(given, str):
        columns = {"id": graph.ids, **graph.attributes}
        if given not in columns:
            raise InputError(f"the graph has no vertex attribute {given!r}; it has {list(graph.attributes)}")
        return columns[given]
    if callable(given):
        find_nulls(ctx, graph.attributes)
        read = [graph.ids, *graph.attributes.values()]
        return _computed(ctx, graph, lambda p, rows: evaluate(given, vertex_rows(graph, p, rows)), read)
    if np.isscalar(given):
        return _computed(ctx, graph, lambda _, rows: _column(given, rows.stop - rows.start), [])
    if not isinstance(given, np.ndarray | list | pa.Array | pa.ChunkedArray):
        raise InputError(
            "expected a function, an attribute's name, a result, an array by index or a number, not "
            f"{type(given).__name__}: kg.join matches a table or a dict by id"
        )
    if len(given) != graph.partitioning.num_vertices:
        raise InputError(f"got {len(given)} values for {graph.partitioning.num_vertices} vertices")

    def part_of_array(partition: int, rows: slice) -> Items:
        start = graph.partitioning.start(partition)
        return _column(given[start + rows.start : start + rows.stop], rows.stop - rows.start)

    return _computed(ctx, graph, part_of_array, [])


def _computed(
    ctx: ExecutionContext, graph: Contents, compute: Callable[[int, slice], Items], read: list[VertexColumn]
) -> VertexColumn:
    """Return the column of `compute(partition, rows)`, which may read the columns in `read`."""
    partitioning = graph.partitioning
    if not partitioning.partitions:
        return _column_for(compute(0, slice(0, 0)))
    widening = sum(widening_bytes(row_type(no_items(column))) for column in read)

    # A few rows tell how wide the new items are, which decides how many can be made at once.
    width = 0
    is_large = partitioning.partitions > 1 and partitioning.size(0) > _PROBE_ROWS
    if is_large and partitioning.owner(0) == ctx.comm.rank:
        first_span = spans(read, 0, partitioning.size(0), widening)[0]
        count = min(first_span.stop, _PROBE_ROWS)
        width = compute(0, slice(0, count)).nbytes // count
    width = max(ctx.comm.all_gather(width))
    ctx.expect_blocks(min(width << partitioning.bits, BLOCK_BYTES))

    def store(partition: int) -> list[VertexColumn]:
        parts = []
        for rows in spans(read, partition, partitioning.size(partition), width + widening):
            found = compute(partition, rows)
            part = _column_for(found)
            part.put(ctx.allocator, partition, part.kind.column(found) if part.is_plain else found)
            parts.append(part)
        return parts

    return _joined(ctx, graph, by_partition(ctx, partitioning, store))


def _column_for(found: Items) -> VertexColumn:
    return VertexColumn(found.type if isinstance(found, pa.Array) else ItemType.parse(row_type(found)), {})


def _joined(ctx: ExecutionContext, graph: Contents, parts: dict[int, list[VertexColumn]]) -> VertexColumn:
    """Return the parts as one column. Their types may differ: a span may have had only None, say."""
    found = for_all(ctx, {partition: [part.kind for part in own] for partition, own in parts.items()})
    kinds = list({str(kind): kind for own in found for kind in own}.values())
    if len(kinds) == 1:
        blocks = {p: [block for part in own for block in part.blocks[p]] for p, own in parts.items()}
        return VertexColumn(kinds[0], blocks)
    schema = unified([pa.schema([("value", VertexColumn(kind, {}).arrow_type)]) for kind in kinds])
    column = VertexColumn(schema.field(0).type, {})

    def convert(partition: int) -> None:
        chunks = (chunk for part in parts[partition] for chunk in part.arrow_chunks(partition))
        column.write(ctx.allocator, partition, (chunk.cast(column.kind) for chunk in chunks))

    try:
        by_partition(ctx, graph.partitioning, convert)
    except pa.ArrowException as error:
        raise InputError(f"the values do not make a column: {error}") from error
    return column


def vertex_mask(ctx: ExecutionContext, graph: Contents, given: Any, role: str) -> VertexColumn:
    """Return a boolean column from a set of ids, or from anything that `vertex_column` takes."""
    if not isinstance(given, set | frozenset):
        column = vertex_column(ctx, graph, given)

        def met(partition: int) -> np.ndarray:
            return as_mask(items(column, partition) if column.is_plain else column.arrow(partition), role)

        return make_column(ctx, graph.partitioning, bool, met)

    def members(partition: int) -> list[bool]:
        return [
            vertex in given for ids in graph.ids.arrow_chunks(partition) for vertex in to_numpy(ids).tolist()
        ]

    mask = make_column(ctx, graph.partitioning, bool, members)
    if missing := len(given) - sum(for_all(ctx, {p: int(mask.get(p).sum()) for p in mask.blocks})):
        raise InputError(f"{role} has {missing:,} ids that are not in the graph")
    return mask
