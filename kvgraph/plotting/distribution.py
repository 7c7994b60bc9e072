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

_TOP = 10
#: Bins grow if the largest number is so many times the least positive one, and so many times the mean.
_WIDE, _SKEWED = 50, 8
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
    if (column := schema.names[1] if column is None else column) not in schema.names:
        raise InputError(f"the result has no column {column!r}; it has {schema.names}")
    kind = schema.field(column).type
    labels = column in result.label_columns if labels is None else labels
    if not (labels or is_text(kind)):
        return _measure(
            result, column, Distribution(column, "items" if isinstance(kind, _LISTS) else "vertices")
        )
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


def _measure(result: Result, column: str, found: Distribution) -> Distribution:
    low, least, high, count, total, whole = math.inf, math.inf, -math.inf, 0, 0.0, True
    for ids, rows, numbers in _finite(result, column, found.others):
        low, high = min(low, numbers.min().item()), max(high, numbers.max().item())
        least = min(least, numbers.min(where=numbers > 0, initial=numbers.max()).item() or least)
        with np.errstate(over="ignore", invalid="ignore"):
            count, total = count + len(numbers), total + numbers.sum(dtype=np.float64).item()
        if whole and numbers.dtype.kind == "f":
            whole = max(-low, high) < 2**53 and bool((numbers == np.floor(numbers)).all())
        better = np.flatnonzero(numbers > (found.top[-1][1] if len(found.top) == _TOP else -math.inf))
        best = better[::-1][np.argsort(numbers[better[::-1]], kind="stable")[: -_TOP - 1 : -1]]
        new = [(ids[rows[at]].as_py(), numbers[at].item()) for at in best]
        found.top = heapq.nlargest(_TOP, found.top + new, key=lambda pair: pair[1])
    if not count:
        return found
    if low >= 0 and high > max(least * _WIDE, total / count * _SKEWED):
        found.bins = logarithmic_bins(least, high, whole, zero=low == 0)
    else:
        found.bins = linear_bins(low, high, whole)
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
        items, rows = batch[column], np.arange(len(batch))
        while isinstance(items.type, _LISTS):
            others["null"] += items.null_count
            items, rows = items.flatten(), rows.repeat(to_numpy(items.value_lengths(), fill=0))
        if items.null_count:
            others["null"] += items.null_count
            items, rows = items.drop_null(), rows[to_numpy(items.is_valid())]
        if pa.types.is_floating(items.type):
            numbers = to_numpy(items, copy=False).astype(np.float64, copy=False)
            if not (finite := np.isfinite(numbers)).all():
                for name, test in ("-inf", np.isneginf), ("inf", np.isposinf), ("NaN", np.isnan):
                    others[name] += int(np.count_nonzero(test(numbers)))
                numbers, rows = numbers[finite], rows[finite]
        elif pa.types.is_integer(items.type) or pa.types.is_boolean(items.type):
            numbers = to_numpy(items, copy=False)
            numbers = numbers.view(np.uint8) if numbers.dtype == bool else numbers
        else:
            others[f"of type {items.type}"] += len(items)
            continue
        if len(numbers):
            yield batch["id"], rows, numbers
