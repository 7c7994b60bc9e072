"""Ids that arrive as Python objects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kvgraph.io.arrays import from_strings
from kvgraph.io.ids import FLOAT_ADVICE, Fail, check_lengths, to_integers
from kvgraph.io.settings import ReadContext, quoted


def python_ids(values: Sequence[Any], ctx: ReadContext, fail: Fail, *, mixed: bool = False) -> Any:
    """Integers as int64 and strings as Arrow strings. Only if `mixed` is 7 the same id as "7"."""
    wanted = ctx.settings.ids
    kinds = {_kind(kind) for kind in set(map(type, values))}
    if wanted != "text" and kinds <= {int}:
        try:
            return np.array([int(value) for value in values], np.int64)
        except OverflowError:
            if not mixed:
                row = next(row for row, value in enumerate(values) if not -(2**63) <= value < 2**63)
                raise fail(row, f'the id {values[row]} is past 64 bits; pass ids="text"') from None
    if wanted is None:
        allowed = {int, str} if mixed else {_kind(type(values[0]))} & {int, str}
        if not kinds <= allowed:
            row = next(row for row, value in enumerate(values) if _kind(type(value)) not in allowed)
            raise fail(
                row,
                f"ids must be all integers or all strings, and one is {quoted(values[row])}. {FLOAT_ADVICE}",
            )
    if type(None) in kinds:
        raise fail([value is None for value in values].index(True), "an id is missing")
    text = from_strings(list(map(str, values)))
    check_lengths(text, fail)
    return to_integers(text, fail) if wanted == "integer" else text


def _kind(kind: type) -> type:
    if issubclass(kind, int | np.integer) and kind is not bool:
        return int
    return str if issubclass(kind, str) else kind
