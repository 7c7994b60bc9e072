"""Attributes of any type as items of one size, which an algorithm's rows can carry through a shuffle.

Text, times and nulls are stored as they are on edges. `RowCondition` and `TableWriter` turn them back.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import is_text, take_rows
from kvgraph.arrays.strings import byte_lengths, decoded
from kvgraph.engine.dataflow import Dataflow
from kvgraph.errors import InputError
from kvgraph.graph.columns import VertexColumn, items, no_items, row_type
from kvgraph.graph.edge_types import CLOCKS, MAX_TEXT_BYTES, clock_of, readable, to_stored
from kvgraph.graph.edges import WEIGHT
from kvgraph.graph.nulls import find_nulls
from kvgraph.graph.weights import exact_weight_type


class EdgeAttribute:
    """An attribute of the edges. Rows carry the items of its column in an `EdgePartition`."""

    def __init__(self, name: str, dtype: np.dtype[Any], clock: str | None, shown_as: Any = None) -> None:
        self.name = name
        self.dtype = dtype
        #: Its time zone, or the note that it is a time of day.
        self.clock = clock
        self._shown_as = shown_as

    def shown(self, carried: np.ndarray) -> np.ndarray:
        """Return some carried items as a user's function gets them."""
        if self._shown_as is not None:
            return carried.astype(self._shown_as, copy=False)
        return readable(self.name, carried)


class VertexAttribute:
    """An attribute of the vertices, or their ids or indexes. Rows carry the items that `at` returns."""

    def __init__(self, steps: Dataflow, name: str, column: VertexColumn | None) -> None:
        """Without a column it holds the indexes."""
        self._steps = steps
        self.name = name
        self._stored = column
        self.clock = None
        self._is_text = False
        if column is not None and not column.is_plain:
            self.clock = clock_of(column.kind)
            self._is_text = is_text(decoded(pa.nulls(0, column.kind)).type)

    @cached_property
    def column(self) -> VertexColumn:
        """Its column. That of the indexes takes a step, so all workers must ask for it."""
        return self._stored or self._steps.map(np.int64, np.asarray, self._steps.indexes)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The type of the carried items. For text it takes a step, so all workers must ask for it."""
        if self._is_text:
            return np.dtype(f"S{self._longest_text() + 1}")
        dtype = row_type(no_items(self.column))
        if dtype.hasobject:
            raise self._refusal(
                f"holds {self.column.arrow_type}. For a condition on several names, make numbers or text "
                "of it with kg.map_vertices"
            )
        return dtype

    def at(self, indexes: np.ndarray) -> np.ndarray:
        """In a step, return the items of some of its partition's vertices, whose indexes ascend."""
        partitioning = self._steps.graph.contents.partitioning
        partition = int(indexes[0]) >> partitioning.bits
        local = indexes - partitioning.start(partition)
        starts = self.column.bounds(partition)
        cuts = local.searchsorted(starts)
        pieces = []
        for number in np.flatnonzero(np.diff(cuts)):
            chunk = self.column.items_in(self.column.blocks[partition][number])
            pieces.append(self._taken(chunk, local[cuts[number] : cuts[number + 1]] - starts[number]))
        return np.concatenate(pieces)

    def in_partition(self, partition: int, rows: slice) -> np.ndarray:
        """Return some of a partition's items as a user's function gets them, whatever their size."""
        return items(self.column, partition, rows) if rows.stop else no_items(self.column)

    def shown(self, carried: np.ndarray) -> np.ndarray:
        """Return some carried items as a user's function gets them."""
        return readable(self.name, carried)

    def _taken(self, chunk: Any, rows: np.ndarray) -> np.ndarray:
        if self.column.is_plain:
            return chunk.take(rows, axis=0)
        taken = take_rows(chunk, rows)
        return to_stored(decoded(taken), self.dtype) if self._is_text else self.column.as_numpy(taken)

    def _longest_text(self) -> int:
        def longest(chunks: Any) -> int:
            return max(int(byte_lengths(decoded(chunk)).max(initial=0)) for chunk in chunks)

        size = max(self._steps.collect(longest, self.column.chunks), default=0)
        if size > MAX_TEXT_BYTES:
            raise self._refusal(f"has a text of {size:,} bytes, and the limit is {MAX_TEXT_BYTES:,}")
        return size

    def _refusal(self, cause: str) -> InputError:
        return InputError(
            f"the vertices' {self.name!r} can only be read by a condition on one vertex: it {cause}"
        )


Attribute = EdgeAttribute | VertexAttribute


def edge_attributes(steps: Dataflow) -> dict[str, EdgeAttribute]:
    """Return the attributes of the job's edges, by name."""
    graph = steps.graph.contents
    clocks = graph.details.get(CLOCKS, {})
    found = {}
    for name, dtype in graph.edges.attributes.items():
        # In the weights' own type, `weight >= 0.9` holds for a float32 0.9.
        shown_as = exact_weight_type(steps.ctx, graph) if name == WEIGHT else None
        found[name] = EdgeAttribute(name, dtype, clocks.get(name), shown_as)
    return found


def vertex_attributes(steps: Dataflow) -> dict[str, VertexAttribute]:
    """Return the attributes of the job's vertices by name, and "index" unless one has that name."""
    attributes = steps.graph.contents.attributes
    find_nulls(steps.ctx, attributes)
    columns = {"index": None, **attributes}
    return {name: VertexAttribute(steps, name, column) for name, column in columns.items()}


def id_attribute(steps: Dataflow) -> VertexAttribute:
    """Return the ids of the job's vertices, as an attribute."""
    return VertexAttribute(steps, "id", steps.graph.contents.ids)
