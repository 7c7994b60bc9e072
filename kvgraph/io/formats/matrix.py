"""Adjacency matrices as delimited text. A number other than zero is an edge from its row to its column."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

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
from kvgraph.io.text.layout import Row, TextLayout, number_notation, read_comments, split, uncommented
from kvgraph.io.text.rows import RowSpec, TextRows, map_rows, separator_name
from kvgraph.io.text.tokens import Dialect

_SAMPLE_LINES = 20
_IF_BIPARTITE = "If rows and columns are two kinds of vertex, pass bipartite=True (--bipartite)."


def read_matrix(files: InputFiles, ctx: ReadContext) -> Batches:
    """Yield edges and vertices. Without labels, the vertices are numbered from 0."""
    text, settings = next(files.texts), ctx.settings
    layout, labelled = _read_layout(text, ctx)
    width, bipartite = len(layout.names), settings.bipartite
    cells = range(labelled, labelled + width)
    dialect = replace(layout.dialect, notation=number_notation(text, layout, cells, settings.decimal))
    columns = _ids(layout.names, text, layout.line, ctx)
    if len(index := {name: number for number, name in enumerate(layout.names)}) < width or "" in index:
        raise text.error(layout.line, "each column of a matrix needs a label of its own")
    weighted = ctx.wants_weight(True, text.name)
    ctx.source.details.update(separator=separator_name(dialect.separator), header=layout.header)

    def convert(rows: TextRows) -> tuple[TextRows, np.ndarray, np.ndarray]:
        entries = rows.stacked(cells)
        present = ~entries.missing(0, True)
        values = entries.subset(present).weights(0, advised=False)
        return rows, np.flatnonzero(present)[values != 0], values[values != 0]

    symmetry, seen, done = Symmetry(), np.zeros(width, bool), 0
    # A row with a label may leave empty cells off its end, unless blanks separate them.
    least = 1 if labelled and dialect.separator != " " else cells.stop
    for rows, places, values in map_rows(
        text, dialect, RowSpec(range(cells.stop), least, cells.stop), ctx, convert
    ):
        numbers = np.arange(done, done := done + rows.count)
        attributes, (which, targets) = {"weight": values} if weighted else {}, np.divmod(places, width)
        if bipartite:
            own = rows.ids([0], ctx)[0] if labelled else numbers
            edges = bipartite_edges(
                MATRIX_KINDS, take(own, which), take(columns, targets), lambda _, x: InputError(x)
            )
            yield from (
                replace(edges, attributes=attributes),
                vertices_of([MATRIX_KINDS[0], own], KIND_AND_KEY),
            )
            continue
        if labelled:
            numbers = np.array([index.get(label, width) for label in to_numpy(rows.text(0))], np.int64)
        for row, number in enumerate(numbers.tolist()):
            if number >= width or seen[number]:
                raise rows.fail(row, f"this row has no column of its own. {_IF_BIPARTITE}")
            seen[number] = True
        sources = numbers[which]
        symmetry.see(sources, targets, values if weighted else None)
        kept = np.flatnonzero((sources <= targets) | ctx.source.directed)
        attributes = {name: column[kept] for name, column in attributes.items()}
        yield EdgeBatch(take(columns, sources[kept]), take(columns, targets[kept]), attributes)
    if bipartite:
        ctx.source.details.update({ID_PARTS: list(KIND_AND_KEY), KINDS: list(MATRIX_KINDS)})
        yield vertices_of([MATRIX_KINDS[1], columns], KIND_AND_KEY)
        return
    if (lacking := first(~seen)) is not None:
        raise InputError(
            f"{text.name}: the column {quoted(layout.names[lacking])} has no row. {_IF_BIPARTITE}"
        )
    if not ctx.source.directed and symmetry.below and not symmetry.holds:
        raise InputError(
            f"{text.name} is not symmetric. Read it as directed, and then make it undirected with "
            "kg.order_pairs(graph, directed=False)."
        )
    yield VertexBatch(columns)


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
    top, below, line = rows[0].cells, [row.cells for row in rows[1:]], text.line + rows[0].start
    longer = bool(below) and max(map(len, below)) == len(top) + 1
    header = (longer or not all(map(is_number, top))) if settings.header is None else settings.header
    text.skip(rows[0].stop if header else rows[0].start)
    if not header:
        numbers = list(map(str, range(len(top))))
        return TextLayout(Dialect(separator), numbers, False, line, [top, *below]), False
    labels = {cells[0] for cells in below}
    corner = not longer and (not top[0] or not all(map(is_number, labels - {""})) or labels <= set(top[1:]))
    if len(top) <= corner:
        raise text.error(line, "expected the labels of a matrix's columns")
    return TextLayout(Dialect(separator, rows_win=True), top[corner:], True, line, below), longer or corner


def _has_labels(lines: list[str]) -> bool:
    """Whether the first rows are numbers under labels, and each starts with one of those labels."""
    sample = uncommented(lines[:_SAMPLE_LINES])
    top, *below = [row.cells for row in _split(sample, None)[1]] or [[]]
    labels = [cells[0] for cells in below]
    if len(below) < 2 or len(set(labels)) < len(labels) or not set(labels) <= set(top) - {""}:
        return False
    # A data frame's first rows and columns may both be numbered from 0.
    numbered = any(map(is_number, labels)) and (len(top) < 5 or all(map(is_number, top[:1] + top[-1:])))
    numbers = [bool(is_number(cell)) for cells in below for cell in cells[1:] if cell]
    square = len(below) in (len(top), len(top) - 1) or len(top) > len(below) > 4
    return square and not numbered and len(top) > 2 and 2 * sum(numbers) > len(numbers)


FORMAT = Format(
    "matrix",
    read_matrix,
    "weight bipartite header separator decimal skip_lines encoding ids",
    one_file=True,
    sniff=_has_labels,
)
