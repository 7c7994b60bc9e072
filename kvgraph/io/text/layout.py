"""What the first lines of a delimited file say: its separator, its header and its decimal mark."""

from __future__ import annotations

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from kvgraph.io.columns import names_edges
from kvgraph.io.ids import NUMBER
from kvgraph.io.settings import SEPARATORS, ReadSettings
from kvgraph.io.text.files import TextFile, long_line
from kvgraph.io.text.tokens import Dialect

_SAMPLE_LINES = 1000
_SEPARATOR_LINES = 100
_MAX_TITLE_ROWS = 20
_MAX_COMMENTS = 100

is_number = re.compile(NUMBER).fullmatch
is_comment = re.compile(r"[ \t]*(#|%(?![0-9A-F]{2})|[\r\n])").match
_is_integer = re.compile(r"[+-]?[0-9]+").fullmatch
_could_group_thousands = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}").fullmatch

#: Tells whether a row has well-known column names.
Known = Callable[[Sequence[str]], bool]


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


def read_comments(text: TextFile) -> list[str]:
    """Consume the comments and blank lines that open a file, and return the last of the comments."""
    return list(deque(filter(str.strip, text.take_while(is_comment)), _MAX_COMMENTS))


def split(lines: Sequence[str], separator: str, quotes: bool) -> list[Row]:
    """Split a sample into rows as the tokenizer will, but forgiving what it will refuse."""

    def prepared() -> Iterator[str]:
        for line in lines:
            line = "" if is_comment(line) else line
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
    splits = {separator: split(lines, separator, quotes) for separator in SEPARATORS.values()}
    scores = {}
    for separator, rows in splits.items():
        if wide := [row.cells for row in rows if len(row.cells) > 1]:
            integers = sum(all(map(_is_integer, cells[:2])) for cells in wide)
            integers = integers if 2 * integers >= len(rows) else 0
            named = separator != " " and any(map(known, wide[:_MAX_TITLE_ROWS]))
            likely = named or 2 * len(wide) + (integers > 0) > len(rows)
            padding = all(cells[0].endswith((",", ";")) for cells in wide)
            scores[separator] = (likely, integers, separator != " ", named, not padding, len(wide))
    best = max(scores, key=scores.__getitem__, default=None)
    spaced, tabbed = ([row.cells for row in splits[separator]] for separator in " \t")
    if best == "," and all(_ends_in_decimal_comma(cells) for cells in spaced[len(spaced) > 1 :]):
        return " "
    if best in (" ", "\t") and any(len(cells) == 1 or "" in cells for cells in tabbed):
        # Tabs may line columns up or take turns with spaces, but two in a row may also be an empty cell.
        if len(set(map(len, spaced))) == 1 and len(set(map(len, tabbed))) > 1:
            return " "
        if any("" in cells for cells in tabbed):
            return "\t"
    return best


def _ends_in_decimal_comma(cells: Sequence[str]) -> bool:
    return len(cells) == 3 and "," not in cells[0] + cells[1] and bool(is_number(cells[2]))


def read_layout(
    text: TextFile, settings: ReadSettings, comments: list[str], known: Known = names_edges
) -> TextLayout:
    """Work out the layout of a file, and consume its title and its header."""
    quotes, separator = settings.quotes is not False, settings.separator
    lines = text.peek(_SAMPLE_LINES)
    if lines and not lines[0].endswith(("\r", "\n")):
        raise text.error(text.line, long_line())
    if lines and (hint := re.fullmatch(r'"?sep=([,;|\t])"?\s*', lines[0])):  # Excel's
        separator, lines[0] = separator or hint[1], ""
    separator = separator or guess_separator(lines, quotes, known) or " "
    rows = split(lines, separator, quotes)
    if not rows:
        text.skip(len(lines))
        return TextLayout(Dialect(separator, quotes), [], False, text.line)

    top = _title_rows(rows, separator, settings.header, known)
    first, below = rows[top], [row.cells for row in rows[top + 1 :]]
    header = settings.header
    if header is None:
        header = known(first.cells) or _is_header(first.cells, below, separator)
    names = first.cells if header else [""] * len(first.cells)
    if not header and comments:
        with suppress(IndexError):
            noted = split([comments[-1].lstrip("#% \t")], separator, quotes)[0].cells
            if len(noted) == len(names) and known(noted):
                names, header = noted, False
    line = text.line + first.start
    text.skip(first.stop if header else first.start)
    dialect = Dialect(separator, quotes, rows_win=bool(header) and separator != " ")
    return TextLayout(dialect, names, header, line, below if header else [first.cells, *below])


def _all_numbers(rows: Sequence[Sequence[str]], column: int) -> bool:
    cells = [cells[column] for cells in rows if column < len(cells) and cells[column]]
    return bool(cells) and all(map(is_number, cells))


def _is_header(first: list[str], below: list[list[str]], separator: str) -> bool | None:
    """Judge a first row that has no well-known names."""
    words = [i for i, cell in enumerate(first) if cell and not is_number(cell)]
    above_numbers = [i for i in words if _all_numbers(below, i)]
    ids = [i for i, cell in enumerate(first) if cell][:2]
    if above_numbers[:2] == ids:
        return True
    if any(map(is_number, first)):
        return False
    if any(cells != first and not set(cells[:2]).isdisjoint(first[:2]) for cells in below):
        return False
    return True if above_numbers else False if separator == " " else None


def _title_rows(rows: list[Row], separator: str, header: bool | None, known: Known) -> int:
    """Return how many rows stand above the header, or above rows of numbers, and cannot be data."""
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    for top, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        cells, below = row.cells, [row.cells for row in rows[top + 1 :]]
        above = [row.cells for row in rows[:top]]
        if is_number(cells[0]):
            numbers = header is None and len(cells) == width > 1 and _all_numbers([cells, *below], 1)
            words = all(len(title) != width and not any(map(is_number, title[:2])) for title in above)
            return top if numbers and words else 0
        fits = len(cells) == width or (separator != " " and len(cells) > width)
        if header is False or not fits:
            continue
        named = known(cells) or (header and not top) or _is_header(cells, below, separator)
        if named and (_all_numbers(below, 0) or all(_is_title(title, len(cells)) for title in above)):
            return top
        if header and all(len(title) == 1 for title in above):
            return top
    return 0


def _is_title(cells: list[str], width: int) -> bool:
    return len(cells) != width or " " in cells[0] or cells[0].endswith(":")


def guess_decimal(layout: TextLayout, columns: Sequence[int]) -> str:
    """Return the decimal mark of some columns. 1,234 alone settles nothing, except between semicolons."""
    cells = [cells[i] for cells in layout.sample for i in columns if i < len(cells) and is_number(cells[i])]
    commas, points = ([cell for cell in cells if mark in cell] for mark in ",.")
    if not all(map(_could_group_thousands, commas)):
        return ","
    return "," if layout.dialect.separator == ";" and not points else "."
