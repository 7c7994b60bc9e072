"""The rules for ids that are written as text."""

from __future__ import annotations

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.errors import InputError
from kvgraph.io.arrays import compute, first, matches, to_numpy

MAX_ID_BYTES = 1 << 16
#: Up to here a float64 holds every integer.
MAX_EXACT = 1 << 53
NUMBER = r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?"
FLOAT_ADVICE = 'Say how to read them with ids="integer" or ids="text" (--ids).'

#: Makes the error for a row of the batch at hand, naming its place in the input.
Fail = Callable[[int, str], InputError]


def check_lengths(ids: Any, fail: Fail) -> None:
    """Refuse an overlong id in an Arrow string array."""
    if ids.nbytes > MAX_ID_BYTES:
        lengths = to_numpy(compute("binary_length", ids))
        if (row := first(lengths > MAX_ID_BYTES)) is not None:
            raise fail(row, f"an id of {lengths[row]:,} bytes is longer than the limit of {MAX_ID_BYTES:,}")


def to_integers(ids: Any, fail: Fail) -> np.ndarray:
    """Read strings such as 7, 007, 7.0 and 7e0 as int64, exactly."""
    if matches(ids, r"-?[0-9]{1,18}|-?[0-9]{1,15}\.0*").all():
        digits = compute("replace_substring_regex", ids, pattern=r"\.0*$", replacement="")
        return to_numpy(compute("cast", digits, pa.int64()))
    values = np.empty(len(ids), np.int64)
    for row, text in enumerate(ids.to_pylist()):
        number = Decimal(text.replace(",", ".")) if len(text) < 64 and _SMALL_NUMBER.fullmatch(text) else None
        if number is None or number != number.to_integral_value() or not -(2**63) <= number < 2**63:
            raise fail(row, f"the id {text[:60]!r} is not a 64-bit integer")
        if abs(number) > MAX_EXACT and not text.lstrip("+-").isdigit():
            raise fail(row, f"the id {text!r} was written as a float, which has lost its last digits")
        values[row] = int(number)
    return values


_SMALL_NUMBER = re.compile(NUMBER.replace("[+-]?[0-9]+)?", "[+-]?[0-9]{1,3})?"))


class FloatWatch:
    """Refuses an input whose ids are all numbers, some of them written as floats.

    That is a column that went through a data frame or a spreadsheet, where 2 and 2.0 are one vertex.
    A single id that is no number makes them all text, so the verdict comes at the end.
    """

    def __init__(self) -> None:
        self._all_numbers = True
        self._found: list[tuple[int, InputError]] = []

    def see(self, ids: Any, line: int, fail: Fail) -> None:
        """Look at the text ids of the chunk that starts at `line`. Any thread may call this."""
        if not self._all_numbers:
            return
        if not matches(ids, f"{NUMBER}|nan|NaN").all():
            self._all_numbers = False
        elif all(line < seen for seen, _ in self._found):
            row = first(matches(ids, ".*[.,eE].*"))
            if row is not None:
                cause = f"the ids look like floats, such as {ids[row].as_py()[:60]!r}. {FLOAT_ADVICE}"
                self._found.append((line, fail(row, cause)))

    def finish(self) -> None:
        if self._all_numbers and self._found:
            raise min(self._found, key=lambda found: found[0])[1]
