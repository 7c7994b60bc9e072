"""Conditions and mappings: a user's NumPy function of many vertices at once, and what may stand for one."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.engine.result import Result
from kvgraph.errors import InputError, KvgraphError, ProgramError
from kvgraph.graph.arrow import POOL, to_arrow, to_numpy
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.dictionary import unified
from kvgraph.graph.nulls import find_nulls
from kvgraph.operators.deriving import by_partition, for_all, make_column
from kvgraph.stores.job import Job
from kvgraph.stores.messages import ItemType
from kvgraph.usercode import UserCode


class Rows:
    """Some vertices or edges. `rows.name` and `rows["name"]` are read-only arrays, fetched on first use."""

    def __init__(self, what: str, names: Iterable[str], count: int, fetch: Callable[[str], Any]) -> None:
        self.__what, self.__names, self.__count, self.__fetch = what, list(names), count, fetch
        self.__fetched: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return self.__count

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.__names:
            raise InputError(f"the {self.__what} have no column {name!r}; they have {self.__names}")
        if name not in self.__fetched:
            self.__fetched[name] = self.__fetch(name).view()
            self.__fetched[name].flags.writeable = False
        return self.__fetched[name]

    def __getattr__(self, name: str) -> np.ndarray:
        if name.startswith("__"):
            raise AttributeError(name)
        return self[name]


def evaluate(function: Callable[[Rows], Any], rows: Rows) -> Any:
    """Call a user's function, and return a new NumPy array of numbers or an Arrow array, an item a row."""
    try:
        found = function(rows)
    except KvgraphError:
        raise
    except Exception as error:
        code = UserCode(function)
        advice = "\nIt gets whole arrays: write &, |, ~ and np.where for and, or, not and if."
        raise ProgramError(
            f"{getattr(function, '__name__', 'the function')} failed: {type(error).__name__}: {error}\n"
            f"{code.place(error) or code.definition}{advice if 'truth value' in str(error) else ''}"
        ) from error
    return _column(found, len(rows))


def _column(found: Any, count: int) -> Any:
    if found is None:
        raise InputError("the function returned None: it must return an array with an item for each row")
    try:
        if isinstance(found, pa.ChunkedArray):
            found = found.combine_chunks(POOL)
        if np.ma.isMaskedArray(found) and found.ndim and found.dtype.kind in "biuf":
            found = _with_nulls(found)
        if np.isscalar(found):
            found = np.full(count, found)
        if isinstance(found, list) and found:  # NumPy would turn None and numbers among text into text
            found = pa.array(found, memory_pool=POOL)
            numbers = pa.types.is_primitive(found.type) and not found.null_count
            found = to_numpy(found) if numbers else found
        if not isinstance(found, pa.Array):
            found = np.array(found, order="C")
            if found.dtype.kind in "OUSTmM":
                found = pa.array(found.tolist() if found.dtype.kind == "T" else found, memory_pool=POOL)
        length = len(found)
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"the values do not make a column: {error}") from error
    if length != count:
        raise InputError(f"got {length} values for {count} rows: a function must treat each row on its own")
    return found


def _with_nulls(masked: Any) -> Any:
    """A masked array as an Arrow array, in which what is masked is null."""
    array = to_arrow(masked.data.reshape(-1), valid=~np.ma.getmaskarray(masked).reshape(-1))
    for extent in reversed(masked.shape[1:]):
        array = pa.FixedSizeListArray.from_arrays(array, extent)
    return array


def as_mask(found: Any, role: str) -> np.ndarray:
    """Booleans for NumPy. A null is false."""
    mask = to_numpy(found) if isinstance(found, pa.Array) else found
    if len(mask) and (getattr(mask, "dtype", None) != np.bool_ or mask.ndim != 1):
        raise InputError(f"{role} must be true or false for each row: write a comparison, such as x > 0")
    return mask.astype(bool, copy=False) if len(mask) else np.zeros(0, bool)


def row_type(array: np.ndarray) -> np.dtype[Any]:
    """The dtype of an array's rows."""
    return np.dtype((array.dtype, array.shape[1:]))


def no_items(column: VertexColumn) -> np.ndarray:
    """An empty array of what `items` gives."""
    return column.only().to_numpy()


def items(column: VertexColumn, partition: int) -> np.ndarray:
    """A partition's items as one array: of objects, if they are text or vary in length."""
    if column.is_plain and column.kind.varying:
        return column.only(partition).to_numpy()
    return np.asarray(column.get(partition))


def vertex_rows(graph: Contents, partition: int | None) -> Rows:
    """A partition's vertices, or none."""
    layout, columns = graph.layout, {"id": graph.ids, **graph.attributes}
    start, size = (0, 0) if partition is None else (layout.start(partition), layout.size(partition))

    def fetch(name: str) -> np.ndarray:
        if name not in columns:
            return np.arange(start, start + size)
        return no_items(columns[name]) if partition is None else items(columns[name], partition)

    return Rows("vertices", dict.fromkeys(["id", "index", *columns]), size, fetch)


def vertex_column(job: Job, graph: Contents, given: Any) -> VertexColumn:
    """A column from a function, an attribute's name, a result, an array by index or a number."""
    layout = graph.layout
    if isinstance(given, Result):
        return given.column_for(graph)
    if isinstance(given, str):
        if given not in (columns := {"id": graph.ids, **graph.attributes}):
            raise InputError(f"the graph has no vertex attribute {given!r}; it has {list(graph.attributes)}")
        return columns[given]
    if not (callable(given) or np.isscalar(given)):
        if not isinstance(given, np.ndarray | list | pa.Array | pa.ChunkedArray):
            raise InputError(
                "expected a function, an attribute's name, a result, an array by index or a number, not "
                f"{type(given).__name__}: kg.join matches a table or a dict by id"
            )
        if len(given) != layout.num_vertices:
            raise InputError(f"got {len(given)} values for {layout.num_vertices} vertices")

    find_nulls(job, graph.attributes if callable(given) else {})

    def compute(partition: int | None) -> VertexColumn:
        rows = vertex_rows(graph, partition)
        if callable(given):
            found = evaluate(given, rows)
        else:
            start = layout.start(partition or 0)
            found = _column(given if np.isscalar(given) else given[start : start + len(rows)], len(rows))
        column = VertexColumn(
            found.type if isinstance(found, pa.Array) else ItemType.parse(row_type(found)), {}
        )
        if partition is not None:
            column.put(job.shelf, partition, column.kind.column(found) if column.is_plain else found)
        return column

    return _joined(job, graph, by_partition(job, layout, compute)) if layout.partitions else compute(None)


def _joined(job: Job, graph: Contents, parts: dict[int, VertexColumn]) -> VertexColumn:
    """One column, even if the types differ: a partition may have had only None, say."""
    kinds = for_all(job, {partition: part.kind for partition, part in parts.items()})
    if len({str(kind) for kind in kinds}) == 1:
        return VertexColumn(
            kinds[0], {partition: part.blocks[partition] for partition, part in parts.items()}
        )
    schema = unified([pa.schema([("value", VertexColumn(kind, {}).arrow_type)]) for kind in kinds])
    column = VertexColumn(schema.field(0).type, {})
    try:
        by_partition(
            job, graph.layout, lambda p: column.put(job.shelf, p, parts[p].arrow(p).cast(column.kind))
        )
    except pa.ArrowException as error:
        raise InputError(f"the values do not make a column: {error}") from error
    return column


def vertex_mask(job: Job, graph: Contents, given: Any, role: str) -> VertexColumn:
    """What `vertex_column` takes, if it is true or false; or a set of ids."""
    if not isinstance(given, set | frozenset):
        column = vertex_column(job, graph, given)
        return make_column(job, graph.layout, bool, lambda p: as_mask(items(column, p), role))

    def members(partition: int) -> list[bool]:
        return [vertex in given for vertex in items(graph.ids, partition).tolist()]

    mask = make_column(job, graph.layout, bool, members)
    if missing := len(given) - sum(for_all(job, {p: int(mask.get(p).sum()) for p in mask.blocks})):
        raise InputError(f"{role} has {missing:,} ids that are not in the graph")
    return mask
