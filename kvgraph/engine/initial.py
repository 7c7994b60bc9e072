"""What `initial=` means: the values that a run's vertices start with."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from kvgraph.arrays.arrow import to_numpy
from kvgraph.arrays.cutting import BLOCK_BYTES
from kvgraph.arrays.items import Column, ItemType, concatenate
from kvgraph.arrays.objects import encode
from kvgraph.arrays.time_operands import time_operand
from kvgraph.errors import InputError, KvgraphWarning, warn_caller
from kvgraph.graph.build.source import VertexBatch
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents, column_digest
from kvgraph.graph.lookup import indexes_of
from kvgraph.graph.matching import matched, refuse_lacking, values_for
from kvgraph.graph.nulls import find_nulls
from kvgraph.graph.result import Result
from kvgraph.io.frames import is_table
from kvgraph.io.vertices import read_for_graph
from kvgraph.runtime.context import ExecutionContext


class InitialValues:
    """The first values of a run's vertices.

    `initial=` may be a constant, an array by index, a dict by id, a vertex attribute's name, or an earlier
    result, its table or its file. For records it may also be a dict of those, by field. `default` is for the
    vertices that it has no value for, or a null.
    """

    def __init__(
        self, ctx: ExecutionContext, graph: Contents, kind: ItemType, given: Any, default: Any = None
    ) -> None:
        self._graph = graph
        self._kind = kind
        #: A column of one item, or None without a default.
        self._default = None if default is None else _one_default(kind, default)
        #: A constant, an array, a column, or None for zeros. With `_by_id`, it is for the other vertices.
        self._given = default if given is None else given
        #: For a dict by field: each field's own first values.
        self._fields: dict[str, InitialValues] = {}
        #: For a dict by id: its vertices' indexes, ascending, and their values.
        self._by_id: tuple[np.ndarray, Column] | None = None
        if isinstance(given, Mapping):
            self._take_dict(ctx, given, default)
        elif isinstance(given, str) and given in graph.attributes:
            self._given = graph.attributes[given]
        elif isinstance(given, Result):
            self._given = values_for(ctx, graph, given, default)
        elif isinstance(given, str) and kind.timeline and kind.timeline.is_constant(given):
            self._given = given  # ISO text, and no file's name
        elif isinstance(given, str | os.PathLike) or is_table(given):
            self._given = _read_values(ctx, graph, kind, given)
            if default is None:
                refuse_lacking(ctx, graph, self._given)
        elif self._is_array and len(given) != graph.partitioning.num_vertices:
            raise InputError(
                f"initial has {len(given)} values for {graph.partitioning.num_vertices} vertices"
            )
        elif np.ma.isMaskedArray(given) and any(np.ma.getmaskarray(given).tobytes()):
            raise InputError("initial has masked items: give them a value with its .filled(value)")
        if isinstance(self._given, VertexColumn) and default is None:
            name = given if isinstance(given, str) else "initial"
            find_nulls(ctx, {name: self._given})

    def _take_dict(self, ctx: ExecutionContext, given: Mapping[Any, Any], default: Any) -> None:
        """A dict is a constant where values are objects. Otherwise its keys are all fields, or else ids."""
        kind = self._kind
        if kind.packed:
            _doubt_constant(ctx, self._graph, given)
        elif given and given.keys() <= set(kind.dtype.names or ()):
            for name in given if self._default is None else kind.dtype.names or ():
                own = None if self._default is None else self._default[name][0]
                field = kind.field_type(name)
                if field.timeline:
                    own = time_operand(own, field.timeline)
                self._fields[name] = InitialValues(ctx, self._graph, field, given.get(name), own)
        else:
            self._by_id = _by_id(ctx, self._graph, kind, given)
            self._given = _default_of(given, kind) if default is None else default

    @property
    def column(self) -> VertexColumn:
        """The first values, where they were given as a column."""
        assert isinstance(self._given, VertexColumn)
        return self._given

    @property
    def _is_array(self) -> bool:
        return isinstance(self._given, np.ndarray) and self._given.ndim > len(self._kind.dtype.shape)

    def __call__(self, partition: int, start: int, stop: int) -> Column:
        """Return the first values of a partition's local vertices from `start` to `stop`."""
        values = self._unlisted(partition, start, stop)
        if self._by_id is None:
            return values
        indexes, items = self._by_id
        first = self._graph.partitioning.start(partition) + start
        low, high = indexes.searchsorted([first, first + len(values)]).tolist()
        # Lists cannot be assigned in place, so each vertex picks from the unlisted values and the dict's.
        picks = np.arange(len(values))
        picks[indexes[low:high] - first] = len(values) + np.arange(high - low)
        return concatenate([values, items[low:high]])[picks]

    def _unlisted(self, partition: int, start: int, stop: int) -> Column:
        """Return the values of those vertices, as they are without any dict by id."""
        kind = self._kind
        given = self._given
        if given is None or self._fields:
            values = kind.zeros(stop - start)
            for name, part in self._fields.items():
                values[name] = part(partition, start, stop)
            return values
        if isinstance(given, VertexColumn):
            rows = slice(start, stop)
            if self._default is not None and (kind.timeline or not given.is_plain):
                return self._filled(given.arrow(partition, rows), self._default)
            if kind.varying and not given.is_plain:
                items = given.arrow(partition, rows).to_pylist()
            else:
                items = self._on_timeline(given.get(partition, rows=rows))
        elif self._is_array:
            first = self._graph.partitioning.start(partition)
            items = given[first + start : first + stop]
        else:
            one = kind.accepted([given])
            return one[np.zeros(stop - start, np.int64)] if kind.varying else one.repeat(stop - start, axis=0)
        if kind.packed and isinstance(items, np.ndarray):
            items = items.tolist()
        return kind.accepted(items).copy()

    def _on_timeline(self, items: Column) -> Column:
        """Return items of the column that was given, on the values' timeline if they have one."""
        timeline = self._kind.timeline
        if timeline is None:
            return items
        return time_operand(timeline.column("initial", items, self.column.arrow_type), timeline)

    def _filled(self, array: Any, default: Column) -> Column:
        """Return an Arrow array as values, with the default for its nulls."""
        kind = self._kind
        present = array.drop_null() if array.null_count else array
        values = kind.zeros(0)
        if len(present):
            values = kind.accepted(
                present.to_pylist() if kind.varying else self._on_timeline(to_numpy(present))
            )
        if not array.null_count:
            return values
        is_valid = to_numpy(array.is_valid())
        return concatenate([default, values])[np.cumsum(is_valid) * is_valid]

    def default(self) -> Column:
        """Return the value of a vertex that the run creates: the default, a constant, or else zeros."""
        if self._default is not None:
            return self._default
        if self._fields:
            value = self._kind.zeros(1)
            for name, part in self._fields.items():
                value[name] = part.default()
            return value
        varies = isinstance(self._given, VertexColumn) or self._is_array
        return self._kind.zeros(1) if varies else self._unlisted(0, 0, 1)

    def digest(self, partition: int) -> bytes:
        """Return what a checkpoint compares, to know that a run started from the same values."""
        if self._default is None:
            return self._given_digest(partition)
        return self._given_digest(partition) + encode(self._kind.flatten(self._default))

    def _given_digest(self, partition: int) -> bytes:
        if self._fields:
            return b"".join(name.encode() + part.digest(partition) for name, part in self._fields.items())
        if isinstance(self._given, VertexColumn):
            return column_digest(self._given, partition)
        count = self._graph.partitioning.size(partition) if self._is_array or self._by_id else 1
        step = max(BLOCK_BYTES // self._kind.dtype.itemsize, 1)
        parts = (
            encode(self._kind.flatten(self(partition, start, min(start + step, count))))
            for start in range(0, count, step)
        )
        return next(parts) if count <= step else b"".join(map(xxhash.xxh3_128_digest, parts))


def _one_default(kind: ItemType, default: Any) -> Column:
    try:
        return kind.accepted([default])
    except InputError as error:
        raise InputError(f"default= (--default) must be one value: {error}") from None


def _read_values(ctx: ExecutionContext, graph: Contents, kind: ItemType, data: Any) -> VertexColumn:
    """Return the values in a result's table or file by vertex, with a null for each that has no row."""
    if isinstance(data, str) and not os.path.exists(os.path.expanduser(data)):
        raise InputError(
            f"the graph has no vertex attribute {data!r}; it has {list(graph.attributes)}. Nor is that a file"
        )

    def batches() -> Iterator[VertexBatch]:
        for batch in read_for_graph(ctx, graph, data):
            yield VertexBatch(batch.ids, {"value": _value_column(kind, batch.attributes)})

    columns = matched(ctx, graph, batches())
    if not columns:
        raise InputError("initial is a table without rows")
    return columns["value"]


def _value_column(kind: ItemType, columns: dict[str, Any]) -> Any:
    """Return the values among a table's columns. A result writes a record's fields as columns."""
    fields = kind.dtype.names or ()
    names = [f"value_{field}" if f"value_{field}" in columns else field for field in fields]
    if fields and columns.keys() >= set(names):
        return pa.StructArray.from_arrays([columns[name] for name in names], list(fields))
    if "value" in columns:
        return columns["value"]
    if len(columns) == 1 and not fields:
        (column,) = columns.values()
        return column
    raise InputError(
        f"initial must have the columns {names or ['value']} beside its ids, not {list(columns)}"
    )


def _default_of(given: Mapping[Any, Any], kind: ItemType) -> Any:
    """Return a defaultdict's value for a missing id, or None for any other dict."""
    factory = getattr(given, "default_factory", None)
    if not factory:
        return None
    return list(factory()) if kind.varying else factory()


def _by_id(
    ctx: ExecutionContext, graph: Contents, kind: ItemType, given: Mapping[Any, Any]
) -> tuple[np.ndarray, Column]:
    """Return the ascending indexes of a dict's ids, and their values."""
    try:
        indexes = indexes_of(ctx, graph, list(given))
    except InputError as error:
        subject = "initial"
        fields = kind.dtype.names
        unknown = [key for key in given if isinstance(key, str) and key not in fields] if fields else []
        if unknown:  # it may have been meant as a dict by field
            subject = f"initial names the field {unknown[0]!r}, and the values are {kind}; or it"
        raise InputError(f"{subject} is a dict by id, and {error}") from None
    order = indexes.argsort()
    values = list(given.values())
    return indexes[order], kind.accepted([values[position] for position in order])


def _doubt_constant(ctx: ExecutionContext, graph: Contents, given: Mapping[Any, Any]) -> None:
    """Warn if a dict that is every vertex's first value has ids as keys, and so may be meant by id."""
    with suppress(InputError):
        if len(indexes_of(ctx, graph, list(given))):
            warn_caller(
                "the values are objects, so every vertex starts with this whole dict, though its keys are "
                "ids. To give each its own, pass an array of objects by index",
                KvgraphWarning,
            )
