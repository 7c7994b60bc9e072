"""Adjacency matrices as delimited text. A number other than zero is an edge from its row to its column."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kvgraph.arrays.arrow import to_numpy
from kvgraph.arrays.cutting import take
from kvgraph.arrays.strings import first, quoted
from kvgraph.errors import InputError
from kvgraph.graph.build.source import EdgeBatch, VertexBatch
from kvgraph.graph.id_parts import ID_PARTS, KIND_AND_KEY, KINDS
from kvgraph.io.edges import MATRIX_KINDS, bipartite_edges, vertices_of
from kvgraph.io.formats.base import Format
from kvgraph.io.ids import id_array, is_number, written_ids
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.symmetry import Symmetry
from kvgraph.io.text.files import InputFiles, TextFile
from kvgraph.io.text.layout import TextLayout, number_notation, read_comments, uncommented
from kvgraph.io.text.rows import RowSpec, TextRows, map_rows, separator_name
from kvgraph.io.text.separators import Row, split
from kvgraph.io.text.tokens import Dialect

#: The lines from which the layout is worked out. A matrix's lines are long.
_SAMPLE_LINES = 20
_IF_BIPARTITE = "If rows and columns are two kinds of vertex, pass bipartite=True (--bipartite)."


class _Entries(NamedTuple):
    """The entries of one chunk that are not zero."""

    chunk: TextRows
    #: Each entry's row within the chunk, and its column in the matrix.
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray


def read_matrix(files: InputFiles, ctx: ReadContext) -> Batches:
    """Yield edges and vertices. Without labels, the vertices are numbered from 0."""
    matrix = _Matrix(next(files.texts), ctx)
    yield from matrix.read_bipartite() if ctx.settings.bipartite else matrix.read_square()


class _Matrix:
    """A file whose header has been read."""

    def __init__(self, text: TextFile, ctx: ReadContext) -> None:
        self._text = text
        self._ctx = ctx
        layout, self._labelled = _read_layout(text, ctx)
        self._names = layout.names
        margin = 1 if self._labelled else 0
        #: The fields of a row that hold its entries.
        self._fields = range(margin, margin + len(self._names))
        notation = number_notation(text, layout, self._fields, ctx.settings.decimal)
        self._dialect = replace(layout.dialect, notation=notation)
        self._column_ids = _ids(self._names, text, layout.line, ctx)
        self._column_of = {name: number for number, name in enumerate(self._names)}
        if len(self._column_of) < len(self._names) or "" in self._column_of:
            raise text.error(layout.line, "each column of a matrix needs a label of its own")
        self._weighted = ctx.wants_weight(True, text.name)
        ctx.source.details.update(separator=separator_name(self._dialect.separator), header=layout.header)

    def read_bipartite(self) -> Batches:
        """Yield a graph in which each row and each column is a vertex."""
        row_kind, column_kind = MATRIX_KINDS
        done = 0
        for chunk, rows, columns, values in self._entries():
            row_ids = chunk.ids([0], self._ctx)[0] if self._labelled else np.arange(done, done + chunk.count)
            done += chunk.count
            sources = take(row_ids, rows)
            targets = take(self._column_ids, columns)
            edges = bipartite_edges(MATRIX_KINDS, sources, targets, lambda _, cause: InputError(cause))
            yield replace(edges, attributes=self._attributes(values))
            yield vertices_of([row_kind, row_ids], KIND_AND_KEY)
        self._ctx.source.details.update({ID_PARTS: list(KIND_AND_KEY), KINDS: list(MATRIX_KINDS)})
        yield vertices_of([column_kind, self._column_ids], KIND_AND_KEY)

    def read_square(self) -> Batches:
        """Yield a graph in which a row and its column are one vertex."""
        name = self._text.name
        directed = self._ctx.source.directed
        ids = self._column_ids
        symmetry = Symmetry()
        has_row = np.zeros(len(self._names), bool)
        for chunk, rows, targets, values in self._entries():
            sources = self._claim_columns(chunk, has_row)[rows]
            symmetry.see(sources, targets, values if self._weighted else None)
            kept = np.flatnonzero((sources <= targets) | directed)
            yield EdgeBatch(
                take(ids, sources[kept]), take(ids, targets[kept]), self._attributes(values[kept])
            )
        if (lacking := first(~has_row)) is not None:
            raise InputError(f"{name}: the column {quoted(self._names[lacking])} has no row. {_IF_BIPARTITE}")
        if not directed and symmetry.below and not symmetry.holds:
            raise InputError(
                f"{name} is not symmetric. Read it as directed, and then make it undirected with "
                "kg.order_pairs(graph, directed=False)."
            )
        yield VertexBatch(ids)

    def _claim_columns(self, chunk: TextRows, has_row: np.ndarray) -> np.ndarray:
        """Return the column that goes with each row of a chunk, and mark those columns in `has_row`."""
        width = len(has_row)
        if self._labelled:
            labels = to_numpy(chunk.text(0))
            columns = np.array([self._column_of.get(label, width) for label in labels], np.int64)
        else:
            done = np.count_nonzero(has_row)
            columns = np.arange(done, done + chunk.count)
        for row, column in enumerate(columns.tolist()):
            if column >= width or has_row[column]:
                raise chunk.fail(row, f"this row has no column of its own. {_IF_BIPARTITE}")
            has_row[column] = True
        return columns

    def _attributes(self, values: np.ndarray) -> dict[str, Any]:
        return {"weight": values} if self._weighted else {}

    def _entries(self) -> Iterator[_Entries]:
        def convert(chunk: TextRows) -> _Entries:
            cells = chunk.stacked(self._fields)
            present = ~cells.missing(0, words=True)
            values = cells.subset(present).weights(0, advised=False)
            nonzero = values != 0
            rows, columns = np.divmod(np.flatnonzero(present)[nonzero], len(self._fields))
            return _Entries(chunk, rows, columns, values[nonzero])

        most = self._fields.stop
        # A row with a label may leave empty cells off its end, unless blanks separate them.
        least = 1 if self._labelled and self._dialect.separator != " " else most
        return map_rows(self._text, self._dialect, RowSpec(range(most), least, most), self._ctx, convert)


def _ids(labels: Sequence[str], text: TextFile, line: int, ctx: ReadContext) -> Any:
    return id_array(written_ids(labels), "", ctx.settings.ids, lambda _, cause: text.error(line, cause))


def _split(lines: Sequence[str], separator: str | None) -> tuple[str, list[Row]]:
    """Return the separator, and the rows below any title. Commas come late, as numbers may have them."""
    for mark in [separator] if separator else "\t;|, ":
        rows = split(lines, mark, True)
        if 2 * sum(mark in lines[row.start] for row in rows) > len(rows):
            break
    top = next((n for n, row in enumerate(rows) if len(row.cells) > 1 or is_number(row.cells[0])), 0)
    return mark, rows[top:]


def _read_layout(text: TextFile, ctx: ReadContext) -> tuple[TextLayout, bool]:
    """Consume any header. Return the layout, which names each column, and whether rows have labels."""
    settings = ctx.settings
    read_comments(text)
    lines = uncommented(text.peek(_SAMPLE_LINES))
    separator, rows = _split(lines, settings.separator or text.separator)
    if not rows:
        raise text.error(text.line, "expected the rows of a matrix")
    top, *below = [row.cells for row in rows]
    line = text.line + rows[0].start
    # R's header has no cell above the rows' labels.
    rows_are_longer = bool(below) and max(map(len, below)) == len(top) + 1
    header = settings.header
    if header is None:
        header = rows_are_longer or not all(map(is_number, top))
    text.skip(rows[0].stop if header else rows[0].start)
    if not header:
        numbers = list(map(str, range(len(top))))
        return TextLayout(Dialect(separator), numbers, False, line, [top, *below]), False
    has_corner = not rows_are_longer and _has_corner(top, below)
    names = top[1:] if has_corner else top
    if not names:
        raise text.error(line, "expected the labels of a matrix's columns")
    layout = TextLayout(Dialect(separator, rows_win=True), names, True, line, below)
    return layout, rows_are_longer or has_corner


def _has_corner(header: list[str], below: list[list[str]]) -> bool:
    """Whether the header's first cell stands above the rows' labels, and so names no column."""
    labels = {cells[0] for cells in below}
    return not header[0] or not all(map(is_number, labels - {""})) or labels <= set(header[1:])


def _has_labels(lines: list[str]) -> bool:
    """Whether the first rows are numbers under labels, and each starts with one of those labels."""
    sample = uncommented(lines[:_SAMPLE_LINES])
    _, rows = _split(sample, None)
    if len(rows) < 3:
        return False
    top, *below = [row.cells for row in rows]
    labels = [cells[0] for cells in below]
    if len(top) < 3 or len(set(labels)) < len(labels) or not set(labels) <= set(top) - {""}:
        return False
    # A data frame's first rows and columns may both be numbered from 0.
    if any(map(is_number, labels)) and (len(top) < 5 or (is_number(top[0]) and is_number(top[-1]))):
        return False
    # The sample may stop before the last rows of a large matrix.
    may_be_square = len(below) in (len(top), len(top) - 1) or len(top) > len(below) > 4
    entries = [cell for cells in below for cell in cells[1:] if cell]
    numbers = list(filter(is_number, entries))
    return may_be_square and 2 * len(numbers) > len(entries)


FORMAT = Format(
    "matrix",
    read_matrix,
    "weight bipartite header separator decimal skip_lines encoding ids",
    one_file=True,
    sniff=_has_labels,
)
