"""Edge lists as delimited text: CSV, TSV, SNAP, and what spreadsheets and people make of them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from kvgraph.arrays.cells import Notation
from kvgraph.arrays.strings import compute, equals, first, matches, quoted
from kvgraph.graph.build.source import EdgeBatch
from kvgraph.io.columns import edge_columns
from kvgraph.io.edges import EdgeReader
from kvgraph.io.estimate import estimate_lines
from kvgraph.io.folders import folder_columns
from kvgraph.io.formats.base import COLUMN_SETTINGS, Format
from kvgraph.io.heading import Heading
from kvgraph.io.ids import is_number
from kvgraph.io.names import names_edges
from kvgraph.io.parts import PathLike, extension
from kvgraph.io.settings import ReadContext, ReadSettings, check_count
from kvgraph.io.tables import DIRECTED_KEY
from kvgraph.io.text import doubts
from kvgraph.io.text.files import InputFiles, TextChunk, TextFile
from kvgraph.io.text.layout import TextLayout, number_notation, read_comments, read_layout
from kvgraph.io.text.rows import ANY_WIDTH, RowSpec, TextRows, map_rows, separator_name
from kvgraph.io.writers import write_rows

#: SNAP's comment, such as "# Nodes: 5 Edges: 7".
_SNAP_COUNTS = re.compile(r"#\s*Nodes:\s*\d+\s+Edges:\s*(\d{1,18})\s*$")
#: The words in Gephi's column "Type".
_DIRECTIONS = {"directed": True, "undirected": False}


def read_delimited(files: InputFiles, ctx: ReadContext) -> Iterator[EdgeBatch]:
    """Read part files as one edge list. The first that has any rows sets the layout."""
    edges: _EdgeList | None = None
    declarations: list[tuple[str, int]] = []
    found = 0
    begun = ctx.input_range.first_layout if ctx.input_range else None
    for text in files.texts:
        comments = read_comments(text, ctx.settings.comments)
        for _, comment in comments:
            if counts := _SNAP_COUNTS.match(comment):
                declarations.append((text.name, int(counts[1])))
                ctx.source.details["format"] = "snap"
        if edges is None and begun and begun[0] != text.name:
            edges = _EdgeList.following(text, begun, ctx)
        if edges is None:
            layout = read_layout(text, ctx.settings, comments, partial(_is_known, ctx.settings))
        else:
            layout = edges.next_layout(text, comments)
        doubts.note_opening_comments(text, comments, layout, ctx)
        if layout.names:
            edges = edges or _EdgeList(text, layout, ctx)
            ctx.first_layout = ctx.first_layout or (text.name, layout)
            for batch in edges.read(text, layout):
                found += len(batch.sources) + batch.skipped
                yield batch
    if edges is not None:
        edges.finish()
    _check_declared(declarations, found, ctx)


def _check_declared(declarations: list[tuple[str, int]], found: int, ctx: ReadContext) -> None:
    """Compare the edges that SNAP's comments declare, each given as (file, count), with those `found`."""
    declared = sum(count for _, count in declarations) if declarations else None
    if ctx.input_range:  # only the totals of all ranges have to agree
        ctx.input_range.declared = declared
    elif declarations:
        first_file, _ = declarations[0]
        check_count(first_file, "edges", declared, found, binding=False)


def _is_known(settings: ReadSettings, cells: Sequence[str], below: Sequence[Sequence[str]]) -> bool | None:
    """Whether a row has every name that the caller gave, or well-known ones."""
    tested = [getattr(condition, "column", None) for condition in settings.where]
    given = (
        *(settings.source or ()),
        *(settings.target or ()),
        settings.weight,
        *settings.edge_attributes,
        *tested,
    )
    names = {name.lower() for name in given if isinstance(name, str) and not name.isdigit()}
    return (bool(names) and names <= {cell.lower() for cell in cells}) or names_edges(cells, below)


def edge_spec(reader: EdgeReader, most: int, *further: int) -> RowSpec:
    """Return a spec whose rows must reach the ids and the weight. Attributes may be left off the end."""
    least = max((column for column in reader.roles.required if column < most), default=0) + 1
    return RowSpec([*reader.columns, *further], least, most)


class _EdgeList:
    """What the parts of one edge list have in common."""

    def __init__(self, text: TextFile, layout: TextLayout, ctx: ReadContext) -> None:
        self._ctx = ctx
        self._layout = layout
        self._first = text
        self._name = text.name
        #: The columns that folders such as year=2024 give.
        self._folders = [name for name in folder_columns(text.path, ctx.given) if name not in layout.names]
        if len(layout.names) + len(self._folders) < 2:
            raise text.error(
                layout.line,
                f"an edge needs two fields, but {quoted((layout.sample or [layout.names])[0][0])} is one. "
                "Name the separator with separator= (--separator), or pass over a title with "
                "skip_lines= (--skip-lines).",
            )
        doubts.refuse_matrix(text, layout, ctx.settings)
        heading = self._heading(text, layout)
        settings = ctx.settings
        self._roles = edge_columns(heading, settings)
        tested = EdgeReader(heading, ctx, Notation(settings.decimal or "."), self._roles).filter.columns
        self._notation = number_notation(
            text, layout, [*self._roles.attributes.values(), *tested], settings.decimal
        )
        #: Whether the first row may yet be a header. It is an edge once one of its ids recurs.
        self._in_doubt = layout.header is None
        #: The word in Gephi's column "Type", on which all rows must agree.
        self._direction: str | None = None
        self._sample = heading.sample
        named = bool(layout.header) or any(layout.names)
        ctx.source.details.update(separator=separator_name(layout.dialect.separator), header=named)
        EdgeReader(heading, ctx, self._notation, self._roles).describe()
        if self._notation.decimal != "." and self._roles.attributes:
            ctx.source.details["decimal"] = self._notation.decimal

    def _heading(self, text: TextFile, layout: TextLayout) -> Heading:
        """Return a part's columns, followed by those of its folders."""
        width = len(layout.names)
        values = [value or "" for value in self._constants(text, layout).values()]
        sample = layout.sample
        if values:
            padded = ((row + [""] * width)[:width] for row in sample)
            sample = [row + values for row in padded]
        place = f"{text.name}, line {layout.line}"
        return Heading(place, [*layout.names, *self._folders], any(layout.names), sample)

    def _constants(self, text: TextFile, layout: TextLayout) -> dict[int, str | None]:
        """Return the value that a part's folders give to each of their columns."""
        found = folder_columns(text.path, self._ctx.given)
        if lacking := [name for name in self._folders if name not in found]:
            raise text.error(
                layout.line, f"its folders do not give {lacking[0]!r}, as those of {self._name} do"
            )
        return {column: found[name] for column, name in enumerate(self._folders, len(layout.names))}

    @classmethod
    def following(cls, text: TextFile, first: tuple[str, TextLayout], ctx: ReadContext) -> _EdgeList:
        """Return the edge list that another process began with the file `first`, to go on in `text`."""
        name, layout = first
        edges = cls(text, layout, ctx)
        edges._name = name
        edges._in_doubt = False
        edges._gephi_column(layout)
        return edges

    def next_layout(self, text: TextFile, comments: list[tuple[int, str]]) -> TextLayout:
        """Return the layout of a further part, which may repeat the header or go without."""
        known = self._layout
        header = None if known.header else False
        settings = replace(self._ctx.settings, separator=known.dialect.separator, header=header)
        layout = read_layout(
            text, settings, comments, lambda cells, below: cells == known.names or names_edges(cells, below)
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
        """Yield the edges of one part."""
        ctx = self._ctx
        names = layout.names
        reader = self._reader(text, layout)
        type_column = self._gephi_column(layout)
        self._refuse_late_header(text, layout)
        counts = doubts.CountsRow(text, layout, ctx.settings)
        dialect = replace(layout.dialect, notation=self._notation)
        footer = doubts.TotalsRow(layout, reader.roles, ctx.settings)
        further = footer.columns if type_column is None else [*footer.columns, type_column]
        spec = self._spec(reader, layout, *further)
        spec = replace(spec, constants=self._constants(text, layout))
        ends = reader.roles.source[-1], reader.roles.target[-1]

        def convert(rows: TextRows) -> EdgeBatch:
            doubts.note_marks(text, rows, layout, ends, ctx)
            if ctx.settings.quotes is None:
                doubts.refuse_stray_quotes(rows, layout)
            if self._layout.header and ctx.settings.ids != "text" and max(ends) < len(names):
                _refuse_repeated_header(rows, ends, names)
            if self._in_doubt and self._first_ids_recur(*map(rows.text, ends)):
                self._in_doubt = False
            batch = reader.batch(rows)
            footer.see(rows)
            if type_column is not None:
                self._check_direction(rows, type_column)
            return batch

        for batch in map_rows(text, dialect, spec, ctx, convert, doubts.tab_mender(layout)):
            counts.rows += len(batch.sources) + batch.skipped
            yield batch
        counts.finish()
        footer.finish()
        if not layout.sample:  # so that an empty graph has its attributes
            yield reader.batch(TextRows(text, TextChunk(bytearray(b"\n"), text.line, 1), dialect, spec))

    def _reader(self, text: TextFile, layout: TextLayout) -> EdgeReader:
        """Return the reader of a part, whose columns may be in another order than the first part's."""
        heading = self._heading(text, layout)
        known = self._layout.names
        folded = [name.lower() for name in layout.names]
        moved = list(range(len(heading.names)))  # where this part has each column of the first
        if layout.names != known:
            moved[: len(known)] = [folded.index(name.lower()) for name in known]
        # Every part goes by the first one's sample.
        order = sorted(range(len(moved)), key=moved.__getitem__)
        heading.sample = self._sample
        if order != sorted(order):
            heading.sample = [[row[i] if i < len(row) else "" for i in order] for row in self._sample]
        return EdgeReader(heading, self._ctx, self._notation, self._roles.moved(moved))

    def _spec(self, reader: EdgeReader, layout: TextLayout, *further: int) -> RowSpec:
        names = layout.names
        settings = self._ctx.settings
        # Without a header, what follows the ids can be free text.
        ragged = settings.weight is False and not any(names) and max(reader.columns) < len(names) - 1
        spec = edge_spec(reader, len(names), *further)
        if layout.dialect.separator == " " and not ragged:  # nothing shows which field a short row lacks
            spec = replace(spec, least=len(names))
        droppable = layout.dialect.separator != " " or len(reader.roles.required) == len(names)
        least = 1 if droppable and settings.drop_missing else spec.least
        return replace(spec, least=least, most=ANY_WIDTH if ragged else len(names), droppable=droppable)

    def finish(self) -> None:
        if self._in_doubt:
            row = quoted(self._layout.dialect.separator.join(self._layout.sample[0]))
            raise self._first.error(
                self._layout.line,
                f"cannot tell whether {row} is a header or an edge. "
                "Say which with header=True (--header) or header=False (--no-header).",
            )

    def _first_ids_recur(self, sources: Any, targets: Any) -> bool:
        """Whether an id of the first row is in a row that is no copy of it."""
        source = self._sample[0][self._roles.source[-1]]
        target = self._sample[0][self._roles.target[-1]]
        if (equals(sources, source) != equals(targets, target)).any():
            return True
        return source != target and bool((equals(sources, target) | equals(targets, source)).any())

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
    suffix, _ = extension(path)
    header = schema.names
    plain = pa.types.is_integer(schema.types[0]) and header[2:] in ([], ["weight"])
    if suffix == ".txt" and plain and DIRECTED_KEY in (schema.metadata or {}):
        batches = filter(len, batches)
        if start := list(itertools.islice(batches, 1)):
            header = None
            batches = itertools.chain(start, batches)
    write_rows(path, header, batches, "\t" if suffix in (".tsv", ".txt") else ",")


def _refuse_repeated_header(rows: TextRows, ends: tuple[int, int], names: list[str]) -> None:
    """Files joined with `cat` would otherwise gain an edge from "source" to "target"."""
    source, target = ends
    if not names[target] or rows.integers(target) is not None:
        return
    starts, stops = rows.spans(target).T
    longest = len(names[target].encode()) + names[target].count('"')  # a quote may be written twice
    short = rows.subset(stops - starts <= longest)
    same = equals(short.text(target), names[target])
    if same.any():
        sources = compute("utf8_ltrim", short.text(source), characters="\ufeff")
        row = first(same & equals(sources, names[source]))
        if row is not None:
            raise short.fail(
                row,
                "the header is repeated here. Remove it, or read the parts as separate files. "
                'If this row is an edge, pass ids="text" (--ids text).',
            )


FORMAT = Format(
    "delimited",
    read_delimited,
    f"{COLUMN_SETTINGS} header separator decimal quotes comments skip_lines encoding",
    aliases=("csv", "tsv", "snap", "text", "edgelist"),
    writes=(".csv", ".tsv", ".txt"),
    write_table=write_delimited,
    count_rows=estimate_lines,
)
