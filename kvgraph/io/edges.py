"""From rows to edges, for text and typed tables alike: the filters, the ids' parts and the attributes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from kvgraph.arrays.arrow import is_text
from kvgraph.arrays.cells import Notation, Untyped, as_times_or_text
from kvgraph.arrays.strings import as_text, byte_lengths, first
from kvgraph.errors import InputError
from kvgraph.graph.build.source import EdgeBatch, VertexBatch
from kvgraph.graph.edge_types import MAX_TEXT_BYTES, long_text
from kvgraph.graph.id_parts import KIND_AND_KEY, joined_ids, part_type
from kvgraph.graph.weights import check_exact
from kvgraph.io.checks import RowCounts, is_number_or_odd
from kvgraph.io.columns import ColumnRoles, edge_columns, two_kinds_question, unused_numbers
from kvgraph.io.filters import RowFilter, tested_columns
from kvgraph.io.heading import Heading
from kvgraph.io.ids import Fail, check_lengths
from kvgraph.io.settings import ReadContext
from kvgraph.io.time_columns import TimeReader

#: The kinds of vertex in a matrix that is read as bipartite.
MATRIX_KINDS = ("row", "column")
#: The formats that have types for numbers and text, and can only spell a time.
_JSON_FORMATS = ("jsonl", "node-link")


class InputRows(Protocol):
    """Some rows of an input. Columns go by their position in it."""

    count: int

    def fail(self, row: int, cause: str) -> InputError:
        """Return an error that names a row's place."""

    def keep(self, kept: np.ndarray) -> None:
        """Forget the other rows."""

    def column(self, column: int) -> Any:
        """Return a column as an Arrow array, in which an empty cell is null."""

    def missing(self, column: int, words: bool) -> np.ndarray:
        """Return which cells are empty, null or NaN. With `words`, text such as NA counts too."""

    def ids(self, columns: Sequence[int], ctx: ReadContext, space: int = 0, keys: Any = None) -> list[Any]:
        """Return columns of ids from one id space. For edges, `keys` has the columns' names for errors."""

    def weights(self, column: int) -> np.ndarray: ...

    def attribute(self, column: int) -> Any:
        """Return a column as an `EdgeBatch` takes it."""


class EdgeReader:
    """Makes edges of the rows under one heading, and notes in the source how it reads them."""

    def __init__(
        self,
        heading: Heading,
        ctx: ReadContext,
        notation: Notation | None = None,
        roles: ColumnRoles | None = None,
    ) -> None:
        self._heading = heading
        self._ctx = ctx
        self._notation = notation or Notation()
        roles = roles or edge_columns(heading, ctx.settings)
        self.roles = roles
        used = [*roles.attributes.values(), *tested_columns(ctx.settings.where, heading)]
        may_be_times = [column for column in used if column not in roles.required]
        self._times = TimeReader(heading, may_be_times, ctx, "edge")
        self.filter = RowFilter(ctx.settings.where, heading, self._notation, self._times)
        #: The columns that are read.
        self.columns = list(
            dict.fromkeys([*roles.required, *roles.attributes.values(), *self.filter.columns])
        )
        #: The id columns of each id space: of each part, or of each kind.
        self._spaces = (
            [roles.source, roles.target]
            if roles.kinds
            else list(zip(roles.source, roles.target, strict=True))
        )
        #: For each id space: whether its ids are numbers, so that a word such as NA means a missing one.
        self._numbered = [self._has_numbers_for_ids(columns) for columns in self._spaces]

    def describe(self) -> None:
        """Note in the source which columns are read, and what that leaves open."""
        heading = self._heading
        source = self._ctx.source
        settings = self._ctx.settings
        source.details.update(self.roles.details(heading))
        source.if_shared = two_kinds_question(heading, self.roles, settings)
        if unused := unused_numbers(heading, self.roles, settings):
            source.details["unused_numbers"] = unused

    def _has_numbers_for_ids(self, columns: Sequence[int]) -> bool:
        if self._ctx.settings.ids or not self._ctx.settings.drop_missing:
            return self._ctx.settings.ids == "integer"
        return all(is_number_or_odd(cell) for i in columns for cell in self._heading.values(i))

    def batch(self, rows: InputRows) -> EdgeBatch:
        """Return the edges of the rows that the settings want. Any thread may call this."""
        settings = self._ctx.settings
        read = rows.count
        if settings.where:
            column_at = partial(self._times.read, column_at=rows.column, fail=rows.fail)
            rows.keep(self.filter.mask(column_at, rows.count, rows.fail))
        wanted = rows.count
        if settings.drop_missing:
            rows.keep(~self._missing(rows))
        if settings.where or settings.drop_missing:
            counts = RowCounts(edges=rows.count, unwanted=read - wanted, dropped=wanted - rows.count)
            self._ctx.findings.counts.append(counts)
        return replace(self._edges(rows), skipped=read - rows.count)

    def _edges(self, rows: InputRows) -> EdgeBatch:
        roles = self.roles
        ids = []  # for each id space, an array for each of its columns
        for space, columns in enumerate(self._spaces):
            keys = [self._heading.key(column) for column in columns]
            ids.append(rows.ids(columns, self._ctx, space, keys))
        if roles.kinds:
            batch = bipartite_edges(roles.kinds, ids[0][0], ids[1][0], rows.fail)
        elif roles.parts:
            sources, targets = (_joined(end, rows.fail) for end in zip(*ids, strict=True))
            types = {name: set(map(part_type, ends)) for name, ends in zip(roles.parts, ids, strict=True)}
            batch = EdgeBatch(sources, targets, id_parts=types)
        else:
            sources, targets = ids[0]
            mixed = isinstance(sources, np.ndarray) != isinstance(targets, np.ndarray)
            batch = EdgeBatch(as_text(sources), as_text(targets)) if mixed else EdgeBatch(sources, targets)
        for name, column in roles.attributes.items():
            batch.attributes[name] = self._attribute(rows, column, name)
        return batch

    def _attribute(self, rows: InputRows, column: int, name: str) -> Any:
        """Return a column as an `EdgeBatch` takes it."""
        if name == "weight":
            weights = rows.weights(column)
            check_exact(weights, rows.fail)
            return weights
        if (times := self._times.times(column, rows.column, rows.fail)) is not None:
            # Untyped, since a batch without a value in the column does not know that it has times.
            return Untyped(times, frozenset([times.type]), self._notation)
        values = rows.attribute(column)
        _refuse_long_text(values, name, rows.fail)
        if self._ctx.source.details.get("format") in _JSON_FORMATS and is_text(values.type):
            return as_times_or_text(values)
        return values

    def _missing(self, rows: InputRows) -> np.ndarray:
        weight = self.roles.attributes.get("weight")
        missing = np.zeros(rows.count, bool) if weight is None else rows.missing(weight, True)
        for space, (columns, numbered) in enumerate(zip(self._spaces, self._numbered, strict=True)):
            words = numbered and not self._heading.types
            for column in columns:
                lacks_id = rows.missing(column, words)
                missing |= lacks_id
                if words and not self._ctx.settings.ids:
                    self._note_dropped_word(rows, column, lacks_id, space)
        return missing

    def _note_dropped_word(self, rows: InputRows, column: int, lacks_id: np.ndarray, space: int) -> None:
        """Note the first word, such as NA, that is taken for a missing id. It may prove to be a real one."""
        row = first(lacks_id & ~rows.missing(column, words=False))
        if row is not None:
            word = rows.column(column)[row].as_py()
            self._ctx.findings.id_check(space).note_dropped(rows.fail, row, word)


def bipartite_edges(kinds: Sequence[str], sources: Any, targets: Any, fail: Fail) -> EdgeBatch:
    """Return edges whose two ends have ids of their own."""
    types = [{part_type(kinds[0])}, {part_type(sources), part_type(targets)}]
    ends = _joined([kinds[0], sources], fail), _joined([kinds[1], targets], fail)
    return EdgeBatch(*ends, id_parts=dict(zip(KIND_AND_KEY, types, strict=True)))


def vertices_of(parts: Sequence[Any], names: Sequence[str]) -> VertexBatch:
    """Return the vertices whose ids have these parts."""
    types = {name: {part_type(part)} for name, part in zip(names, parts, strict=True)}
    return VertexBatch(joined_ids(parts), id_parts=types)


def _joined(parts: Sequence[Any], fail: Fail) -> Any:
    ids = joined_ids(parts)
    check_lengths(ids, fail)
    return ids


def _refuse_long_text(values: Any, name: str, fail: Fail) -> None:
    array = values.cells if isinstance(values, Untyped) else values
    if not isinstance(array, np.ndarray) and is_text(array.type) and array.nbytes > MAX_TEXT_BYTES:
        lengths = byte_lengths(array)
        if (row := first(lengths > MAX_TEXT_BYTES)) is not None:
            raise fail(row, long_text(name, lengths[row]))
