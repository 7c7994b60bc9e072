"""Edge lists as delimited text: CSV, TSV, SNAP, and what spreadsheets and people make of them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.graph.build.source import EdgeBatch
from kvgraph.io.columns import ColumnRoles, edge_columns, names_edges
from kvgraph.io.formats.base import COLUMN_SETTINGS, Format
from kvgraph.io.parts import PathLike, extension
from kvgraph.io.settings import ReadContext, ReadSettings, check_count
from kvgraph.io.strings import as_text, compute, equals, first, matches, quoted
from kvgraph.io.tables import DIRECTED_KEY
from kvgraph.io.text.files import InputFiles, TextFile
from kvgraph.io.text.layout import TextLayout, guess_decimal, is_number, read_comments, read_layout
from kvgraph.io.text.rows import ANY_WIDTH, RowSpec, TextRows, map_rows, separator_name
from kvgraph.io.writers import write_rows

_SNAP_COUNTS = re.compile(r"#\s*Nodes:\s*\d+\s+Edges:\s*(\d{1,18})\s*$")
_DIRECTIONS = {"directed": True, "undirected": False}


def read_delimited(files: InputFiles, ctx: ReadContext) -> Iterator[EdgeBatch]:
    """Read part files as one edge list. The first that has any rows sets the layout."""
    edges: _EdgeList | None = None
    declared, found, name = None, 0, ""
    for text in files.texts:
        comments = read_comments(text)
        for match in filter(None, map(_SNAP_COUNTS.match, comments)):
            declared, name = (declared or 0) + int(match[1]), name or text.name
            ctx.source.details["format"] = "snap"
        begun = ctx.input_range and ctx.input_range.first_layout
        if edges is None and begun and begun[0] != text.name:
            edges = _EdgeList.following(text, begun, ctx)
        if edges is None:
            layout = read_layout(text, ctx.settings, comments, partial(_is_known, ctx.settings))
        else:
            layout = edges.next_layout(text, comments)
        if layout.names:
            edges = edges or _EdgeList(text, layout, ctx)
            ctx.first_layout = ctx.first_layout or (text.name, layout)
            for batch in edges.read(text, layout):
                found += len(batch.sources)
                yield batch
    if edges is not None:
        edges.finish()
    if ctx.input_range:
        ctx.input_range.declared = declared
    else:
        check_count(name, "edges", declared, found, binding=False)


def _is_known(settings: ReadSettings, cells: Sequence[str]) -> bool:
    """Whether a row has well-known names, or every name that the caller gave."""
    given = (settings.source, settings.target, settings.weight, *settings.edge_attributes)
    names = {name.lower() for name in given if isinstance(name, str) and not name.isdigit()}
    return names_edges(cells) or (bool(names) and names <= {cell.lower() for cell in cells})


def edge_batch(rows: TextRows, columns: ColumnRoles, ctx: ReadContext, decimal: str = ".") -> EdgeBatch:
    """Return the edges in a chunk's rows."""
    sources, targets = rows.ids([columns.source, columns.target], ctx)
    attributes = {name: rows.numbers(column, name, decimal) for name, column in columns.attributes.items()}
    return EdgeBatch(sources, targets, attributes)


def edge_spec(columns: ColumnRoles, most: int, *further: int) -> RowSpec:
    """Return a spec whose rows must reach the ids and the weight. Attributes may be left off the end."""
    least = max(columns.source, columns.target, columns.attributes.get("weight", 0)) + 1
    return RowSpec([*columns.positions, *further], least, most)


class _EdgeList:
    """What the parts of one edge list have in common."""

    def __init__(self, text: TextFile, layout: TextLayout, ctx: ReadContext) -> None:
        self._ctx, self._layout, self._first, self._name = ctx, layout, text, text.name
        if len(layout.names) < 2:
            raise text.error(
                layout.line,
                f"an edge needs two fields, but {quoted((layout.sample or [layout.names])[0][0])} is one. "
                "Name the separator with separator= (--separator), or pass over a title with "
                "skip_lines= (--skip-lines).",
            )
        where = f"{text.name}, line {layout.line}"
        self._columns = edge_columns(layout.names, ctx.settings, where, header=bool(layout.header))
        self._decimal = ctx.settings.decimal or guess_decimal(layout, list(self._columns.attributes.values()))
        self._in_doubt = layout.header is None
        self._direction: str | None = None
        ctx.source.details.update(
            separator=separator_name(layout.dialect.separator),
            header=bool(layout.header),
            columns=self._columns.describe(layout.names),
        )
        if self._decimal != "." and self._columns.attributes:
            ctx.source.details["decimal"] = self._decimal

    @classmethod
    def following(cls, text: TextFile, first: tuple[str, TextLayout], ctx: ReadContext) -> _EdgeList:
        """Return the edge list that another process began with the file `first`, to go on in `text`."""
        name, layout = first
        edges = cls(text, layout, ctx)
        edges._name, edges._in_doubt = name, False
        edges._gephi_column(layout)
        return edges

    def next_layout(self, text: TextFile, comments: list[str]) -> TextLayout:
        """Return the layout of a further part, which may repeat the header or go without."""
        settings, known = self._ctx.settings, self._layout
        settings = replace(
            settings, separator=known.dialect.separator, header=None if known.header else False
        )
        layout = read_layout(
            text, settings, comments, lambda cells: cells == known.names or names_edges(cells)
        )
        if not layout.names:
            return layout
        if layout.header:
            if sorted(map(str.lower, layout.names)) != sorted(map(str.lower, known.names)):
                raise text.error(layout.line, f"the header differs from that of {self._name}")
            return layout
        if self._ctx.settings.header and not any(map(is_number, layout.sample[0])):
            raise text.error(layout.line, f"the header differs from that of {self._name}")
        return replace(layout, dialect=known.dialect, names=known.names, header=False)

    def read(self, text: TextFile, layout: TextLayout) -> Iterator[EdgeBatch]:
        ctx, columns, names = self._ctx, self._columns, layout.names
        if layout.header and names != self._layout.names:
            moved = [[name.lower() for name in names].index(name.lower()) for name in self._layout.names]
            attributes = {name: moved[column] for name, column in columns.attributes.items()}
            columns = ColumnRoles(moved[columns.source], moved[columns.target], attributes)
        self._refuse_late_header(text, layout)
        kind = self._gephi_column(layout)
        # Without a header, what follows the ids can be free text, as in NetworkX's edge lists.
        ragged = ctx.settings.weight is False and not any(names) and max(columns.positions) < len(names) - 1
        spec = edge_spec(columns, ANY_WIDTH if ragged else len(names), *([] if kind is None else [kind]))

        if layout.dialect.separator == " " and not ragged:  # nothing shows which field a short row lacks
            spec = replace(spec, least=len(names))

        def convert(rows: TextRows) -> EdgeBatch:
            if self._layout.header and ctx.settings.ids != "text":
                _refuse_repeated_header(rows, columns, names)
            batch = edge_batch(rows, columns, ctx, self._decimal)
            if kind is not None:
                self._check_direction(rows, kind)
            if self._in_doubt and self._first_ids_recur(batch):
                self._in_doubt = False
            return batch

        yield from map_rows(text, layout.dialect, spec, ctx, convert)
        if not layout.sample and text is self._first:  # so that the attributes of an empty graph are known
            none = np.empty(0, np.int64)
            yield EdgeBatch(none, none, {name: np.empty(0) for name in columns.attributes})

    def finish(self) -> None:
        if self._in_doubt:
            row = quoted(self._layout.dialect.separator.join(self._layout.sample[0]))
            raise self._first.error(
                self._layout.line,
                f"cannot tell whether {row} is a header or an edge. "
                "Say which with header=True (--header) or header=False (--no-header).",
            )

    def _first_ids_recur(self, batch: EdgeBatch) -> bool:
        source, target = (self._layout.sample[0][i] for i in (self._columns.source, self._columns.target))
        sources, targets = as_text(batch.sources), as_text(batch.targets)
        alone = equals(sources, source) != equals(targets, target)
        return bool(
            alone.any() or (source != target and (equals(sources, target) | equals(targets, source)).any())
        )

    def _refuse_late_header(self, text: TextFile, layout: TextLayout) -> None:
        if self._ctx.settings.header is None and not self._layout.header:
            for cells in layout.sample:
                if {"source", "target"} <= {cell.lower() for cell in cells} or cells[:2] == ["src", "dst"]:
                    raise text.error(
                        layout.line,
                        f"the row {quoted(layout.dialect.separator.join(cells))} looks like a header, but "
                        "there are edges before it. Pass over a title with skip_lines= (--skip-lines), or "
                        "read every row as an edge with header=False (--no-header).",
                    )

    def _gephi_column(self, layout: TextLayout) -> int | None:
        """Return the column in which Gephi gives each edge's direction, unless the caller chose one."""
        names = [name.lower() for name in layout.names]
        if "type" not in names or self._ctx.settings.directed is not None:
            return None
        column = names.index("type")
        said = [cells[column].lower() for cells in layout.sample if column < len(cells)]
        self._direction = self._direction or next((word for word in said if word in _DIRECTIONS), None)
        if self._direction is None:
            return None
        self._ctx.suggest_direction(_DIRECTIONS[self._direction])
        return column

    def _check_direction(self, rows: TextRows, column: int) -> None:
        kinds = rows.text(column)
        if (row := first(~matches(kinds, f"(?i){self._direction}|"))) is not None:
            raise rows.fail(
                row,
                f"this edge's type is {quoted(kinds[row].as_py())}, and others are {self._direction}. "
                "Choose for the whole graph with directed= (--directed or --undirected).",
            )


def write_delimited(path: PathLike, schema: Any, batches: Iterable[Any]) -> None:
    """Write CSV or TSV. Edges in a .txt file get no header, as SNAP's do, if they then read back the same."""
    suffix, header = extension(path)[0], schema.names
    plain = pa.types.is_integer(schema.types[0]) and header[2:] in ([], ["weight"])
    if suffix == ".txt" and plain and DIRECTED_KEY in (schema.metadata or {}):
        batches = filter(len, batches)
        if start := list(itertools.islice(batches, 1)):
            header, batches = None, itertools.chain(start, batches)
    write_rows(path, header, batches, "\t" if suffix in (".tsv", ".txt") else ",")


def _refuse_repeated_header(rows: TextRows, columns: ColumnRoles, names: list[str]) -> None:
    """Files joined with `cat` would otherwise gain an edge from "source" to "target"."""
    if rows.integers(columns.target) is None:
        same = equals(rows.text(columns.target), names[columns.target])
        if same.any():
            sources = compute("utf8_ltrim", rows.text(columns.source), characters="\ufeff")
            row = first(same & equals(sources, names[columns.source]))
            if row is not None:
                raise rows.fail(
                    row,
                    "the header is repeated here. Remove it, or read the parts as separate files. "
                    'If this row is an edge, pass ids="text" (--ids text).',
                )


FORMAT = Format(
    "delimited",
    read_delimited,
    f"{COLUMN_SETTINGS} header separator decimal quotes skip_lines encoding",
    aliases=("csv", "tsv", "snap", "text", "edgelist"),
    writes=(".csv", ".tsv", ".txt"),
    write_table=write_delimited,
)
