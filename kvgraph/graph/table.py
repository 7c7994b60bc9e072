"""Rows that need not fit in memory: the base of `Result`, and the rows that a program has emitted."""

from __future__ import annotations

import os
from typing import Any, Self

from kvgraph import wiring
from kvgraph.errors import InputError
from kvgraph.graph.columns import VertexColumn, table_reader
from kvgraph.graph.nulls import to_frame
from kvgraph.storage.process import BUFFER_POOL


class Table:
    """Columns side by side, stored by partition. Scratch space lasts until it is closed or collected."""

    def __init__(self, columns: dict[str, VertexColumn], count: int) -> None:
        self._columns: dict[str, VertexColumn] | None = columns
        self._count = count

    def metadata(self) -> dict[str, Any]:
        """Return all that it holds besides its data, for `from_columns`."""
        return {name: value for name, value in vars(self).items() if name != "_columns"}

    @classmethod
    def from_columns(cls, columns: dict[str, VertexColumn], metadata: dict[str, Any]) -> Self:
        """Return one with these columns, and another's `metadata()`."""
        table = cls.__new__(cls)
        vars(table).update(metadata, _columns=columns)
        return table

    @property
    def columns(self) -> dict[str, VertexColumn]:
        """The stored columns by name."""
        if self._columns is None:
            raise InputError("the result is closed")
        return self._columns

    def batches(self) -> Any:
        """Stream the rows as an Arrow reader."""
        return table_reader(self.columns)

    def to_arrow(self) -> Any:
        return self.batches().read_all()

    def to_pandas(self) -> Any:
        """Return a DataFrame. Integers and booleans with nulls get pandas' nullable types, and stay exact."""
        return to_frame(self.to_arrow())

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.batches().__arrow_c_stream__(requested_schema)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Stream the rows to a CSV, Parquet, Arrow or .xlsx file, which appears whole or not at all."""
        reader = self.batches()
        wiring.write_table(path, reader.schema, reader, len(self))

    def close(self) -> None:
        """Free its memory and scratch space."""
        self._columns = None
        BUFFER_POOL.sweep()

    def __len__(self) -> int:
        return self._count

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Table: {len(self):,} rows>"
