"""Something for every vertex, shelved by partition: ids, attributes, a run's values."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.errors import InputError
from kvgraph.graph.arrow import POOL, deserialize, serialize, to_arrow, to_numpy
from kvgraph.stores.messages import Column, ItemType, concatenate
from kvgraph.stores.shelf import Block, Shelf


@dataclass
class VertexColumn:
    """Each partition's items, in one or more blocks.

    `kind` is an `ItemType`, for what programs compute with, or an Arrow type, for text and for
    whatever has nulls.
    """

    kind: Any
    blocks: dict[int, list[Block]]
    #: If some of its integers are null: its name, and the Arrow type with floats that NumPy gets it in.
    read_as: Any = field(default=None, compare=False)

    def put(self, shelf: Shelf, partition: int, items: Any) -> None:
        """Set a partition's items: a column or an Arrow array, to match `kind`."""
        arrays = self.kind.flatten(items) if self.is_plain else (serialize(pa.table([items], [""])),)
        self.blocks[partition] = [shelf.put(*arrays)]

    @property
    def is_plain(self) -> bool:
        return isinstance(self.kind, ItemType)

    def chunks(self, partition: int) -> Iterator[Any]:
        """A partition's items as they are stored, a block at a time. Do not change them."""
        for block in self.blocks[partition]:
            if self.is_plain:
                yield self.kind.unflatten(block.get())
            else:
                column = deserialize(block.get()[0]).column(0)
                yield column.chunk(0) if column.num_chunks == 1 else column.combine_chunks(POOL)

    def get(self, partition: int, fill: Any = None) -> Column:
        """A partition's items for NumPy, with `fill` for nulls. Do not change them."""
        chunks = self.chunks(partition)
        return concatenate([chunk if self.is_plain else self._for_numpy(chunk, fill) for chunk in chunks])

    def _for_numpy(self, array: Any, fill: Any = None) -> np.ndarray:
        if self.read_as is None or fill is not None:
            return to_numpy(array, fill)
        try:
            return to_numpy(array.cast(self.read_as.type, memory_pool=POOL))
        except pa.ArrowInvalid as error:
            raise InputError(
                f"{self.read_as.name!r} has nulls, so it reads as float64 with NaN, which would lose digits "
                f"({error}). Fill in the nulls first, or drop the vertices that have them."
            ) from error

    def only(self, *partitions: int) -> VertexColumn:
        """The same column, with these partitions alone."""
        return replace(self, blocks={partition: self.blocks[partition] for partition in partitions})

    def arrow(self, partition: int) -> Any:
        """A partition's items as one Arrow array."""
        chunks = list(self.arrow_chunks(partition))
        return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks, POOL)

    def arrow_chunks(self, partition: int) -> Iterator[Any]:
        for chunk in self.chunks(partition):
            if not self.is_plain:
                yield chunk
            elif self.kind.packed:
                yield pa.array(list(chunk), self.arrow_type, memory_pool=POOL)
            else:
                yield to_arrow(chunk)

    @cached_property
    def arrow_type(self) -> Any:
        """The type in Arrow. For objects it takes a pass over them to find it."""
        if not self.is_plain:
            return self.kind
        if not self.kind.packed:
            return to_arrow(self.kind.zeros(0)).type
        schema = pa.schema([("", pa.null())])
        try:
            for chunk in (chunk for partition in self.blocks for chunk in self.chunks(partition)):
                found = pa.schema([("", pa.array(list(chunk), memory_pool=POOL).type)])
                schema = pa.unify_schemas([schema, found], promote_options="permissive")
        except (pa.ArrowException, OverflowError) as error:
            raise InputError(f"these objects do not make an Arrow column ({error}): use to_dict()") from error
        return schema.field(0).type

    def to_numpy(self) -> np.ndarray:
        """The whole column as a new array: of objects, if the items vary in length."""
        parts = [self.get(partition) for partition in sorted(self.blocks)]
        if self.is_plain and self.kind.varying:
            items = (item if self.kind.packed else item.copy() for part in parts for item in part)
            return np.fromiter(items, object, sum(map(len, parts)))
        empty = self.kind.zeros(0) if self.is_plain else self._for_numpy(pa.nulls(0, self.kind))
        return np.concatenate(parts or [empty])

    def all_blocks(self) -> Iterator[Block]:
        return (block for partition in sorted(self.blocks) for block in self.blocks[partition])


def table_reader(columns: dict[str, VertexColumn]) -> Any:
    """Stream columns side by side as an Arrow reader. A batch ends wherever any column's block does."""
    schema = pa.schema([(name, column.arrow_type) for name, column in columns.items()])

    def batches() -> Iterator[Any]:
        for partition in sorted(next(iter(columns.values())).blocks):
            streams = [column.arrow_chunks(partition) for column in columns.values()]
            chunks = [next(stream) for stream in streams]
            while chunks[0] is not None:
                rows = min(map(len, chunks))
                yield pa.RecordBatch.from_arrays([chunk[:rows] for chunk in chunks], schema=schema)
                rests = zip(chunks, streams, strict=True)
                chunks = [
                    chunk[rows:] if len(chunk) > rows else next(stream, None) for chunk, stream in rests
                ]

    return pa.RecordBatchReader.from_batches(schema, batches())
