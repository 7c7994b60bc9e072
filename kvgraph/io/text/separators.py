"""Splits the first lines of a delimited file into cells, and guesses their separator."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from kvgraph.io.ids import is_number
from kvgraph.io.names import names_edges
from kvgraph.io.settings import SEPARATORS

#: The lines on which each separator is tried.
_SEPARATOR_LINES = 100
#: The rows at the top among which the header is sought.
MAX_TITLE_ROWS = 20
#: The characters that the sample keeps of a cell that is too long for the csv module.
_LONG_CELL_START = 100
#: MovieLens's separator. The csv module takes only one character, so `_UNIT_SEPARATOR` stands in for it.
DOUBLE_COLON = "::"
_UNIT_SEPARATOR = "\x1f"
is_integer = re.compile(r"[+-]?[0-9]+").fullmatch

#: Tells whether a row has well-known column names, given the rows below it. None if it may have.
Known = Callable[[Sequence[str], Sequence[Sequence[str]]], bool | None]


class Row(NamedTuple):
    #: The sample's lines from `start` to `stop` hold the row.
    start: int
    stop: int
    #: Without padding, and without the empty cells at the end.
    cells: list[str]


def split(lines: Sequence[str], separator: str, quotes: bool) -> list[Row]:
    """Split a sample into rows as the tokenizer will, but forgiving what it will refuse."""
    if separator == DOUBLE_COLON:
        return split([line.replace(separator, _UNIT_SEPARATOR) for line in lines], _UNIT_SEPARATOR, False)

    def prepared() -> Iterator[str]:
        for line in lines:
            yield line.replace("\t", " ").strip(" ") if separator == " " else line

    quoting = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    reader = csv.reader(prepared(), delimiter=separator, skipinitialspace=True, quoting=quoting)  # type: ignore[arg-type]
    rows = []
    start = 0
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
        rows.append(Row(start, start + 1, [cell.strip()[:_LONG_CELL_START] for cell in cells]))
    return rows


class _Score(NamedTuple):
    """How well a separator splits a sample. Scores compare field by field, so the first matters most."""

    #: It splits most rows, or gives well-known names.
    likely: bool
    #: The rows that open with two integers, or 0 if those are under half of the rows.
    integer_rows: int
    #: It is not the space, which ids hold more often than any other separator.
    is_mark: bool
    #: One of the first rows has well-known names.
    named: bool
    #: It does not merely follow a comma or a semicolon, as the space in "a, b" does.
    stands_alone: bool
    #: The rows that it splits into several cells.
    split_rows: int


def guess_separator(lines: Sequence[str], quotes: bool, known: Known = names_edges) -> str | None:
    """Return the separator with the best `_Score`, or None if there seems to be a single column."""
    lines = lines[:_SEPARATOR_LINES]
    if _has_double_colons(lines):
        return DOUBLE_COLON
    splits = {separator: cells_of(split(lines, separator, quotes)) for separator in SEPARATORS.values()}
    scores = {separator: _score(separator, rows, known) for separator, rows in splits.items()}
    candidates = [separator for separator, score in scores.items() if score.split_rows]
    if not candidates:
        return None
    best = max(candidates, key=scores.__getitem__)

    spaced = splits[" "]
    tabbed = splits["\t"]
    if best == "," and _has_decimal_commas(spaced):
        return " "
    if _only_spaces_split_header(splits[best], spaced, known):
        best = " "
    if best == "\t":
        tabbed = _below_prose(tabbed, spaced, known)
    if best in (" ", "\t"):
        return _tab_or_space(tabbed, spaced) or best
    return best


def cells_of(rows: Sequence[Row]) -> list[list[str]]:
    return [row.cells for row in rows]


def all_numbers(rows: Sequence[Sequence[str]], column: int) -> bool:
    cells = [cells[column] for cells in rows if column < len(cells) and cells[column]]
    return bool(cells) and all(map(is_number, cells))


def _have_one_width(rows: list[list[str]]) -> bool:
    return len(set(map(len, rows))) == 1


def _has_double_colons(lines: Sequence[str]) -> bool:
    """Whether the last two lines are like `1::2`."""
    last_lines = [line for line in lines if line][-2:]
    return bool(last_lines) and all(re.match("[0-9]+::[^:]", line) for line in last_lines)


def _score(separator: str, rows: list[list[str]], known: Known) -> _Score:
    split_rows = [cells for cells in rows if len(cells) > 1]
    integer_rows = sum(all(map(is_integer, cells[:2])) for cells in split_rows)
    if 2 * integer_rows < len(rows):
        integer_rows = 0
    is_mark = separator != " "
    named = is_mark and any(known(cells, split_rows[1:]) for cells in split_rows[:MAX_TITLE_ROWS])
    # Half of the rows is enough if they hold integers.
    splits_most = integer_rows > 0 or 2 * len(split_rows) > len(rows)
    return _Score(
        likely=named or splits_most,
        integer_rows=integer_rows,
        is_mark=is_mark,
        named=named,
        stands_alone=not all(cells[0].endswith((",", ";")) for cells in split_rows),
        split_rows=len(split_rows),
    )


def _has_decimal_commas(spaced: list[list[str]]) -> bool:
    """Whether the rows are like `a b 0,5`. The first of several may be a header."""
    data = spaced[1:] or spaced
    return all(len(cells) == 3 and "," not in cells[0] + cells[1] and is_number(cells[2]) for cells in data)


def _only_spaces_split_header(rows: list[list[str]], spaced: list[list[str]], known: Known) -> bool:
    """Whether spaces give a well-known header and even rows, where `rows` has the header in one cell.

    The mark that split `rows` is then within quotes.
    """
    return _have_one_width(spaced) and bool(known(spaced[0], ())) and len(rows[0]) == 1


def _below_prose(tabbed: list[list[str]], spaced: list[list[str]], known: Known) -> list[list[str]]:
    """Return the tab-separated rows without the lines of prose that stand above rows of numbers."""
    titles = list(itertools.takewhile(lambda cells: len(cells) == 1, tabbed))
    below = tabbed[len(titles) :]
    if not (all_numbers(below, 0) and all_numbers(below, 1)):
        return tabbed
    is_prose = not any(is_number(cells[0]) or known(cells, ()) for cells in spaced[: len(titles)])
    return below if is_prose else tabbed


def _tab_or_space(tabbed: list[list[str]], spaced: list[list[str]]) -> str | None:
    """Return the separator of a file whose tabs give irregular rows, or None to leave it to the scores.

    Tabs may line columns up or take turns with spaces, but two in a row may also be an empty cell.
    """
    has_empty_cell = any("" in cells for cells in tabbed)
    has_unsplit_row = any(len(cells) == 1 for cells in tabbed)
    if _have_one_width(spaced) and len(set(map(len, tabbed))) > 1:
        only_numbers = all(is_number(cell) for cells in spaced[1:] for cell in cells)
        if only_numbers or has_empty_cell or has_unsplit_row:
            return " "
    return "\t" if has_empty_cell else None
