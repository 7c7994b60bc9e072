"""Makes a `kg.Table` of an algorithm's rows, with ids and attributes in their own types."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from kvgraph.arrays.items import ItemType
from kvgraph.engine.dataflow import Dataflow, Input
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.deriving import write_column
from kvgraph.graph.edge_types import stored_to_arrow
from kvgraph.graph.gather import gather
from kvgraph.graph.table import Table
from kvgraph.toolkit.attributes import Attribute, EdgeAttribute, VertexAttribute

#: The type of a vertex's index in a row.
_INDEX = np.dtype(np.int32)


class TableWriter:
    """Collects rows from one or more steps. They come out by partition, and then as they were added."""

    def __init__(self, steps: Dataflow, columns: Mapping[str, Attribute]) -> None:
        self._steps = steps
        self._columns = columns
        fields = [(name, _field_type(column)) for name, column in columns.items()]
        #: A row has the item of each edge attribute, and for each vertex attribute the vertex's index.
        self.dtype = np.dtype(fields)
        self._rows = VertexColumn(ItemType.parse(self.dtype), {})
        self._counts = np.zeros(steps.partitions, np.int64)

    def __len__(self) -> int:
        return int(self._counts.sum())

    def extend(self, function: Callable[..., Iterable[np.ndarray]], *inputs: Input) -> None:
        """In a step, add the arrays of rows that `function` yields."""

        def write(partition: int, *shares: Any) -> int:
            added = VertexColumn(self._rows.kind, {})
            added.write(self._steps.ctx.allocator, partition, function(*shares))
            self._rows.blocks.setdefault(partition, []).extend(added.blocks[partition])
            return added.bounds(partition)[-1]

        counts = self._steps.collect(write, lambda partition: partition, *inputs)
        self._counts += np.array(counts, np.int64)

    def finish(self, limit: int | None = None) -> Table:
        """Return the table of all rows, or of the first `limit`."""
        total = len(self) if limit is None else min(len(self), limit)
        ends = np.minimum(np.cumsum([0, *self._counts]), total)
        kept = [slice(0, int(stop - start)) for start, stop in itertools.pairwise(ends)]
        return Table({name: self._column(name, kept) for name in self._columns}, total)

    def _column(self, name: str, kept: list[slice]) -> VertexColumn:
        """Return a column of the table, from the rows of each partition that are `kept`."""
        ctx = self._steps.ctx
        partitioning = self._steps.graph.contents.partitioning
        attribute = self._columns[name]

        def items(partition: int) -> Iterator[np.ndarray]:
            if kept[partition].stop:
                for rows in self._rows.chunks(partition, kept[partition]):
                    yield np.ascontiguousarray(rows[name])

        if isinstance(attribute, VertexAttribute):
            indexes = write_column(ctx, partitioning, ItemType(_INDEX), items)
            return gather(ctx, partitioning, attribute.column, indexes, arrow=True)
        as_arrow = partial(stored_to_arrow, clock=attribute.clock)
        kind = as_arrow(np.empty(0, attribute.dtype)).type
        return write_column(ctx, partitioning, kind, lambda partition: map(as_arrow, items(partition)))


def _field_type(column: Attribute) -> np.dtype[Any]:
    return column.dtype if isinstance(column, EdgeAttribute) else _INDEX
