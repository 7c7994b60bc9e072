"""Result: a value for every vertex, which need not fit in memory."""

from __future__ import annotations

import html
import os
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from kvgraph.engine.stats import Stats
from kvgraph.errors import InputError
from kvgraph.graph.arrow import is_text, to_arrow, to_numpy
from kvgraph.graph.columns import VertexColumn, table_reader
from kvgraph.graph.contents import Contents, column_digest
from kvgraph.graph.graph import Graph
from kvgraph.stores.budget import POOL


class Result:
    """Rows of id, value and perhaps more columns, ascending by id.

    The graph's text attributes, such as names, ride along as the last columns. Scratch space lasts
    until the result is closed or collected. The arrays and dicts it makes are outside the budget.
    """

    def __init__(
        self,
        graph: Contents,
        columns: dict[str, VertexColumn],
        stats: Stats,
        aggregated: dict[str, Any] | None = None,
        changed: Graph | None = None,
    ) -> None:
        text = {name: column for name, column in graph.attributes.items() if is_text(column.arrow_type)}
        riders = {f"vertex_{name}" if name in columns else name: column for name, column in text.items()}
        self._columns: dict[str, VertexColumn] | None = {"id": graph.ids, **columns, **riders}
        self._count = graph.layout.num_vertices
        #: Totals for the run, and a row for each superstep under "steps".
        self.stats = stats
        #: The aggregators' last values.
        self.aggregated = aggregated or {}
        #: The graph as the program left it, if it is a program that can change the graph.
        self.graph = changed

    @property
    def converged(self) -> bool:
        """False if the run was stopped by a cap on supersteps."""
        return bool(self.stats["converged"])

    @property
    def columns(self) -> dict[str, VertexColumn]:
        """The shelved columns by name, "id" and "value" first."""
        if self._columns is None:
            raise InputError("the result is closed")
        return self._columns

    @cached_property
    def ids(self) -> np.ndarray:
        return self.to_numpy("id")

    @cached_property
    def values(self) -> np.ndarray:
        return self.to_numpy("value")

    def to_numpy(self, column: str = "value") -> np.ndarray:
        """A new array of one column. A null is -1 among integers and NaN among floats."""
        if column not in self.columns:
            raise InputError(f"the result has no column {column!r}; it has {list(self.columns)}")
        return self.columns[column].to_numpy()

    def to_dict(self, column: str = "value") -> dict[Any, Any]:
        """Python values by id. A null is None."""
        found = self.columns.get(column)
        if found is None or found.is_plain:
            values = self.to_numpy(column).tolist()
        else:
            values = table_reader({"": found}).read_all().column(0).to_pylist()
        return dict(zip(self.to_numpy("id").tolist(), values, strict=True))

    def batches(self) -> Any:
        """Stream the rows as an Arrow reader. A record's fields become columns."""
        reader = table_reader(self.columns)
        if not pa.types.is_struct(reader.schema.field("value").type) or self._holds_objects:
            return reader
        names = reader.schema.names
        fields = reader.schema.field("value").type
        fields = [
            field.with_name(f"value_{field.name}") if field.name in names else field for field in fields
        ]
        schema = pa.schema([reader.schema.field(0), *fields, *list(reader.schema)[2:]])
        flat = (
            pa.record_batch([rows[0], *rows[1].flatten(), *rows.columns[2:]], schema=schema)
            for rows in reader
        )
        return pa.RecordBatchReader.from_batches(schema, flat)

    def to_arrow(self) -> Any:
        return self.batches().read_all()

    def to_pandas(self) -> Any:
        """A DataFrame. Integer columns with nulls keep their exact values."""
        import pandas as pd

        table = self.to_arrow()
        frame = table.to_pandas()
        for name, column in zip(table.schema.names, table.columns, strict=True):
            if column.null_count and pa.types.is_integer(column.type):
                whole = column.combine_chunks()
                frame[name] = pd.arrays.IntegerArray(to_numpy(whole), to_numpy(whole.is_null()))
        return frame

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.batches().__arrow_c_stream__(requested_schema)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Stream the rows to a CSV, Parquet or Arrow file, which appears whole or not at all."""
        from kvgraph.io.writers import write_table

        reader = self.batches()
        write_table(path, reader.schema, reader)

    def top(self, count: int = 10, largest: bool = True) -> Any:
        """An Arrow table of the rows with the largest or smallest values, or the first if unordered."""
        reader = self.batches()
        best, kind = pa.Table.from_batches([], reader.schema), reader.schema.field(1).type
        for batch in reader:
            best = pa.concat_tables([best, pa.Table.from_batches([batch])])
            if pa.types.is_integer(kind) or pa.types.is_floating(kind):
                column = pa.concat_arrays(best.column(1).chunks)
                values = to_numpy(column)
                keys = (-values if values.dtype.kind == "f" else ~values) if largest else values
                order = (
                    np.lexsort((keys, to_numpy(column.is_null())))
                    if column.null_count
                    else _least(keys, count)
                )
                best = best.take(to_arrow(order[:count]))
            elif len(best) >= count:
                break
        return best.slice(0, count)

    def column_for(self, graph: Contents) -> VertexColumn:
        """The values, to be used with a graph that has the same vertices."""
        ours, theirs = self.columns["id"], graph.ids
        same = ours is theirs or (
            ours.blocks.keys() == theirs.blocks.keys()
            and all(column_digest(ours, p) == column_digest(theirs, p) for p in ours.blocks)
        )
        if not same:
            raise InputError("that result is of a graph with other vertices: use kg.join to match them by id")
        return self.columns["value"]

    def close(self) -> None:
        """Free the result's memory and scratch space."""
        self._columns = self.graph = None
        POOL.sweep()

    def __len__(self) -> int:
        return self._count

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        ending = "converged" if self.converged else "NOT converged"
        return f"<Result: {len(self):,} vertices, {ending} after {self.stats['supersteps']:,} supersteps>"

    def _repr_html_(self) -> str | None:
        if self._columns is None or self._holds_objects:
            return None
        top = self.top()
        rows = [top.schema.names, *zip(*(column.to_pylist() for column in top.columns), strict=True)]
        cells = ("".join(f"<td>{html.escape(printable(cell))}</td>" for cell in row) for row in rows)
        body = "".join(f"<tr>{row}</tr>" for row in cells)
        # The class names keep a notebook from typesetting text between dollar signs as mathematics.
        return (
            f'<table class="tex2jax_ignore mathjax_ignore"><caption>{html.escape(repr(self)[1:-1])}</caption>'
            f"{body}</table>"
        )

    @property
    def _holds_objects(self) -> bool:
        return self.columns["value"].is_plain and self.columns["value"].kind.packed


def printable(value: Any) -> str:
    """A value as text, with control characters spelled out."""
    text = "" if value is None else str(value)
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def _least(keys: np.ndarray, count: int) -> np.ndarray:
    """The positions of the smallest keys, in order, earlier ones first in a tie."""
    candidates = (
        np.flatnonzero(~(keys > np.partition(keys, count)[count]))
        if count < len(keys)
        else np.arange(len(keys))
    )
    return candidates[np.argsort(keys[candidates], kind="stable")]
