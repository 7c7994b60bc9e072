"""The tokenizer behind every delimited format.

One pass over a chunk finds the span of each wanted field and, if the field is a plain decimal, its
value. A run of digits that ends its field takes a short cut, so a clean file of integers pays nothing
for the quotes, padding and comments that other files have.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kvgraph.arrays.cells import Notation
from kvgraph.compiler.kernels import inlined, kernel
from kvgraph.io.checks import SHEET_ERRORS
from kvgraph.io.text.files import CR, LF, MAX_LINE_BYTES

#: The value of a field that is not a plain decimal.
NOT_PLAIN = np.iinfo(np.int64).min
#: What `tokenize` found wrong.
FINE, TOO_FEW, TOO_MANY, UNCLOSED, AFTER_QUOTE, TOO_LONG = range(6)

# What a byte does within a line. _GAP is a blank that also ends a field, and so does each role after it.
_ORDINARY, _OPENS_QUOTE, _BLANK, _GAP, _SEPARATOR, _BREAK = range(6)
# What a byte does at the start of a line.
_DATA, _COMMENT, _COMMENT_UNLESS_ESCAPE, _COMMENT_UNLESS_ROW, _COMMENT_UNLESS_ID, _COMMENT_UNLESS_ERROR = (
    range(6)
)
_QUOTE, _MINUS, _ZERO, _SPACE = b'"-0 '
#: What stands for a separator of two bytes. Text that holds it is refused before.
SPARE = "\0"
#: Offsets are unsigned, and Numba makes a float of an unsigned plus a signed integer.
_ONE = np.uint64(1)
#: The digits of the largest int64. A number with fewer cannot overflow.
_MAX_DIGITS = 19
#: A row of bytes for each word, which ends in at least one zero.
_SHEET_ERRORS = np.array(SHEET_ERRORS, "S8").view(np.uint8).reshape(-1, 8)


@dataclass(frozen=True)
class Dialect:
    """How lines split into fields. A space as the separator stands for any run of spaces and tabs."""

    separator: str = " "
    quotes: bool = True
    #: A line that starts with one of these is a comment, except for a URL escape such as %20 and
    #: a spreadsheet's error such as #N/A.
    comments: str = "#%"
    #: Whether such a line is data after all if it has a separator, as it is below a CSV header.
    rows_win: bool = False
    #: The setting `comments`. If it is true every such line is a comment, and if false only one with a space
    #: or nothing after its mark.
    comments_win: bool | None = None
    #: How many fields stand before the first column: empty ones, or with `labelled` a row's label.
    margin: int = 0
    labelled: bool = False
    notation: Notation = Notation()  # noqa: RUF009 - it is a tuple

    @property
    def mark(self) -> str:
        """The byte between two fields."""
        return self.separator if len(self.separator) == 1 else SPARE

    @cached_property
    def tables(self) -> tuple[np.ndarray, np.ndarray]:
        """What each byte does within a line, and at its start."""
        roles, openers = np.zeros((2, 256), np.uint8)
        roles[list(b" \t")] = _GAP if self.separator == " " else _BLANK
        roles[_QUOTE] = _OPENS_QUOTE if self.quotes else _ORDINARY
        if self.separator != " ":
            roles[ord(self.mark)] = _SEPARATOR
        roles[[LF, CR]] = _BREAK
        for mark in self.comments:
            guess = _COMMENT_UNLESS_ESCAPE if mark == "%" else _COMMENT_UNLESS_ERROR
            if self.rows_win:
                guess = _COMMENT_UNLESS_ROW
            openers[ord(mark)] = {None: guess, True: _COMMENT, False: _COMMENT_UNLESS_ID}[self.comments_win]
        return roles, openers


@inlined
def _is_hex(byte: int) -> bool:
    return 48 <= byte <= 57 or 65 <= byte <= 70  # 0 to 9, or A to F


@inlined
def _is_sheet_error(data: np.ndarray, at: Any) -> bool:
    """Whether one of SHEET_ERRORS starts at `at`."""
    for word in range(len(_SHEET_ERRORS)):
        length = np.uint64(0)
        while _SHEET_ERRORS[word, length] and data[at + length] == _SHEET_ERRORS[word, length]:
            length += _ONE
        if not _SHEET_ERRORS[word, length]:
            return True
    return False


@inlined
def _skip_comment(data: np.ndarray, at: Any, roles: np.ndarray, opener: int) -> Any:
    """Return the end of the line at `at` if it is a comment, and otherwise `at`."""
    if opener == _COMMENT_UNLESS_ESCAPE and _is_hex(data[at + _ONE]) and _is_hex(data[at + _ONE + _ONE]):
        return at
    if opener == _COMMENT_UNLESS_ID and data[at + _ONE] != _SPACE and roles[data[at + _ONE]] != _BREAK:
        return at
    if opener == _COMMENT_UNLESS_ERROR and _is_sheet_error(data, at):
        return at
    end = at
    while roles[data[end]] != _BREAK:
        if opener == _COMMENT_UNLESS_ROW and roles[data[end]] == _SEPARATOR:
            return at
        end += _ONE
    return end


@inlined
def _plain_value(data: np.ndarray, start: Any, stop: Any) -> Any:
    """Return the value of a decimal within int64 that has no plus sign and no leading zero."""
    negative = data[start] == _MINUS
    at = start + np.uint64(negative)
    if at >= stop or stop - at > _MAX_DIGITS or (data[at] == _ZERO and stop - start > 1):
        return NOT_PLAIN
    value = np.uint64(0)
    while at < stop:
        digit = np.uint8(data[at] - _ZERO)
        if digit > 9:
            return NOT_PLAIN
        value = value * np.uint64(10) + digit
        at += _ONE
    if np.int64(value) < 0:
        return NOT_PLAIN
    return -np.int64(value) if negative else np.int64(value)


@inlined
def _closing_quote(data: np.ndarray, at: Any) -> tuple[Any, int]:
    """Return where the quoted text at `at` stops, or the end of the data, and the line breaks within it."""
    breaks = 0
    while at < np.uint64(len(data)):
        if data[at] == _QUOTE:
            if data[at + _ONE] != _QUOTE:
                break
            at += _ONE
        if data[at] == CR or (data[at] == LF and data[at - _ONE] != CR):
            breaks += 1
        at += _ONE
    return at, breaks


@kernel
def tokenize(
    data: np.ndarray,
    roles: np.ndarray,
    openers: np.ndarray,
    places: np.ndarray,
    least: int,
    most: int,
    values: np.ndarray,
    spans: np.ndarray,
    lines: np.ndarray,
) -> tuple[Any, int, int, Any]:
    """Split lines into fields. `data` must end in a line break, which is what stops every scan.

    Column c goes to `values[places[c]]` and `spans[places[c]]`, unless its place is negative. A row has
    from `least` to `most` fields, not counting empty ones at its end; a row with none is skipped. With an
    empty `lines`, nothing is kept or counted and only the quotes and the lines' lengths are checked.

    Returns (rows, fault, line, detail). `line` is the faulty row's, or the number of lines if all is FINE.
    `detail` is that row's number of fields, or its offset if the fault is in a quote.
    """
    # Every byte of every text file passes through this loop, so it is kept in one piece.
    at = np.uint64(0)  # unsigned, to spare the checks for negative indexes
    end = np.uint64(len(data))
    row = np.uint64(0)
    line = 0
    while at < end:
        row_start = at
        row_line = line
        column = 0
        fields = 0  # up to the last that is not empty
        while True:
            while _BLANK <= roles[data[at]] <= _GAP:
                at += _ONE
            if column == 0 and openers[data[at]] != _DATA:
                at = _skip_comment(data, at, roles, openers[data[at]])
            # The short cut: read the field as a run of digits.
            start = at
            value = 0
            while np.uint8(data[at] - _ZERO) <= 9:
                value = value * 10 + (data[at] & 15)
                at += _ONE
            stop = at
            length = np.int64(stop - start)
            # It fails if the field goes on, is empty, may overflow or has a leading zero.
            if (
                roles[data[at]] < _GAP
                or not 0 < length < _MAX_DIGITS
                or (data[start] == _ZERO and length > 1)
            ):
                if roles[data[start]] == _OPENS_QUOTE:
                    start += _ONE
                    stop, breaks = _closing_quote(data, start)
                    if stop == end:
                        return np.int64(row), UNCLOSED, row_line, np.int64(row_start)
                    line += breaks
                    at = stop + _ONE
                    while roles[data[at]] == _BLANK:
                        at += _ONE
                    if roles[data[at]] < _GAP:
                        return np.int64(row), AFTER_QUOTE, row_line, np.int64(row_start)
                else:
                    while roles[data[at]] < _GAP:
                        at += _ONE
                    stop = at
                    while stop > start and roles[data[stop - _ONE]] == _BLANK:
                        stop -= _ONE
                value = _plain_value(data, start, stop)
            if column < len(places) and places[np.uint64(column)] >= 0:
                place = np.uint64(places[np.uint64(column)])
                values[place, row] = value
                spans[place, row, 0], spans[place, row, 1] = start, stop
            column += 1
            if stop > start:
                fields = column
            role = roles[data[at]]
            at += _ONE
            if role == _BREAK:
                break
        if at - row_start > MAX_LINE_BYTES + 1:
            return np.int64(row), TOO_LONG, row_line, 0
        if data[at - _ONE] == CR and at < end and data[at] == LF:
            at += _ONE
        line += 1
        if fields and len(lines):
            if not least <= fields <= most:
                return np.int64(row), TOO_FEW if fields < least else TOO_MANY, row_line, fields
            while column < len(places):  # the columns that a short row lacks are empty
                if places[column] >= 0:
                    values[places[column], row] = NOT_PLAIN
                    spans[places[column], row, 0] = spans[places[column], row, 1] = 0
                column += 1
            lines[row] = row_line
            row += _ONE
    return np.int64(row), FINE, line, 0


@kernel
def gather(data: np.ndarray, spans: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    """Copy fields one after another, halving the doubled quotes of those that were in quotes."""
    size = np.uint64(0)
    offsets[0] = 0
    for row in range(len(spans)):
        at, stop = np.uint64(spans[row, 0]), np.uint64(spans[row, 1])
        if at > 0 and data[at - _ONE] == _QUOTE:
            while at < stop:
                out[size] = data[at]
                size += _ONE
                at += _ONE + np.uint64(data[at] == _QUOTE)  # a quote's twin is passed over
        else:
            for step in range(stop - at):
                out[size + np.uint64(step)] = data[at + np.uint64(step)]
            size += stop - at
        offsets[row + 1] = size
