"""Aggregators: values that all vertices contribute to in one superstep, and can read in the next."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kvgraph.arrays.combiners import Combiner
from kvgraph.arrays.items import ItemType
from kvgraph.arrays.objects import decode, encode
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


class Subtotal(NamedTuple):
    """Some contributions merged into one, with the carries of an integer sum."""

    value: Any
    carries: np.ndarray


class Aggregate:
    """One aggregator during a run. Contributions fold by vertex, and partitions' folds by partition."""

    def __init__(self, name: str, declared: Aggregator, compiled: bool) -> None:
        self.name, self.persistent, self._initial = name, declared.persistent, declared.initial
        self.kind = ItemType.parse(declared.value)
        self.combiner = Combiner(declared.merge, self.kind, compiled)
        #: The value, in a list; or an empty list while nothing has been contributed.
        self.held: list[Any] = self.start()
        self.digest = repr((name, self.combiner.digest, declared.persistent, self.held))

    @property
    def value(self) -> Any:
        """The value as programs and the master see it."""
        value = self.checked(self.held[0]) if self.held else self.blank
        return value.item() if isinstance(value, np.number | np.bool_) and not self.kind.packed else value

    @property
    def blank(self) -> Any:
        """What it reads as while it holds nothing."""
        if self.combiner.identity is None:
            return self.kind.readable(self.kind.zeros(1))[0]
        return np.full(self.kind.dtype.shape, self.combiner.identity or 0, self.kind.dtype.base)[()]

    def checked(self, value: Any) -> Any:
        """A private copy of a value, in the declared type."""
        return decode(encode(value)) if self.kind.packed else self.kind.readable(self.kind.column([value]))[0]

    def add(self, folds: list[Subtotal], value: Any) -> None:
        """Merge a contribution into a list that holds one `Subtotal`, or none yet."""
        value = self.checked(value)
        if folds:
            total, carries = folds[0]
            folds[0] = Subtotal(self.combiner.merge(total, value, carries), carries)
        else:
            folds.append(Subtotal(value, self.combiner.carries(1)))

    def advance(self, partials: Iterable[Subtotal]) -> None:
        """End a superstep, given the partitions' folds in order."""
        total: list[Subtotal] = []
        for value in self.held if self.persistent else self.start():
            self.add(total, value)
        for value, carries in partials:
            self.add(total, value)
            total[0].carries[:] += carries
        for fold in total:
            self.check(fold.carries)
        self.held = [fold.value for fold in total]

    def check(self, carries: np.ndarray) -> None:
        """Raise if the sum with these carries does not fit."""
        self.combiner.check(carries, lambda _: f"the aggregator {self.name!r}")

    def start(self) -> list[Any]:
        """Return what a superstep starts from, in a list; or an empty list."""
        return [] if self._initial is None else [self.checked(self._initial)]


class Aggregates(dict[str, Aggregate]):
    """A run's aggregators by name."""

    def __missing__(self, name: str) -> Aggregate:
        raise InputError(f"there is no aggregator {name!r}; the program declares {list(self) or 'none'}")
