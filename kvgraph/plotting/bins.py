"""Chooses a histogram's bins. They are drawn equally wide, so the axis copes with numbers of any size."""

from __future__ import annotations

import math
from decimal import Decimal
from typing import Any, NamedTuple

#: The most bins in a histogram.
_MOST_BINS = 60
#: The most labels on a linear axis. A logarithmic one may have twice as many.
_MOST_TICKS = 8
#: The most bins from one power of ten to the next.
_BINS_PER_DECADE = 10
#: About how many characters fit along the axis.
_AXIS_LETTERS = 64
#: An iteration leaves specks where its limit has zeros. Numbers share the lowest bin if they are this many
#: powers of ten below both 1 and the largest number.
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
    start = Decimal(str(low))
    stop = Decimal(str(high))
    # Narrower bins would hold no whole number, or have edges that floats cannot tell apart.
    narrowest = Decimal(1) if whole else max(-start, stop) / 10**12
    width = _round_width(max((stop - start) / _MOST_BINS, narrowest))
    multiples = range(math.floor(start / width), math.floor(stop / width) + 1)
    starts = [int(n * width) if whole else float(n * width) for n in multiples]
    names = [number(x, digits=14) for x in starts]
    every = next(n for n in (1, 2, 5, 10, 20, 50) if len(names) <= n * _ticks_for(names))
    shift = 0.5 if whole and width == 1 else 0  # a bin of one number has its label in the middle
    ticks = {at + shift: names[at] for at, multiple in enumerate(multiples) if multiple % every == 0}
    return Bins(starts[1:], ticks)


def _round_width(least: Decimal) -> Decimal:
    """Return the first width from `least` on that is 1, 2 or 5 times a power of ten."""
    widths = (Decimal(digit).scaleb(least.adjusted()) for digit in (1, 2, 5, 10))
    return next(width for width in widths if width >= least)


def logarithmic_bins(least: float, high: float, whole: bool, zero: bool) -> Bins:
    """Return bins that grow by one factor from the `least` positive number, after any bin for `zero`.

    >>> logarithmic_bins(1, 5, whole=True, zero=True)
    Bins(edges=[1, 2, 4], ticks={0.5: '0', 1.5: '1', 2.0: '2', 3.0: '4'}, logarithmic=True)
    """
    starts: list[Any]
    lowest_name = "0" if zero else None  # of a bin before those that grow
    if whole:
        starts = [1 << n for n in range(int(least).bit_length() - 1, int(high).bit_length())]
        bins_per_tick = 1
    else:
        first_power = Decimal(str(least)).adjusted()
        last_power = Decimal(str(high)).adjusted()
        negligible = min(last_power, 0) - _NEGLIGIBLE_DIGITS
        if first_power < negligible:
            first_power = negligible
            lowest_name = f"<1e{negligible}"
        starts, bins_per_tick = _decimal_starts(first_power, last_power, high)

    offset = 1 if lowest_name else 0
    ticks = []
    for at in range(0, len(starts), bins_per_tick):
        shift = 0.5 if whole and starts[at] == 1 else 0.0  # a bin of one number has its label in the middle
        ticks.append((offset + at + shift, number(starts[at])))
    names = [name for _, name in ticks]
    every = math.ceil(len(ticks) / _ticks_for(names, 2 * _MOST_TICKS))
    if not lowest_name:
        return Bins(starts[1:], dict(ticks[::every]), logarithmic=True)
    # Leave room for the lowest bin's label. A tick at that bin's very edge would touch it.
    skipped = every - 1 if whole else max(every - 1, 1)
    return Bins(starts, dict([(0.5, lowest_name), *ticks[skipped::every]]), logarithmic=True)


def _decimal_starts(first_power: int, last_power: int, high: float) -> tuple[list[float], int]:
    """Return where bins start, from `10**first_power` up to `high`, and how many of them make a decade."""
    decades = last_power + 1 - first_power
    per_decade = max(min(_MOST_BINS // decades, _BINS_PER_DECADE), 1)
    stride = math.ceil(decades / _MOST_BINS)  # above 1 only if there are more decades than bins
    steps = range(first_power * per_decade, (last_power + 1) * per_decade, stride)
    starts = (float(10 ** (Decimal(step) / per_decade)) for step in steps)
    return [start for start in starts if start <= high], per_decade


def number(value: float, digits: int = 4) -> str:
    """Return an integer in full, and a float to `digits` digits, or to its units if those take more.

    >>> number(2**53 + 1), number(0.00123456), number(69102.5)
    ('9,007,199,254,740,993', '0.001235', '69,102')
    """
    if isinstance(value, int) or 10**digits <= abs(value) < 1e15:
        return f"{round(value):,}"
    return f"{value:,.{digits}g}"


def _ticks_for(names: list[str], most: int = _MOST_TICKS) -> int:
    """Return how many labels as long as these fit along the axis."""
    return min(_AXIS_LETTERS // (max(map(len, names)) + 2), most)
