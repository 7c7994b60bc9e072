"""Result: a value for every vertex, which need not fit in memory."""

from __future__ import annotations

import html
import json
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from kvgraph import wiring
from kvgraph.arrays.arrow import to_arrow, to_numpy
from kvgraph.arrays.cutting import joined
from kvgraph.arrays.strings import compute, decoded
from kvgraph.errors import InputError
from kvgraph.graph.columns import VertexColumn, table_reader
from kvgraph.graph.contents import Contents, column_digest
from kvgraph.graph.graph import Graph
from kvgraph.graph.id_parts import ID_PARTS
from kvgraph.graph.lookup import IdLookup
from kvgraph.graph.nulls import to_masked
from kvgraph.graph.stats import Stats
from kvgraph.graph.table import Table
from kvgraph.options import Options, RunOptions
from kvgraph.terminal import printable

#: The key in a schema's metadata under which a result's `made_by` stands, as JSON.
MADE_BY_KEY = b"kvgraph.made_by"


class Result(Table):
    """Rows of id, value and perhaps more columns, ascending by id.

    Last come the ids' parts, if they have any, and the vertex attributes that `keep=` named. Scratch space
    lasts until the result is closed or collected. The arrays and dicts it makes are outside the budget.
    """

    def __init__(
        self,
        graph: Contents,
        columns: dict[str, VertexColumn],
        stats: Stats,
        options: Options,
        aggregated: dict[str, Any] | None = None,
        changed: Graph | None = None,
        keep: Sequence[str] = (),
        null_value: int | None = None,
    ) -> None:
        own = {"id": graph.ids, **columns}
        parts = [name for name in graph.details.get(ID_PARTS, ()) if name in graph.attributes]
        keep = list(dict.fromkeys([*parts, *keep]))
        super().__init__(own | _kept(graph, keep, own), graph.partitioning.num_vertices)
        self._partition_bits = graph.partitioning.bits
        #: What stands for a null among the values in NumPy, in place of a mask, if no value can equal it.
        self._null_value = null_value
        #: Totals for the run, and a row for each superstep under "steps".
        self.stats = stats
        #: The aggregators' last values.
        self.aggregated = aggregated or {}
        #: The graph as the program left it, if it is a program that can change the graph.
        self.graph = changed
        #: The rows that the program has emitted, if it declares any.
        self.emitted: Table | None = None
        #: For `plot`: the run's options, its algorithm's or program's name, and the columns that are labels.
        self.options = options
        self.name = ""
        self.label_columns: list[str] = []
        #: For `made_by`: the arguments, as JSON values, that say what the columns mean.
        self.arguments: dict[str, Any] = {}

    def metadata(self) -> dict[str, Any]:
        own = {name: value for name, value in super().metadata().items() if name not in ("ids", "values")}
        portable = replace(self.options, store="file", scratch=None)
        return own | {"graph": None, "emitted": None, "options": portable}

    @property
    def converged(self) -> bool:
        """False if the run was stopped by a cap on supersteps."""
        return bool(self.stats["converged"])

    @property
    def made_by(self) -> dict[str, Any]:
        """The "algorithm" or program by name, the "arguments" that it has noted, and whether it "converged".

        Arrow tables, Parquet files and Arrow files of the result have this in their schema's metadata.
        """
        return {"algorithm": self.name, "arguments": self.arguments, "converged": self.converged}

    @cached_property
    def ids(self) -> np.ndarray:
        return self.to_numpy("id")

    @cached_property
    def values(self) -> np.ndarray:
        return self.to_numpy("value")

    def to_numpy(self, column: str = "value") -> np.ndarray:
        """Return a new array of one column.

        Integers, booleans, records and vectors with a null among them are a masked array. A null is NaN
        among floats, None among text, and -1 among the hop counts of `kg.bfs`.
        """
        if column not in self.columns:
            raise InputError(f"the result has no column {column!r}; it has {list(self.columns)}")
        found = self.columns[column]
        if found.is_plain:
            return found.to_numpy()
        array = to_masked((chunk for p in sorted(found.blocks) for chunk in found.chunks(p)), found.kind)
        if column == "value" and self._null_value is not None:
            return np.ma.filled(array, self._null_value)
        return array

    def to_dict(self, column: str = "value") -> dict[Any, Any]:
        """Return Python values by id. A null is None."""
        found = self.columns.get(column)
        if found is None or found.is_plain:
            values = self.to_numpy(column).tolist()
        else:
            values = table_reader({"": found}).read_all().column(0).to_pylist()
        return dict(zip(self.to_numpy("id").tolist(), values, strict=True))

    def __contains__(self, vertex: object) -> bool:
        return self._lookup().find(vertex) >= 0

    def __getitem__(self, vertex: int | str) -> Any:
        """Return the value of one id, as `to_dict` would have it."""
        return self._lookup().item(self.columns["value"], vertex)

    #: Otherwise Python would iterate by asking for the ids 0, 1, 2 and so on.
    __iter__ = None

    def get(self, ids: Any, *, skip_unknown: bool = False) -> Any:
        """Return an Arrow table of the rows of some ids, in the order asked.

        `skip_unknown` leaves out the ids that the result lacks, with a warning.
        """
        return self._flattened(self._lookup().rows(self.columns, ids, skip_unknown)).read_all()

    def _lookup(self) -> IdLookup:
        return IdLookup(self.columns["id"], self._partition_bits, self.options.scratch, "result")

    def batches(self) -> Any:
        """Stream the rows as an Arrow reader. A record's fields become columns."""
        return self._flattened(table_reader(self.columns))

    def _flattened(self, reader: Any) -> Any:
        """Return a reader of the stored columns with a record's fields as columns, and with `made_by`."""
        metadata = {MADE_BY_KEY: json.dumps(self.made_by)}
        if not _fields(self.columns["value"]):
            return pa.RecordBatchReader.from_batches(reader.schema.with_metadata(metadata), reader)
        names = reader.schema.names
        fields = reader.schema.field("value").type
        fields = [field.with_name(_field_column(field.name, names)) for field in fields]
        schema = pa.schema([reader.schema.field(0), *fields, *list(reader.schema)[2:]], metadata)
        flat = (
            pa.record_batch([rows[0], *rows[1].flatten(), *rows.columns[2:]], schema=schema)
            for rows in reader
        )
        return pa.RecordBatchReader.from_batches(schema, flat)

    def top(
        self,
        count: int = 10,
        largest: bool | None = None,
        *,
        column: str | None = None,
        ascending: bool | None = None,
    ) -> Any:
        """Return an Arrow table of the rows with the largest values, or with `ascending` the smallest.

        Nulls and NaNs come last either way. `largest=False` is `ascending=True`. `column` names another
        column to order by. Without it, values that are neither numbers nor times give the first rows.
        """
        if largest is None:
            largest = not ascending
        elif ascending is not None and bool(largest) == bool(ascending):
            raise InputError(f"largest={largest} and ascending={ascending} contradict each other")
        reader = self.batches()
        names = reader.schema.names
        if column is not None and column not in names:
            raise InputError(f"the result has no column {column!r}; it has {names}")
        field = reader.schema.field(1 if column is None else column)
        best = pa.Table.from_batches([], reader.schema)
        for batch in reader:
            best = pa.concat_tables([best, pa.Table.from_batches([batch])])
            if _is_number(field.type):
                order = _best_first(pa.concat_arrays(best.column(field.name).chunks), count, largest)
                best = best.take(to_arrow(order[:count]))
            elif column is not None or pa.types.is_temporal(field.type):
                best = best.take(_sorted_rows(best, field.name, largest)[:count])
            elif len(best) >= count:
                break
        return best.slice(0, count)

    def plot(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        column: str | None = None,
        labels: bool | None = None,
        **options: Unpack[RunOptions],
    ) -> Any:
        """Return a Matplotlib figure of the supersteps and the values, and write it to any `path`.

        `column` is by default the value, or a record's first field. With `labels`, the default for the
        clustering algorithms, it shows the clusters' sizes. They are counted within the run's budget.
        """
        return wiring.plot(self, path, column, labels, self.options.updated(**options))

    def is_of(self, graph: Contents) -> bool:
        """Whether this worker has the same vertices in the result and in a graph."""
        ours = self.columns["id"]
        theirs = graph.ids
        return ours is theirs or (
            ours.blocks.keys() == theirs.blocks.keys()
            and all(_have_same_ids(ours, theirs, partition) for partition in ours.blocks)
        )

    def column_for(self, graph: Contents) -> VertexColumn:
        """Return the values, to be used with a graph that has the same vertices."""
        if not self.is_of(graph):
            raise InputError("that result is of a graph with other vertices: use kg.join to match them by id")
        return self.columns["value"]

    def close(self) -> None:
        """Free the result's memory and scratch space."""
        self.graph = self.emitted = None
        super().close()

    def __repr__(self) -> str:
        ending = "converged" if self.converged else "NOT converged"
        return f"<Result: {len(self):,} vertices, {ending} after {self.stats['supersteps']:,} supersteps>"

    def _repr_html_(self) -> str | None:
        if self._columns is None or any(column.holds_objects for column in self.columns.values()):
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


def _have_same_ids(ours: VertexColumn, theirs: VertexColumn, partition: int) -> bool:
    """Compare a partition's ids: block by block where they are text and cut alike, whose digest is slow."""
    are_text = not ours.is_plain and not theirs.is_plain and ours.kind == theirs.kind
    if not are_text or ours.bounds(partition) != theirs.bounds(partition):
        return column_digest(ours, partition) == column_digest(theirs, partition)
    pairs = zip(ours.chunks(partition), theirs.chunks(partition), strict=True)
    return all(own.equals(other) for own, other in pairs)


def _fields(column: VertexColumn) -> list[str]:
    """Return the names of the fields, if the column holds records."""
    if column.holds_objects or not pa.types.is_struct(column.arrow_type):
        return []
    return [field.name for field in column.arrow_type]


def _field_column(field: str, columns: Collection[str]) -> str:
    """Return the name that a field of the value has as a column beside these others."""
    return f"value_{field}" if field in columns else field


def _kept(graph: Contents, keep: Sequence[str], own: dict[str, VertexColumn]) -> dict[str, VertexColumn]:
    """Return the attributes by their column names: prefixed, where the result's own columns have theirs."""
    taken = {*own, *(_field_column(field, own) for field in _fields(own["value"]))}
    kept = {}
    for attribute in keep:
        name = attribute
        while name in taken or (name != attribute and name in keep):
            name = f"vertex_{name}"
        kept[name] = graph.attributes[attribute]
        taken.add(name)
    return kept


def _is_number(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind))


def _sorted_rows(table: Any, column: str, largest: bool) -> Any:
    """Return the positions of a table's rows, ordered by a column of text or times. Nulls are last."""
    kind = table.schema.field(column).type
    if pa.types.is_nested(kind):
        raise InputError(f"the column {column!r} has no order: its type is {kind}")
    keys = decoded(joined(table.column(column).chunks))
    return compute("array_sort_indices", keys, order="descending" if largest else "ascending")


def _best_first(column: Any, count: int, largest: bool) -> np.ndarray:
    """Return the positions of the `count` largest or smallest numbers, and perhaps more. Nulls are last."""
    keys = to_numpy(column, fill=0)
    if largest:  # unlike negating, inverting the bits cannot overflow
        keys = -keys if keys.dtype.kind == "f" else ~keys
    if column.null_count:
        return np.lexsort((keys, to_numpy(column.is_null())))
    return _least(keys, count)


def _least(keys: np.ndarray, count: int) -> np.ndarray:
    """Return the positions of the smallest keys, in order, earlier ones first in a tie."""
    if count >= len(keys):
        return np.argsort(keys, kind="stable")
    candidates = np.flatnonzero(~(keys > np.partition(keys, count)[count]))
    return candidates[np.argsort(keys[candidates], kind="stable")]
