"""Sums up a column of a result in two passes: a histogram, and the rows with the largest numbers."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import is_text, to_numpy
from kvgraph.errors import InputError
from kvgraph.graph.result import Result
from kvgraph.operators.direction import degrees
from kvgraph.options import Options
from kvgraph.plotting.bins import Bins, linear_bins, logarithmic_bins
from kvgraph.plotting.counting import label_graph

#: The largest numbers that are shown with their ids.
_TOP = 10
#: Bins are logarithmic if the largest number is more than _WIDE times the least positive one, and also
#: more than _SKEWED times the mean.
_WIDE = 50
_SKEWED = 8
_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType


@dataclass
class Distribution:
    #: What the numbers measure, what has them, and what names one of those.
    quantity: str
    unit: str = "vertices"
    key: str = "id"
    bins: Bins = field(default_factory=lambda: Bins([], {}))
    #: The finite numbers in each bin. Without any, there are no bins.
    counts: list[int] = field(default_factory=list)
    #: How many there are of each thing that no bin holds, such as "NaN".
    others: Counter[str] = field(default_factory=Counter)
    #: Pairs of an id and a number, largest first.
    top: list[tuple[Any, Any]] = field(default_factory=list)


def distribution_of(
    result: Result, column: str | None, labels: bool | None, options: Options
) -> Distribution:
    """Return the distribution of a column's numbers, or of the counts of its `labels` or texts."""
    if column is None and not _has_arrow_types(result):
        return Distribution("value", others=Counter({"of mixed types": len(result)}))
    schema = result.batches().schema
    if column is None:
        column = schema.names[1]
    if column not in schema.names:
        raise InputError(f"the result has no column {column!r}; it has {schema.names}")
    kind = schema.field(column).type
    labels = column in result.label_columns if labels is None else labels
    if not (labels or is_text(kind)):
        unit = "items" if isinstance(kind, _LISTS) else "vertices"
        return _measure(result, column, Distribution(column, unit))
    if not (pa.types.is_integer(kind) or is_text(kind)):
        raise InputError(f"labels are integers or text, and {column!r} holds {kind}")
    found = Distribution("size", "clusters", "label") if labels else Distribution("count", "texts", "text")
    with label_graph(result, column, options) as graph, degrees(graph, "out") as sizes:
        found.others["null"] = len(result) - graph.num_edges
        return _measure(sizes, "value", found)


def _has_arrow_types(result: Result) -> bool:
    is_objects = result.columns["value"].holds_objects
    try:
        return not is_objects or result.columns["value"].arrow_type is not None
    except InputError:
        return False


@dataclass
class _Extent:
    """What the choice of bins needs to know of the numbers."""

    low: float = math.inf
    high: float = -math.inf
    least_positive: float = math.inf
    count: int = 0
    total: float = 0.0
    #: Whether all are integers, or floats that hold integers exactly.
    whole: bool = True

    def add(self, numbers: np.ndarray) -> None:
        largest = numbers.max()
        self.low = min(self.low, numbers.min().item())
        self.high = max(self.high, largest.item())
        if largest > 0:
            least = numbers.min(where=numbers > 0, initial=largest)
            self.least_positive = min(self.least_positive, least.item())
        self.count += len(numbers)
        with np.errstate(over="ignore", invalid="ignore"):
            self.total += numbers.sum(dtype=np.float64).item()
        if self.whole and numbers.dtype.kind == "f":
            self.whole = max(-self.low, self.high) < 2**53 and bool((numbers == np.floor(numbers)).all())

    def bins(self) -> Bins:
        mean = self.total / self.count
        if self.low >= 0 and self.high > max(self.least_positive * _WIDE, mean * _SKEWED):
            return logarithmic_bins(self.least_positive, self.high, self.whole, zero=self.low == 0)
        return linear_bins(self.low, self.high, self.whole)


def _largest(numbers: np.ndarray, above: float) -> np.ndarray:
    """Return the positions of up to _TOP numbers `above` a bound, largest first. Earlier ones win ties."""
    # A stable sort of the reversed candidates ends with the earliest of the largest.
    candidates = np.flatnonzero(numbers > above)[::-1]
    ascending = candidates[np.argsort(numbers[candidates], kind="stable")]
    return ascending[::-1][:_TOP]


def _measure(result: Result, column: str, found: Distribution) -> Distribution:
    """Fill in `found` and return it. The first pass chooses the bins, and the second counts."""
    extent = _Extent()
    for ids, rows, numbers in _finite(result, column, found.others):
        extent.add(numbers)
        to_beat = found.top[-1][1] if len(found.top) == _TOP else -math.inf
        new = [(ids[rows[at]].as_py(), numbers[at].item()) for at in _largest(numbers, to_beat)]
        found.top = heapq.nlargest(_TOP, found.top + new, key=lambda pair: pair[1])
    if not extent.count:
        return found
    found.bins = extent.bins()
    counts = np.zeros(len(found.bins.edges) + 1, np.int64)
    for _, _, numbers in _finite(result, column, Counter()):
        places = np.array(found.bins.edges, numbers.dtype).searchsorted(numbers, "right")
        counts += np.bincount(places, minlength=len(counts))
    found.counts = counts.tolist()
    return found


def _finite(
    result: Result, column: str, others: Counter[str]
) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
    """Yield a batch's ids, the row of each finite number in it, and those numbers. Count the `others`."""
    for batch in result.batches():
        items = batch[column]
        rows = np.arange(len(batch))
        while isinstance(items.type, _LISTS):
            others["null"] += items.null_count
            rows = rows.repeat(to_numpy(items.value_lengths(), fill=0))
            items = items.flatten()
        if items.null_count:
            others["null"] += items.null_count
            rows = rows[to_numpy(items.is_valid())]
            items = items.drop_null()
        if pa.types.is_floating(items.type):
            numbers = to_numpy(items, copy=False).astype(np.float64, copy=False)
            finite = np.isfinite(numbers)
            if not finite.all():
                for name, test in ("-inf", np.isneginf), ("inf", np.isposinf), ("NaN", np.isnan):
                    others[name] += int(np.count_nonzero(test(numbers)))
                numbers = numbers[finite]
                rows = rows[finite]
        elif pa.types.is_integer(items.type) or pa.types.is_boolean(items.type):
            numbers = to_numpy(items, copy=False)
            numbers = numbers.view(np.uint8) if numbers.dtype == bool else numbers
        else:
            others[f"of type {items.type}"] += len(items)
            continue
        if len(numbers):
            yield batch["id"], rows, numbers
