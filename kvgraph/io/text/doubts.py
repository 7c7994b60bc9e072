"""Delimited text that parses as an edge list, and may be something else. Each check asks which it is."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from kvgraph.arrays.strings import compute, quoted
from kvgraph.errors import InputError
from kvgraph.io.checks import FOOTERS, leave_out
from kvgraph.io.columns import ColumnRoles
from kvgraph.io.ids import NUMBER, is_number
from kvgraph.io.names import end_of, is_fact
from kvgraph.io.settings import ReadContext, ReadSettings
from kvgraph.io.text.files import TextChunk, TextFile
from kvgraph.io.text.layout import TextLayout
from kvgraph.io.text.rows import TextRows
from kvgraph.io.text.separators import split

#: A table of numbers with more columns than this, and no more rows than columns, is no edge list.
_WIDE = 16
#: A square table with more than this share of zeros looks like a matrix.
_SPARSE = 0.4
#: From this count on, a first row that has it is no coincidence.
_TELLING_COUNT = 100
_is_footer = re.compile(FOOTERS).fullmatch
_is_count = re.compile("[0-9]{1,18}").fullmatch
#: A whole line of two or more numbers between blanks.
_SPACED_NUMBERS = re.compile(rf"(?<![^\r\n])[ \t]*{NUMBER}(?:[ \t]+{NUMBER})+[ \t]*(?=[\r\n])".encode())
#: A space between two numbers. It starts with the space, which makes the search quick.
_INNER_SPACE = re.compile(rb" (?<=[0-9.] ) *[-+0-9.]")


def refuse_matrix(text: TextFile, layout: TextLayout, settings: ReadSettings) -> None:
    """Ask about a table of numbers that has the shape of an adjacency matrix."""
    names = layout.names
    if settings.format not in (None, "xlsx") or settings.source or any(map(end_of, names)):
        return
    # With words to label its rows, and no name above them, even a small table is likely a matrix.
    labelled = any(names) and not names[0] and not any(is_number(row[0]) for row in layout.sample)
    values = _numeric_columns(layout, labelled)
    if values is not None and _is_like_a_matrix(values, names, labelled):
        raise text.error(
            layout.line,
            "cannot tell whether this is an adjacency matrix or a list of edges. Say which with "
            'format="matrix" (--format matrix) or format="delimited" (--format delimited).',
        )


def _numeric_columns(layout: TextLayout, labelled: bool) -> np.ndarray | None:
    """Return the sample's numbers, column by column, or None if they are too few to be a matrix."""
    width = len(layout.names)
    has_header = any(layout.names)
    least_rows = 1 if labelled else 3
    if width < 3 or len(layout.sample) < least_rows or any(len(row) != width for row in layout.sample):
        return None
    numeric = []
    for name, column in zip(layout.names, zip(*layout.sample, strict=True), strict=True):
        if (name or not has_header) and all(map(is_number, column)):
            numeric.append([cell.replace(",", ".") for cell in column])
    least_columns = width - 1 if has_header else width  # under a header, one may label the rows
    if not labelled:
        least_columns = max(least_columns, 3)
    return np.array(numeric, np.float64) if len(numeric) >= least_columns else None


def _is_like_a_matrix(values: np.ndarray, names: list[str], labelled: bool) -> bool:
    width, height = values.shape
    if np.isin(values, (0, 1)).all():
        return True
    if labelled and width > 2 and not any(map(is_fact, names)):
        return True
    if width > _WIDE and height <= width and not any(names):
        return True
    if width != height:
        return False
    if not values.diagonal().any():  # a graph without loops
        return True
    return width > 3 and bool(np.array_equal(values, values.T) or (values == 0).mean() > _SPARSE)


class CountsRow:
    """Asks about a first row that has the counts of the vertices and of the rows below it."""

    def __init__(self, text: TextFile, layout: TextLayout, settings: ReadSettings) -> None:
        self._text = text
        self._layout = layout
        #: The rows that have been read, the first among them.
        self.rows = 0
        #: The edges that the first row declares, if it may be a row of counts.
        self._declared: int | None = None
        if settings.header is not None or settings.skip_lines is not None or any(layout.names):
            return
        if len(layout.sample) < 2:
            return
        first, *below = layout.sample
        if len(first) not in (2, 3) or not all(map(_is_count, first)):
            return
        *sizes, edges = map(int, first)
        bounded = len(set(sizes)) == 1 and _ids_are_at_most(sizes[0], below)
        if bounded or edges >= _TELLING_COUNT:
            self._declared = edges
        if bounded and all(len(row) > len(first) for row in below):  # such a row is no edge
            self._ask("")

    def finish(self) -> None:
        if self._declared == self.rows - 1:
            self._ask(" If it is an edge, pass header=False (--no-header).")

    def _ask(self, otherwise: str) -> None:
        line = self._layout.line
        row = quoted(self._layout.dialect.separator.join(self._layout.sample[0]))
        raise self._text.error(
            line,
            f"{row} looks like the counts of the vertices and the edges. Pass over it with skip_lines={line} "
            f"(--skip-lines {line}).{otherwise}",
        )


def _ids_are_at_most(largest: int, rows: list[list[str]]) -> bool:
    return all(_is_count(cell) and int(cell) <= largest for row in rows for cell in row[:2])


class TotalsRow:
    """Asks about a last row that a spreadsheet has summed, where its ids do not give it away."""

    def __init__(self, layout: TextLayout, roles: ColumnRoles, settings: ReadSettings) -> None:
        ids = roles.source + roles.target
        above = layout.sample[:-1]
        labels = [row[0] for row in above if row]
        #: The other id's column, if the first column holds ids. There "Total" may be a name, and only a
        #: number among the other column's names gives the row away.
        self._other = max(ids) if 0 in ids else None
        others = []
        if self._other is not None:
            others = [row[self._other] for row in above if self._other < len(row)]
        would_stand_out = not any(map(is_number, others)) and not any(map(_is_footer, labels))
        watched = layout.header and settings.ids != "text" and labels and would_stand_out
        #: The columns that `see` reads.
        self.columns = [0] if watched else []
        #: What `where=` calls the first column. None if it has empty cells, which a condition would drop.
        self._key = (layout.names[0] or 0) if all(labels) else None
        #: By each chunk's first line: the error to raise, should that chunk be the last.
        self._last: dict[int, InputError | None] = {}

    def see(self, rows: TextRows) -> None:
        """Look at the last row of a chunk. Any thread may call this."""
        if self.columns and rows.count:
            self._last[rows.chunk.line] = self._error_if_totals(rows, rows.count - 1)

    def _error_if_totals(self, rows: TextRows, row: int) -> InputError | None:
        word = rows.cell(row, 0)
        if not _is_footer(word):
            return None
        if self._other is not None and not is_number(rows.cell(row, self._other)):
            return None
        advice = "Remove it." if self._key is None else leave_out(self._key, word)
        return rows.fail(row, f"{quoted(word)} starts the last row, which looks like totals. {advice}")

    def finish(self) -> None:
        if self._last and (error := self._last[max(self._last)]):
            raise error


def note_opening_comments(
    text: TextFile, comments: Sequence[tuple[int, str]], layout: TextLayout, ctx: ReadContext
) -> None:
    """Note the comments above the first row that could be rows themselves."""
    if ctx.settings.comments is None and not layout.header:
        for line, comment in comments:
            _note_comment(text, line, comment, layout, ctx)


def note_marks(
    text: TextFile, rows: TextRows, layout: TextLayout, ends: Sequence[int], ctx: ReadContext
) -> None:
    """Note ids that start with a comment's mark, and comments that could be rows. Both make a doubt."""
    if ctx.settings.comments is not None or layout.dialect.rows_win:
        return
    if rows.has_every_line and all(rows.integers(column) is not None for column in ends):
        return
    for mark in layout.dialect.comments:
        if ord(mark) not in rows.chunk.data:
            continue
        texts = (rows.text(column) for column in ends if rows.integers(column) is None)
        if any(compute("starts_with", ids, pattern=mark).true_count for ids in texts):
            ctx.findings.marked_ids.add(mark)
        if mark not in ctx.findings.marked_rows:
            for line, comment in _comments_in(rows, mark):
                _note_comment(text, line, comment, layout, ctx)


def _comments_in(rows: TextRows, mark: str) -> Iterator[tuple[int, str]]:
    """Yield a chunk's comments that start with `mark`, as (line, text), if any has no space after it."""
    data = rows.chunk.data
    if not re.search(rf"(?<![^\r\n])[ \t]*{mark}\S".encode(), data):
        return
    row_lines = set(rows.lines[: rows.count].tolist())
    for number, line in enumerate(data.splitlines()):
        if number not in row_lines and line.lstrip().startswith(mark.encode()):
            yield rows.chunk.line + number, line.decode()


def _note_comment(text: TextFile, line: int, comment: str, layout: TextLayout, ctx: ReadContext) -> None:
    """Note a comment if it has no space after its mark, and as many fields as a row."""
    if not re.match(r"\s*[#%][^\s#%]", comment):
        return
    mark = comment.lstrip()[0]
    if layout.names:
        separator = layout.dialect.separator
        widths = [len(layout.names)]
    else:  # every line of the file was taken for a comment
        separator = next((candidate for candidate in ",;|" if candidate in comment), " ")
        widths = [2, 3]
    for row in split([comment], separator, layout.dialect.quotes):
        if len(row.cells) in widths:
            cause = (
                f"cannot tell whether {quoted(comment.strip())} is a comment or an edge, since ids start "
                f"with {mark} too. Say which with comments=True (--comments) or comments=False "
                "(--no-comments)."
            )
            ctx.findings.note_marked_row(mark, line, text.error(line, cause))
            if row.cells[1:] and row.cells[1].startswith(mark):
                ctx.findings.marked_ids.add(mark)


def refuse_stray_quotes(rows: TextRows, layout: TextLayout) -> None:
    """Ask about a field in quotes that spans lines which each have the shape of a row."""
    data = rows.chunk.data
    if rows.has_every_line or not layout.dialect.quotes or ord('"') not in data:
        return
    starts = np.append(rows.lines[: rows.count], rows.chunk.lines - 1)
    long_rows = np.flatnonzero(np.diff(starts) > 1).tolist()
    lines = data.splitlines() if long_rows else []
    for row in long_rows:
        if _look_like_rows([line.decode() for line in lines[starts[row] : starts[row + 1]]], layout):
            raise rows.fail(
                row,
                "a quote opens here and closes lines later, but each of those lines looks like an edge. If "
                "quotes are part of the ids, pass quotes=False (--no-quotes), or else quotes=True "
                "(--quotes).",
            )


def _look_like_rows(lines: list[str], layout: TextLayout) -> bool:
    """Whether the lines of one row with an open quote would each be a full row, if quotes meant nothing."""
    if lines[0].count('"') % 2 == 0:
        return False
    separator = layout.dialect.separator
    width = len(layout.names) + layout.dialect.margin
    unquoted = split(lines, separator, quotes=False)
    if any(len(row.cells) != width for row in unquoted):
        return False
    return len(unquoted) > len(split(lines, separator, quotes=True))


def tab_mender(layout: TextLayout) -> Callable[[TextChunk], TextChunk]:
    """Return a function that puts tabs for the spaces between numbers, if the file has numbers and tabs."""
    width = len(layout.names)
    if layout.dialect.separator != "\t" or not all(is_number(cell) for row in layout.sample for cell in row):
        return lambda chunk: chunk

    def tabbed(line: re.Match[bytes]) -> bytes:
        fields = line[0].split()
        lacks_tabs = line[0].count(b"\t") < width - 1
        return b"\t".join(fields) if len(fields) == width and lacks_tabs else line[0]

    def mend(chunk: TextChunk) -> TextChunk:
        if ord(" ") not in chunk.data or not _INNER_SPACE.search(chunk.data):
            return chunk
        return chunk._replace(data=bytearray(_SPACED_NUMBERS.sub(tabbed, chunk.data)))

    return mend
