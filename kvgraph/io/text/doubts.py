"""Delimited text that parses as an edge list, and may be something else. Each check asks which it is."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import numpy as np

from kvgraph.arrays.strings import compute, quoted
from kvgraph.errors import InputError
from kvgraph.io.checks import FOOTERS, leave_out
from kvgraph.io.columns import ColumnRoles
from kvgraph.io.ids import NUMBER, is_number
from kvgraph.io.names import end_of, is_fact
from kvgraph.io.settings import ReadContext, ReadSettings
from kvgraph.io.text.files import TextChunk, TextFile
from kvgraph.io.text.layout import TextLayout, split
from kvgraph.io.text.rows import TextRows

#: No edge list of numbers has so many columns, and no more rows.
_WIDE = 16
#: From this count on, a first row that has it is no coincidence.
_TELLING_COUNT = 100
_is_footer = re.compile(FOOTERS).fullmatch
_SPACED_NUMBERS = re.compile(rf"(?<![^\r\n])[ \t]*{NUMBER}(?:[ \t]+{NUMBER})+[ \t]*(?=[\r\n])".encode())
_INNER_SPACE = re.compile(rb" (?<=[0-9.] ) *[-+0-9.]")


def refuse_matrix(text: TextFile, layout: TextLayout, settings: ReadSettings) -> None:
    """Ask about a table of numbers that has the shape of an adjacency matrix."""
    names, width = layout.names, len(layout.names)
    if settings.format not in (None, "xlsx") or settings.source or any(map(end_of, names)):
        return
    # With words to label its rows, and no name above them, even a small table is likely a matrix.
    labelled = any(names) and not names[0] and not any(is_number(row[0]) for row in layout.sample)
    least_rows = 1 if labelled else 3
    if width < 3 or len(layout.sample) < least_rows or any(len(row) != width for row in layout.sample):
        return
    columns = list(zip(*layout.sample, strict=True))
    numeric = [
        i for i, column in enumerate(columns) if all(map(is_number, column)) and (names[i] or not any(names))
    ]
    least_columns = 2 if labelled else 3
    if len(numeric) < max(width - any(names), least_columns):  # under a header, one may label the rows
        return
    values = np.array([[cell.replace(",", ".") for cell in columns[i]] for i in numeric], np.float64)
    width, height = values.shape
    typical = width == height > 3 and (np.array_equal(values, values.T) or (values == 0).mean() > 0.4)
    if labelled and width > 2 and not any(map(is_fact, names)):
        typical = True
    loopless = width == height and not values.diagonal().any()
    if np.isin(values, (0, 1)).all() or typical or loopless or (height <= width > _WIDE and not any(names)):
        raise text.error(
            layout.line,
            "cannot tell whether this is an adjacency matrix or a list of edges. Say which with "
            'format="matrix" (--format matrix) or format="delimited" (--format delimited).',
        )


class CountsRow:
    """Asks about a first row that has the counts of the vertices and of the rows below it."""

    def __init__(self, text: TextFile, layout: TextLayout, settings: ReadSettings) -> None:
        self._text, self._layout = text, layout
        #: The rows that have been read, the first among them.
        self.rows = 0
        self._declared: int | None = None
        first, *below = layout.sample or [[]]
        open_question = settings.header is None and settings.skip_lines is None and not any(layout.names)
        if not (
            open_question
            and below
            and len(first) in (2, 3)
            and all(re.fullmatch("[0-9]{1,18}", x) for x in first)
        ):
            return
        *sizes, edges = map(int, first)
        ids = [cell for row in below for cell in row[:2]]
        bounded = len(set(sizes)) == 1 and all(
            re.fullmatch("[0-9]{1,18}", x) and int(x) <= sizes[0] for x in ids
        )
        if bounded or edges >= _TELLING_COUNT:
            self._declared = edges
        if bounded and all(len(row) > len(first) for row in below):  # such a row is no edge
            self._ask("")

    def finish(self) -> None:
        if self._declared == self.rows - 1:
            self._ask(" If it is an edge, pass header=False (--no-header).")

    def _ask(self, otherwise: str) -> None:
        line, row = self._layout.line, quoted(self._layout.dialect.separator.join(self._layout.sample[0]))
        raise self._text.error(
            line,
            f"{row} looks like the counts of the vertices and the edges. Pass over it with skip_lines={line} "
            f"(--skip-lines {line}).{otherwise}",
        )


class TotalsRow:
    """Asks about a last row that a spreadsheet has summed, where its ids do not give it away."""

    def __init__(self, layout: TextLayout, roles: ColumnRoles, settings: ReadSettings) -> None:
        ids, above = roles.source + roles.target, layout.sample[:-1]
        labels = [cell for row in above for cell in row[:1]]
        # As an id, Total may be a name. Then only a first number at the other end tells.
        self._other = max(ids) if 0 in ids else None
        others = [row[max(ids)] for row in above if 0 in ids and max(ids) < len(row)]
        telling = not any(map(is_number, others)) and not any(map(_is_footer, labels))
        watched = layout.header and settings.ids != "text" and telling
        #: The columns that `see` reads.
        self.columns = [0] if watched and labels else []
        self._key = (layout.names[0] or 0) if all(labels) else None
        self._last: dict[int, InputError | None] = {}

    def see(self, rows: TextRows) -> None:
        """Look at the last row of a chunk. Any thread may call this."""
        if self.columns and rows.count:
            word, error = rows.cell(rows.count - 1, 0), None
            if _is_footer(word) and (
                self._other is None or is_number(rows.cell(rows.count - 1, self._other))
            ):
                advice = "Remove it." if self._key is None else leave_out(self._key, word)
                error = rows.fail(
                    rows.count - 1, f"{quoted(word)} starts the last row, which looks like totals. {advice}"
                )
            self._last[rows.chunk.line] = error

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
    data, findings = rows.chunk.data, ctx.findings
    for mark in (mark for mark in layout.dialect.comments if ord(mark) in data):
        texts = (rows.text(column) for column in ends if rows.integers(column) is None)
        if any(compute("starts_with", ids, pattern=mark).true_count for ids in texts):
            findings.marked_ids.add(mark)
        if mark not in findings.marked_rows and (
            start := re.search(rf"(?<![^\r\n])[ \t]*{mark}\S".encode(), data)
        ):
            taken = set(rows.lines[: rows.count].tolist())
            for number, line in enumerate(data.splitlines()):
                if number not in taken and line.lstrip().startswith(start[0].lstrip()[:1]):
                    _note_comment(text, rows.chunk.line + number, line.decode(), layout, ctx)


def _note_comment(text: TextFile, line: int, comment: str, layout: TextLayout, ctx: ReadContext) -> None:
    if not re.match(r"\s*[#%][^\s#%]", comment):
        return
    mark, dialect = comment.lstrip()[0], layout.dialect
    separator = dialect.separator if layout.names else next((x for x in ",;|" if x in comment), " ")
    for row in split([comment], separator, dialect.quotes):
        if len(row.cells) in ([len(layout.names)] if layout.names else [2, 3]):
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
    data, separator = rows.chunk.data, layout.dialect.separator
    if rows.has_every_line or not layout.dialect.quotes or ord('"') not in data:
        return
    starts = np.append(rows.lines[: rows.count], rows.chunk.lines - 1)
    long_rows = np.flatnonzero(np.diff(starts) > 1).tolist()
    lines = data.splitlines() if long_rows else []
    for row in long_rows:
        own = [line.decode() for line in lines[starts[row] : starts[row + 1]]]
        plain = split(own, separator, False) if own[0].count('"') % 2 else []
        shaped = all(len(each.cells) == len(layout.names) + layout.dialect.margin for each in plain)
        if plain and shaped and len(plain) > len(split(own, separator, True)):
            raise rows.fail(
                row,
                "a quote opens here and closes lines later, but each of those lines looks like an edge. If "
                "quotes are part of the ids, pass quotes=False (--no-quotes), or else quotes=True "
                "(--quotes).",
            )


def tab_mender(layout: TextLayout) -> Callable[[TextChunk], TextChunk]:
    """Return what gives tabs to a line of numbers that has spaces, in a file of numbers and tabs."""
    width = len(layout.names)
    if layout.dialect.separator != "\t" or not all(is_number(cell) for row in layout.sample for cell in row):
        return lambda chunk: chunk

    def tabbed(line: re.Match[bytes]) -> bytes:
        fields = line[0].split()
        return b"\t".join(fields) if len(fields) == width > line[0].count(b"\t") + 1 else line[0]

    def mend(chunk: TextChunk) -> TextChunk:
        if ord(" ") not in chunk.data or not _INNER_SPACE.search(chunk.data):
            return chunk
        return chunk._replace(data=bytearray(_SPACED_NUMBERS.sub(tabbed, chunk.data)))

    return mend
