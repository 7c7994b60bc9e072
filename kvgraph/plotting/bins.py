"""Chooses a histogram's bins. They are drawn equally wide, so the axis copes with numbers of any size."""

from __future__ import annotations

import math
from decimal import Decimal
from typing import Any, NamedTuple

_MOST_BINS, _MOST_TICKS = 60, 8
#: About so many characters fit along the axis.
_AXIS_LETTERS = 64
#: An iteration leaves specks where its limit has zeros. Numbers so far below 1 and the largest share a bin.
_NEGLIGIBLE_DIGITS = 9


class Bins(NamedTuple):
    #: Where each bin but the first starts.
    edges: list[Any]
    #: Text by its place on the axis, where bin `n` reaches from `n` to `n + 1`.
    ticks: dict[float, str]
    logarithmic: bool = False


def linear_bins(low: float, high: float, whole: bool) -> Bins:
    """Return bins of one round width. Those of `whole` numbers are exact.

    >>> linear_bins(3, 5, whole=True)
    Bins(edges=[4, 5], ticks={0.5: '3', 1.5: '4', 2.5: '5'}, logarithmic=False)
    """
    if low == high:
        return Bins([], {0.5: number(low)})
    start, stop = Decimal(str(low)), Decimal(str(high))
    least = max((stop - start) / _MOST_BINS, Decimal(1) if whole else max(-start, stop) / 10**12)
    width = next(x for digit in (1, 2, 5, 10) if (x := Decimal(digit).scaleb(least.adjusted())) >= least)
    multiples = range(math.floor(start / width), math.floor(stop / width) + 1)
    starts = [int(n * width) if whole else float(n * width) for n in multiples]
    names = [number(x, digits=14) for x in starts]
    every = next(n for n in (1, 2, 5, 10, 20, 50) if len(names) <= n * _ticks_for(names))
    shift = 0.5 if whole and width == 1 else 0
    return Bins(starts[1:], {at + shift: names[at] for at, n in enumerate(multiples) if n % every == 0})


def logarithmic_bins(least: float, high: float, whole: bool, zero: bool) -> Bins:
    """Return bins that grow by one factor from the `least` positive number, after any bin for `zero`.

    >>> logarithmic_bins(1, 5, whole=True, zero=True)
    Bins(edges=[1, 2, 4], ticks={0.5: '0', 1.5: '1', 2.0: '2', 3.0: '4'}, logarithmic=True)
    """
    starts: list[Any]
    lowest = ["0"] * zero
    if whole:
        starts = [1 << n for n in range(int(least).bit_length() - 1, int(high).bit_length())]
        marked = list(range(len(starts)))
    else:
        first, last = Decimal(str(least)).adjusted(), Decimal(str(high)).adjusted()
        if first < (floor := min(last, 0) - _NEGLIGIBLE_DIGITS):
            first, lowest = floor, [f"<1e{floor}"]
        parts, stride = min(_MOST_BINS // (last + 1 - first), 10) or 1, (last - first) // _MOST_BINS + 1
        powers = (10 ** (Decimal(n) / parts) for n in range(first * parts, (last + 1) * parts, stride))
        starts = [x for x in map(float, powers) if x <= high]
        marked = list(range(0, len(starts), parts))
    zero, names = bool(lowest), [number(starts[at]) for at in marked]
    every = -(-len(names) // _ticks_for(names, 2 * _MOST_TICKS))
    ticks = {
        at + zero + 0.5 * (whole and starts[at] == 1): name for at, name in zip(marked, names, strict=True)
    }
    kept = list(ticks.items())[zero * (every - 1 or not whole) :: every]
    return Bins(
        starts if zero else starts[1:], dict([(0.5, name) for name in lowest] + kept), logarithmic=True
    )


def number(value: float, digits: int = 4) -> str:
    """Return an integer in full, or a float to so many digits, or to its units if it has more of those.

    >>> number(2**53 + 1), number(0.00123456), number(69102.5)
    ('9,007,199,254,740,993', '0.001235', '69,102')
    """
    if isinstance(value, int) or 10**digits <= abs(value) < 1e15:
        return f"{round(value):,}"
    return f"{value:,.{digits}g}"


def _ticks_for(names: list[str], most: int = _MOST_TICKS) -> int:
    return min(_AXIS_LETTERS // (max(map(len, names)) + 2), most)
