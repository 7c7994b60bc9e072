"""Aggregators: values that all vertices contribute to in one superstep, and can read in the next."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kvgraph.arrays.combiners import Combiner
from kvgraph.arrays.items import ItemType
from kvgraph.arrays.objects import decode, encode
from kvgraph.arrays.time_dtypes import with_time_words
from kvgraph.arrays.time_operands import time_operand
from kvgraph.errors import InputError


@dataclass(frozen=True)
class Aggregator:
    """`merge` is "sum", "min", "max", "or" or a function of two values.

    Each superstep starts from `initial`, if one is given; a `persistent` aggregator starts from its last
    value instead. Until something is contributed, it reads as `initial`, or else as the merge's identity
    or zero.
    """

    merge: Any
    value: Any = "float64"
    persistent: bool = False
    initial: Any = None

    @property
    def kind(self) -> ItemType:
        return ItemType.parse(with_time_words(self.value))


class Subtotal(NamedTuple):
    """Some contributions merged into one, with the carries of an integer sum."""

    value: Any
    carries: np.ndarray


class Aggregate:
    """One aggregator during a run. Contributions merge by vertex, and then their subtotals by partition."""

    def __init__(self, name: str, declared: Aggregator, compiled: bool) -> None:
        self.name = name
        self.persistent = declared.persistent
        self._initial = declared.initial
        self.kind = declared.kind
        self.combiner = Combiner(declared.merge, self.kind, compiled)
        #: The value, in a list; or an empty list while nothing has been contributed.
        self.held: list[Any] = self.start()
        self.digest = repr((name, self.combiner.digest, declared.persistent, self.held))

    @property
    def value(self) -> Any:
        """The value as the engine holds it."""
        value = self.checked(self.held[0]) if self.held else self.blank
        if self.kind.packed or self.kind.timeline:
            return value
        return value.item() if isinstance(value, np.number | np.bool_) else value

    @property
    def readable(self) -> Any:
        """The value as a user's Python code sees it."""
        return time_operand(self.value, self.kind.timeline) if self.kind.timeline else self.value

    @property
    def final(self) -> Any:
        """The value as a result has it, with times as Python's."""
        return self.readable.as_python() if self.kind.timeline else self.value

    @property
    def blank(self) -> Any:
        """What it reads as while it holds nothing."""
        if self.combiner.identity is None:
            return self.kind.readable(self.kind.zeros(1))[0]
        identity = self.combiner.identity if self.kind.timeline else self.combiner.identity or 0
        return np.full(self.kind.dtype.shape, identity, self.kind.dtype.base)[()]

    def checked(self, value: Any) -> Any:
        """Return a private copy of a value, in the declared type."""
        if self.kind.packed:
            return decode(encode(value))
        return self.kind.readable(self.kind.column([value]))[0]

    def accepted(self, value: Any) -> Any:
        """Return a value that a user has given, with any times on the timeline."""
        return self.kind.accepted([value])[0] if self.kind.timeline else value

    def contribute(self, subtotals: dict[str, Subtotal], value: Any) -> None:
        """Merge a contribution into this aggregator's entry among a partition's subtotals."""
        subtotals[self.name] = self._merged(subtotals.get(self.name), self.accepted(value))

    def advance(self, subtotals: Iterable[Subtotal]) -> None:
        """End a superstep, given the partitions' subtotals in order."""
        start = self.held if self.persistent else self.start()
        total = self._merged(None, start[0]) if start else None
        if self.combiner.identity is not None:  # a named combiner of numbers
            total = self._merged_in_place([total, *subtotals] if total else list(subtotals))
        else:
            for value, carries in subtotals:
                total = self._merged(total, value)
                total.carries[:] += carries
        if total is None:
            self.held = []
        else:
            self.check(total.carries)
            self.held = [total.value]

    def _merged(self, total: Subtotal | None, value: Any) -> Subtotal:
        value = self.checked(value)
        if total is None:
            return Subtotal(value, self.combiner.carries(1))
        return Subtotal(self.combiner.merge(total.value, value, total.carries), total.carries)

    def _merged_in_place(self, subtotals: list[Subtotal]) -> Subtotal | None:
        """Merge numbers by a named combiner. All threads wait for this, so it converts them only once."""
        if not subtotals:
            return None
        values = np.array([subtotal.value for subtotal in subtotals], self.kind.dtype.base)
        carries = np.sum([subtotal.carries for subtotal in subtotals], axis=0)
        merge_into = self.combiner.merge_into
        with np.errstate(all="ignore"):
            for value in values[1:]:
                merge_into(values, 0, value, carries)
        return Subtotal(values[0].copy(), carries)

    def check(self, carries: np.ndarray) -> None:
        """Raise if the sum with these carries does not fit."""
        self.combiner.check(carries, lambda _: f"the aggregator {self.name!r}")

    def start(self) -> list[Any]:
        """Return what a superstep starts from, in a list; or an empty list."""
        return [] if self._initial is None else [self.checked(self.accepted(self._initial))]


class Aggregates(dict[str, Aggregate]):
    """A run's aggregators by name."""

    def __missing__(self, name: str) -> Aggregate:
        raise InputError(f"there is no aggregator {name!r}; the program declares {list(self) or 'none'}")
