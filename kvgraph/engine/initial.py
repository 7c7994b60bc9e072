"""What `initial=` means: the values that a run's vertices start with."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import xxhash

from kvgraph.arrays.cutting import BLOCK_BYTES
from kvgraph.arrays.items import Column, ItemType, concatenate
from kvgraph.arrays.objects import encode
from kvgraph.errors import InputError, KvgraphWarning, warn_caller
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents, column_digest
from kvgraph.graph.lookup import indexes_of
from kvgraph.graph.matching import values_for
from kvgraph.graph.nulls import find_nulls
from kvgraph.graph.result import Result
from kvgraph.runtime.context import ExecutionContext


class InitialValues:
    """The first values of a run's vertices.

    `initial=` may be a constant, an array by index, a dict by id, a vertex attribute's name or an earlier
    result. For records it may also be a dict of those, by field.
    """

    def __init__(self, ctx: ExecutionContext, graph: Contents, kind: ItemType, given: Any) -> None:
        self._graph = graph
        self._kind = kind
        #: A constant, an array, a column, or None for zeros. With `_by_id`, it is for the other vertices.
        self._given = given
        #: For a dict by field: each field's own first values.
        self._fields: dict[str, InitialValues] = {}
        #: For a dict by id: its vertices' indexes, ascending, and their values.
        self._by_id: tuple[np.ndarray, Column] | None = None
        if isinstance(given, Mapping):
            self._take_dict(ctx, given)
        elif isinstance(given, str):
            self._given = _attribute(graph, given)
        elif isinstance(given, Result):
            self._given = values_for(ctx, graph, given)
        elif self._is_array and len(given) != graph.partitioning.num_vertices:
            raise InputError(
                f"initial has {len(given)} values for {graph.partitioning.num_vertices} vertices"
            )
        elif np.ma.isMaskedArray(given) and any(np.ma.getmaskarray(given).tobytes()):
            raise InputError("initial has masked items: give them a value with its .filled(value)")
        if isinstance(self._given, VertexColumn):
            name = given if isinstance(given, str) else "initial"
            find_nulls(ctx, {name: self._given})

    def _take_dict(self, ctx: ExecutionContext, given: Mapping[Any, Any]) -> None:
        """A dict is a constant where values are objects. Otherwise its keys are all fields, or else ids."""
        kind = self._kind
        if kind.packed:
            _doubt_constant(ctx, self._graph, given)
        elif given and given.keys() <= set(kind.dtype.names or ()):
            for name, part in given.items():
                self._fields[name] = InitialValues(ctx, self._graph, ItemType(kind.dtype[name]), part)
        else:
            self._by_id = _by_id(ctx, self._graph, kind, given)
            self._given = _default_of(given, kind)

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
            if kind.varying and not given.is_plain:
                items = given.arrow(partition, rows).to_pylist()
            else:
                items = given.get(partition, rows=rows)
        elif self._is_array:
            first = self._graph.partitioning.start(partition)
            items = given[first + start : first + stop]
        else:
            one = kind.column([given])
            return one[np.zeros(stop - start, np.int64)] if kind.varying else one.repeat(stop - start, axis=0)
        if kind.packed and isinstance(items, np.ndarray):
            items = items.tolist()
        return kind.column(items).copy()

    def default(self) -> Column:
        """Return the value of a vertex that a message or an edge creates: a constant, or else zeros."""
        if self._fields:
            value = self._kind.zeros(1)
            for name, part in self._fields.items():
                value[name] = part.default()
            return value
        varies = isinstance(self._given, VertexColumn) or self._is_array
        return self._kind.zeros(1) if varies else self._unlisted(0, 0, 1)

    def digest(self, partition: int) -> bytes:
        """Return what a checkpoint compares, to know that a run started from the same values."""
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


def _attribute(graph: Contents, name: str) -> VertexColumn:
    if name not in graph.attributes:
        raise InputError(f"the graph has no vertex attribute {name!r}; it has {list(graph.attributes)}")
    return graph.attributes[name]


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
    return indexes[order], kind.column([values[position] for position in order])


def _doubt_constant(ctx: ExecutionContext, graph: Contents, given: Mapping[Any, Any]) -> None:
    """Warn if a dict that is every vertex's first value has ids as keys, and so may be meant by id."""
    with suppress(InputError):
        if len(indexes_of(ctx, graph, list(given))):
            warn_caller(
                "the values are objects, so every vertex starts with this whole dict, though its keys are "
                "ids. To give each its own, pass an array of objects by index",
                KvgraphWarning,
            )
