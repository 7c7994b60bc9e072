"""What the first lines of a delimited file say: its separator, its header and its decimal mark."""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kvgraph.arrays.cells import Notation
from kvgraph.io.checks import SHEET_ERRORS, is_null_word
from kvgraph.io.ids import is_number
from kvgraph.io.names import end_of, names_edges
from kvgraph.io.settings import SEPARATORS, ReadSettings
from kvgraph.io.text.files import TextFile, long_line
from kvgraph.io.text.tokens import Dialect

_SAMPLE_LINES = 1000
_SEPARATOR_LINES = 100
_MAX_TITLE_ROWS = 20
_MAX_COMMENTS = 100

_SHEET_ERROR = "|".join(map(re.escape, SHEET_ERRORS))
#: By the setting `comments`: whether a line is a comment or blank. `%20a` is an id, and `%20 20 5` counts.
_IS_COMMENT = {
    None: re.compile(rf"[ \t]*((?!{_SHEET_ERROR})#|%(?![0-9A-F]{{2}})|%[0-9\s]+$|[\r\n])").match,
    True: re.compile(r"[ \t]*[#%\r\n]").match,
    False: re.compile(r"[ \t]*([#%]?[\r\n]|[#%] )").match,
}
_DOUBLE_COLON = "::"
_is_integer = re.compile(r"[+-]?[0-9]+").fullmatch
_could_group_thousands = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}").fullmatch

#: Tells whether a row has well-known column names, given the rows below it. None if it may have.
Known = Callable[[Sequence[str], Sequence[Sequence[str]]], bool | None]


class Row(NamedTuple):
    #: The sample's lines from `start` to `stop` hold the row.
    start: int
    stop: int
    #: Without padding, and without the empty cells at the end.
    cells: list[str]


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
    """Consume the comments and blank lines that open a file. Return the last ones, each after its line."""
    lines = enumerate(text.take_while(_IS_COMMENT[setting]), text.line)
    return list(deque((numbered for numbered in lines if numbered[1].strip()), _MAX_COMMENTS))


def uncommented(lines: Sequence[str], setting: bool | None = None) -> list[str]:
    """Return the lines with empty ones in place of comments."""
    return ["" if _IS_COMMENT[setting](line) else line for line in lines]


def split(lines: Sequence[str], separator: str, quotes: bool) -> list[Row]:
    """Split a sample into rows as the tokenizer will, but forgiving what it will refuse."""
    if separator == _DOUBLE_COLON:
        return split([line.replace(separator, "\x1f") for line in lines], "\x1f", False)

    def prepared() -> Iterator[str]:
        for line in lines:
            yield line.replace("\t", " ").strip(" ") if separator == " " else line

    quoting = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    reader = csv.reader(prepared(), delimiter=separator, skipinitialspace=True, quoting=quoting)  # type: ignore[arg-type]
    rows, start = [], 0
    try:
        for cells in reader:
            cells = [cell.strip(" \t") for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(Row(start, reader.line_num, cells))
            start = reader.line_num
    except csv.Error:  # a cell past the csv module's own limit, which is no name and no number
        cells = lines[start].split(None if separator == " " else separator)
        rows.append(Row(start, start + 1, [cell.strip()[:100] for cell in cells]))
    return rows


def guess_separator(lines: Sequence[str], quotes: bool, known: Known = names_edges) -> str | None:
    """Return the separator that splits most rows, or None if there seems to be a single column.

    Ids may hold the other marks. So a split that gives integer ids wins; then any mark wins over
    spaces, and one that gives well-known names over the rest.
    """
    lines = lines[:_SEPARATOR_LINES]
    if (filled := list(filter(None, lines))) and all(re.match("[0-9]+::[^:]", line) for line in filled[-2:]):
        return _DOUBLE_COLON
    splits = {separator: split(lines, separator, quotes) for separator in SEPARATORS.values()}
    scores = {}
    for separator, rows in splits.items():
        if wide := [row.cells for row in rows if len(row.cells) > 1]:
            integers = sum(all(map(_is_integer, cells[:2])) for cells in wide)
            integers = integers if 2 * integers >= len(rows) else 0
            named = separator != " " and any(known(row, wide[1:]) for row in wide[:_MAX_TITLE_ROWS])
            likely = named or 2 * len(wide) + (integers > 0) > len(rows)
            padding = all(cells[0].endswith((",", ";")) for cells in wide)
            scores[separator] = (likely, integers, separator != " ", named, not padding, len(wide))
    best = max(scores, key=scores.__getitem__, default=None)
    spaced, tabbed = ([row.cells for row in splits[separator]] for separator in " \t")
    if best == "," and all(_ends_in_decimal_comma(cells) for cells in spaced[len(spaced) > 1 :]):
        return " "
    if best and spaced and known(spaced[0], ()) and len(splits[best][0].cells) == 1:
        best = " " if len(set(map(len, spaced))) == 1 else best  # the other mark is within quotes
    titles = list(itertools.takewhile(lambda cells: len(cells) == 1, tabbed))
    if best == "\t" and all(_all_numbers(tabbed[len(titles) :], end) for end in (0, 1)):
        prose = not any(is_number(cells[0]) or known(cells, ()) for cells in spaced[: len(titles)])
        tabbed = tabbed[len(titles) * prose :]
    ragged = len(set(map(len, tabbed))) > 1 and all(is_number(cell) for cells in spaced[1:] for cell in cells)
    if best in (" ", "\t") and (ragged or any(len(cells) == 1 or "" in cells for cells in tabbed)):
        # Tabs may line columns up or take turns with spaces, but two in a row may also be an empty cell.
        if len(set(map(len, spaced))) == 1 and len(set(map(len, tabbed))) > 1:
            return " "
        if any("" in cells for cells in tabbed):
            return "\t"
    return best


def _ends_in_decimal_comma(cells: Sequence[str]) -> bool:
    return len(cells) == 3 and "," not in cells[0] + cells[1] and bool(is_number(cells[2]))


def read_layout(
    text: TextFile, settings: ReadSettings, comments: list[tuple[int, str]], known: Known = names_edges
) -> TextLayout:
    """Work out the layout of a file, and consume its title and its header.

    If the last of the `comments` names the columns, it is taken from them.
    """
    separator, lines = settings.separator or text.separator, text.peek(_SAMPLE_LINES)
    if lines and not lines[0].endswith(("\r", "\n")):
        raise text.error(text.line, long_line())
    lines = uncommented(lines, settings.comments)
    if lines and (hint := re.fullmatch(r'"?sep=([,;|\t])"?\s*', lines[0])):  # Excel's
        separator, lines[0] = separator or hint[1], ""
    separator = separator or guess_separator(lines, settings.quotes is not False, known) or " "
    quotes = settings.quotes is not False and separator != _DOUBLE_COLON
    dialect = Dialect(separator, quotes, comments_win=settings.comments)
    if not (rows := split(lines, separator, quotes)):
        text.skip(len(lines))
        return TextLayout(dialect, [], False, text.line)

    margin, rows = _without_margin(rows)
    labelled = _names_above_labels(rows, lines) if settings.header is not False and not margin else None
    top = 0 if labelled else _title_rows(rows, separator, settings.header, known)
    first, below = rows[top], [row.cells[bool(labelled) :] for row in rows[top + 1 :]]
    header = True if labelled else settings.header
    if header is None:
        header = _is_header(first.cells, below, separator, known)
    names = labelled or (first.cells if header else [""] * len(first.cells))
    if (
        not header
        and comments
        and (noted := _names_in(comments[-1][1], dialect, [first.cells, *below], known))
    ):
        names, header = noted, False
        comments.pop()
    line = text.line + first.start
    text.skip(first.stop if header else first.start)
    rows_win = bool(header) and separator != " "
    dialect = replace(dialect, rows_win=rows_win, margin=margin + bool(labelled), labelled=bool(labelled))
    return TextLayout(dialect, names, header, line, below if header else [first.cells, *below])


def _without_margin(rows: list[Row]) -> tuple[int, list[Row]]:
    """Return how many columns are empty at the start of all rows but titles, and the rows without them."""
    if any(row.cells[0] and row.cells[1:] for row in rows):
        return 0, rows
    margin = min((_leading_blanks(row.cells) for row in rows if sum(map(bool, row.cells)) > 1), default=0)
    return margin, [row._replace(cells=row.cells[min(margin, _leading_blanks(row.cells)) :]) for row in rows]


def _leading_blanks(cells: Sequence[str]) -> int:
    return next(number for number, cell in enumerate(cells) if cell)


def _names_above_labels(rows: list[Row], lines: Sequence[str]) -> list[str] | None:
    """Return the columns' names if each row below the first opens with a label that is no column.

    R's header has no cell for its labels, which are in quotes. pandas numbers unnamed columns.
    """
    header, below = rows[0].cells, rows[1:]
    labels = [row.cells[0] for row in below]
    if not below or len(set(labels)) < len(labels) or not all(map(_is_integer, labels)):
        return None
    if header[2:] and header == ["", *map(str, range(len(header) - 1))]:
        return [""] * (len(header) - 1)
    quoted = all(lines[row.start].startswith('"') for row in rows) and not any(map(is_number, header))
    # Where every field is in quotes, the longer rows may as well end in a weight that has no name.
    weighted = all(is_number(row.cells[-1]) and lines[row.stop - 1].rstrip().endswith('"') for row in below)
    counted = labels == [str(number + 1) for number in range(len(labels))]
    longer = max(len(row.cells) for row in below) == len(header) + 1 > 2
    return header if quoted and longer and (counted or not weighted) else None


def _names_in(comment: str, dialect: Dialect, rows: list[list[str]], known: Known) -> list[str] | None:
    """Return the columns' names, if a comment just above the rows has them."""
    bare = comment.lstrip().lstrip("#%")
    for separator in dict.fromkeys([dialect.separator, "\t", " "]):
        for cells in (row.cells for row in split([bare], separator, dialect.quotes)):
            # Prose leaves a space after its mark, and may have a pair of words anywhere: "# A to B".
            tight = separator != " " and bare[0] != " " and _above_numbers(cells, rows)[:2] == [0, 1]
            plain = {"source", "target"} <= set(map(end_of, cells)) and not cells[0].endswith(":")
            worded = separator != " " or plain or known(cells[:2], rows) or not names_edges(cells, rows)
            if len(cells) == len(rows[0]) and ((worded and known(cells, rows)) or tight):
                return cells
    return None


def _all_numbers(rows: Sequence[Sequence[str]], column: int) -> bool:
    cells = [cells[column] for cells in rows if column < len(cells) and cells[column]]
    return bool(cells) and all(map(is_number, cells))


def _above_numbers(first: Sequence[str], below: Sequence[Sequence[str]]) -> list[int]:
    """Return the columns that have a word above numbers."""
    return [i for i, cell in enumerate(first) if cell and not is_number(cell) and _all_numbers(below, i)]


def _is_header(first: list[str], below: list[list[str]], separator: str, known: Known) -> bool | None:
    """Judge a first row. None if it could be either."""
    if all(first[:2]) and all(map(is_null_word, first[:2])):
        return False
    above_numbers, named = _above_numbers(first, below), known(first, below)
    if named or above_numbers[:2] == [i for i, cell in enumerate(first) if cell][:2]:
        return True
    if any(map(is_number, first)):
        return False
    # A data frame's rows have numbers for labels, and a matrix's have the names of its columns.
    if not first[0] and (
        _all_numbers(below, 0) or any(cells[:1] and cells[0] in first[1:] for cells in below)
    ):
        return True
    if any(cells != first and not set(cells[:2]).isdisjoint(first[:2]) for cells in below):
        return False
    return True if above_numbers else False if separator == " " and named is not None else None


def _title_rows(rows: list[Row], separator: str, header: bool | None, known: Known) -> int:
    """Return how many rows stand above the header, or above rows of numbers, and cannot be data."""
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    for top, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        cells, below = row.cells, [row.cells for row in rows[top + 1 :]]
        above = [row.cells for row in rows[:top]]
        if is_number(cells[0]):
            numbers = header is None and len(cells) == width > 1 and _all_numbers([cells, *below], 1)
            words = all(len(title) != width and not any(map(is_number, title[:2])) for title in above)
            words &= not (
                above and len(above[-1]) == width - 1 and known(above[-1], below)
            )  # a header too short
            return top if numbers and words else 0
        fits = len(cells) == width or (separator != " " and len(cells) > width)
        if header is False or not fits:
            continue
        named = (header and not top) or _is_header(cells, below, separator, known)
        # Rows of words above rows of numbers may be edges too, unless they are few or a known header follows.
        outnumbered = _all_numbers(below, 0) and (len(below) > 2 * top or known(cells, below))
        if named and (outnumbered or all(_is_title(title, len(cells)) for title in above)):
            return top
        if header and all(len(title) == 1 for title in above):
            return top
    return 0


def _is_title(cells: list[str], width: int) -> bool:
    return len(cells) != width or " " in cells[0] or cells[0].endswith(":")


def number_notation(
    text: TextFile, layout: TextLayout, columns: Sequence[int], decimal: str | None
) -> Notation:
    """Return how some columns write numbers. Only beside a mark that was given may the other group thousands.

    1,234 alone settles nothing, except between semicolons. There it is 1.234 that settles nothing.
    """
    if decimal is not None:
        return Notation(decimal, grouped=True)
    cells = [cells[i] for cells in layout.sample for i in columns if i < len(cells) and is_number(cells[i])]
    commas, points = ([cell for cell in cells if mark in cell] for mark in ",.")
    if not all(map(_could_group_thousands, commas)):
        return Notation(",")
    if layout.dialect.separator != ";":
        return Notation()
    if points and all(map(_could_group_thousands, points)):
        raise text.error(
            layout.line,
            f"cannot tell whether the point in {points[0]} is a decimal mark or groups thousands. Name the "
            "decimal "
            'mark with decimal="." or decimal="," (--decimal).',
        )
    return Notation("." if points else ",")
