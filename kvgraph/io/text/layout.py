"""What the first lines of a delimited file say: its comments, titles, header and decimal mark."""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from kvgraph.arrays.cells import Notation
from kvgraph.io.checks import SHEET_ERRORS, is_null_word
from kvgraph.io.ids import is_number
from kvgraph.io.names import end_of, names_edges
from kvgraph.io.settings import ReadSettings
from kvgraph.io.text.files import TextFile, long_line
from kvgraph.io.text.separators import (
    DOUBLE_COLON,
    MAX_TITLE_ROWS,
    Known,
    Row,
    all_numbers,
    cells_of,
    guess_separator,
    is_integer,
    split,
)
from kvgraph.io.text.tokens import Dialect

#: The lines from which a file's layout is worked out.
_SAMPLE_LINES = 1000
#: The opening comments that are kept, counted back from the last.
_MAX_COMMENTS = 100

_SHEET_ERROR = "|".join(map(re.escape, SHEET_ERRORS))
#: By the setting `comments`: whether a line is a comment or blank. `%20a` is an id, and `%20 20 5` counts.
_IS_COMMENT = {
    None: re.compile(rf"[ \t]*((?!{_SHEET_ERROR})#|%(?![0-9A-F]{{2}})|%[0-9\s]+$|[\r\n])").match,
    True: re.compile(r"[ \t]*[#%\r\n]").match,
    False: re.compile(r"[ \t]*([#%]?[\r\n]|[#%] )").match,
}
_could_group_thousands = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}").fullmatch


@dataclass
class TextLayout:
    dialect: Dialect
    #: A name for each column, empty if it has none.
    names: list[str]
    #: None if the first row could be either. It is then left as data.
    header: bool | None
    #: The line of the header, or else of the first row.
    line: int
    #: The first rows of data.
    sample: list[list[str]] = field(default_factory=list)


def read_comments(text: TextFile, setting: bool | None = None) -> list[tuple[int, str]]:
    """Consume the comments and blank lines that open a file. Return the last comments as (line, text)."""
    lines = enumerate(text.take_while(_IS_COMMENT[setting]), text.line)
    return list(deque((numbered for numbered in lines if numbered[1].strip()), _MAX_COMMENTS))


def uncommented(lines: Sequence[str], setting: bool | None = None) -> list[str]:
    """Return the lines with empty ones in place of comments."""
    return ["" if _IS_COMMENT[setting](line) else line for line in lines]


def read_layout(
    text: TextFile, settings: ReadSettings, comments: list[tuple[int, str]], known: Known = names_edges
) -> TextLayout:
    """Work out the layout of a file, and consume its title and its header.

    If the last of the `comments` names the columns, it is removed from that list.
    """
    lines, dialect = _sample_and_dialect(text, settings, known)
    separator = dialect.separator
    rows = split(lines, separator, dialect.quotes)
    if not rows:
        text.skip(len(lines))
        return TextLayout(dialect, [], False, text.line)

    margin, rows = _without_margin(rows)
    names = None
    if settings.header is not False and not margin:
        names = _names_above_labels(rows, lines)
    header: bool | None
    if names:
        first = rows[0]
        header = True
        sample = [row.cells[1:] for row in rows[1:]]
        dialect = replace(dialect, margin=1, labelled=True)
    else:
        titles = _title_rows(cells_of(rows), separator, settings.header, known)
        first = rows[titles]
        below = cells_of(rows[titles + 1 :])
        header = settings.header
        if header is None:
            header = _is_header(first.cells, below, separator, known)
        names = first.cells if header else [""] * len(first.cells)
        sample = below if header else [first.cells, *below]
        dialect = replace(dialect, margin=margin)

    line = text.line + first.start
    if header:
        text.skip(first.stop)
        return TextLayout(replace(dialect, rows_win=separator != " "), names, header, line, sample)
    text.skip(first.start)
    if comments:
        _, last_comment = comments[-1]
        if noted_names := _names_in(last_comment, dialect, sample, known):
            comments.pop()
            return TextLayout(dialect, noted_names, False, line, sample)
    return TextLayout(dialect, names, header, line, sample)


def _sample_and_dialect(text: TextFile, settings: ReadSettings, known: Known) -> tuple[list[str], Dialect]:
    """Return the first lines, with the comments blanked, and how they split into fields."""
    lines = text.peek(_SAMPLE_LINES)
    if lines and not lines[0].endswith(("\r", "\n")):
        raise text.error(text.line, long_line())
    lines = uncommented(lines, settings.comments)
    separator = settings.separator or text.separator
    if lines and (excel_hint := re.fullmatch(r'"?sep=([,;|\t])"?\s*', lines[0])):
        separator = separator or excel_hint[1]
        lines[0] = ""
    quotes = settings.quotes is not False
    separator = separator or guess_separator(lines, quotes, known) or " "
    if separator == DOUBLE_COLON:
        quotes = False
    return lines, Dialect(separator, quotes, comments_win=settings.comments)


def _without_margin(rows: list[Row]) -> tuple[int, list[Row]]:
    """Return how many columns are empty at the start of all rows but titles, and the rows without them."""
    if any(row.cells[0] and row.cells[1:] for row in rows):
        return 0, rows
    wide_rows = [row for row in rows if sum(map(bool, row.cells)) > 1]
    margin = min((_leading_blanks(row.cells) for row in wide_rows), default=0)
    trimmed = []
    for row in rows:
        blanks = min(margin, _leading_blanks(row.cells))  # a title may start within the margin
        trimmed.append(row._replace(cells=row.cells[blanks:]))
    return margin, trimmed


def _leading_blanks(cells: Sequence[str]) -> int:
    return next(number for number, cell in enumerate(cells) if cell)


def _names_above_labels(rows: list[Row], lines: Sequence[str]) -> list[str] | None:
    """Return the columns' names if each row below the first opens with a label that is no column."""
    header = rows[0].cells
    labels = [row.cells[0] for row in rows[1:]]
    if not labels or len(set(labels)) < len(labels) or not all(map(is_integer, labels)):
        return None
    columns = len(header) - 1
    if columns >= 2 and header == ["", *map(str, range(columns))]:  # pandas numbers unnamed columns
        return [""] * columns
    return header if _is_table_of_r(rows, lines, labels) else None


def _is_table_of_r(rows: list[Row], lines: Sequence[str], labels: list[str]) -> bool:
    """Whether the rows are as R writes them: labels in quotes, for which the header has no cell."""
    header, *below = rows
    if not all(lines[row.start].startswith('"') for row in rows) or any(map(is_number, header.cells)):
        return False
    if len(header.cells) < 2 or max(len(row.cells) for row in below) != len(header.cells) + 1:
        return False
    if labels == [str(number + 1) for number in range(len(labels))]:
        return True
    # Where every field is in quotes, the longer rows may as well end in a weight that has no name.
    return not all(is_number(row.cells[-1]) and lines[row.stop - 1].rstrip().endswith('"') for row in below)


def _names_in(comment: str, dialect: Dialect, rows: list[list[str]], known: Known) -> list[str] | None:
    """Return the columns' names, if a comment just above the rows has them."""
    bare = comment.lstrip().lstrip("#%")
    for separator in dict.fromkeys([dialect.separator, "\t", " "]):
        for cells in cells_of(split([bare], separator, dialect.quotes)):
            if len(cells) != len(rows[0]):
                continue
            if separator == " ":
                if known(cells, rows) and not _may_be_prose(cells, rows, known):
                    return cells
                continue
            # Prose leaves a space after the comment's mark.
            words_above_ids = bare[0] != " " and _above_numbers(cells, rows)[:2] == [0, 1]
            if words_above_ids or known(cells, rows):
                return cells
    return None


def _may_be_prose(words: list[str], rows: list[list[str]], known: Known) -> bool:
    """Whether a comment's words may name edges only by chance, as the pair in "# edges from A to B" does."""
    says_source_and_target = {"source", "target"} <= set(map(end_of, words)) and not words[0].endswith(":")
    if says_source_and_target or known(words[:2], rows):
        return False
    return bool(names_edges(words, rows))


def _above_numbers(first: Sequence[str], below: Sequence[Sequence[str]]) -> list[int]:
    """Return the columns that have a word above numbers."""
    return [i for i, cell in enumerate(first) if cell and not is_number(cell) and all_numbers(below, i)]


def _is_header(first: list[str], below: list[list[str]], separator: str, known: Known) -> bool | None:
    """Whether the first row is a header. None if it could be a header or an edge."""
    if all(first[:2]) and all(map(is_null_word, first[:2])):
        return False
    named = known(first, below)
    above_numbers = _above_numbers(first, below)
    filled = [column for column, cell in enumerate(first) if cell]
    if named or above_numbers[:2] == filled[:2]:
        return True
    if any(map(is_number, first)):
        return False
    if _is_above_labels(first, below):
        return True
    if _ids_recur(first, below):
        return False
    if above_numbers:
        return True
    if separator == " " and named is not None:  # such files seldom have a header
        return False
    return None


def _is_above_labels(first: list[str], below: list[list[str]]) -> bool:
    """Whether an empty first cell heads a data frame's row numbers, or a matrix's names."""
    if first[0]:
        return False
    return all_numbers(below, 0) or any(cells and cells[0] in first[1:] for cells in below)


def _ids_recur(first: list[str], below: list[list[str]]) -> bool:
    """Whether one of the first row's two leading cells is an id in a different row."""
    ids = set(first[:2])
    return any(cells != first and not ids.isdisjoint(cells[:2]) for cells in below)


def _title_rows(rows: list[list[str]], separator: str, header: bool | None, known: Known) -> int:
    """Return how many rows stand above the header, or above rows of numbers, and cannot be data."""
    # The usual width. Of equally common ones, the lowest row's wins.
    width, _ = Counter(map(len, reversed(rows))).most_common(1)[0]
    for top, cells in enumerate(rows[:MAX_TITLE_ROWS]):
        above = rows[:top]
        below = rows[top + 1 :]
        if is_number(cells[0]):
            if header is None and _are_titles_of_numbers(above, rows[top:], width, known):
                return top
            return 0
        fits = len(cells) == width or (separator != " " and len(cells) > width)
        if header is False or not fits:
            continue
        if header and all(len(title) == 1 for title in above):
            return top
        if _is_header(cells, below, separator, known) and _are_titles_of_header(above, cells, below, known):
            return top
    return 0


def _are_titles_of_numbers(above: list[list[str]], data: list[list[str]], width: int, known: Known) -> bool:
    """Whether the rows `above` are titles, given that the first row of `data` opens with a number."""
    if width < 2 or len(data[0]) != width or not all_numbers(data, 1):
        return False
    if above and len(above[-1]) == width - 1 and known(above[-1], data[1:]):  # a header that lacks a name
        return False
    return all(len(title) != width and not any(map(is_number, title[:2])) for title in above)


def _are_titles_of_header(
    above: list[list[str]], header: list[str], below: list[list[str]], known: Known
) -> bool:
    """Whether the rows `above` what looks like a header are titles, and not edges."""
    # Rows of words above rows of numbers may be edges too, unless they are few or a known header follows.
    if all_numbers(below, 0) and (len(below) > 2 * len(above) or known(header, below)):
        return True
    return all(_is_title(title, len(header)) for title in above)


def _is_title(cells: list[str], width: int) -> bool:
    return len(cells) != width or " " in cells[0] or cells[0].endswith(":")


def number_notation(
    text: TextFile, layout: TextLayout, columns: Sequence[int], decimal: str | None
) -> Notation:
    """Return how the numbers in `columns` are written.

    Thousands are grouped only if the caller named the `decimal` mark. A cell such as 1,234 does not show
    that the comma is the decimal mark. Between semicolons the comma is the usual one, and 1.234 is in doubt.
    """
    if decimal is not None:
        return Notation(decimal, grouped=True)
    cells = [row[column] for row in layout.sample for column in columns if column < len(row)]
    commas = [cell for cell in cells if "," in cell and is_number(cell)]
    points = [cell for cell in cells if "." in cell and is_number(cell)]
    if not all(map(_could_group_thousands, commas)):
        return Notation(",")
    if layout.dialect.separator != ";":
        return Notation()
    if points and all(map(_could_group_thousands, points)):
        raise text.error(
            layout.line,
            f"cannot tell whether the point in {points[0]} is a decimal mark or groups thousands. Name the "
            'decimal mark with decimal="." or decimal="," (--decimal).',
        )
    return Notation("." if points else ",")
