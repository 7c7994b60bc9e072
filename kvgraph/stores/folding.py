"""A store's combiner. It folds with NumPy where that is plainly right, which needs no compiler."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from kvgraph.arrays.items import Batch, ItemType
from kvgraph.arrays.named_combiners import check_named, fold_with_numpy, is_exact
from kvgraph.stores.rows import KERNEL_ITEMS, Grouped

if TYPE_CHECKING:
    from kvgraph.arrays.combiners import Combiner

_TWO_MESSAGES = np.array([0, 2])


class Folding:
    """Combines messages for a read, and for good where no later change could tell."""

    def __init__(self, spec: Any, kind: ItemType) -> None:
        self.spec = spec
        self._kind = kind
        if callable(spec):
            self.exact = self.combiner.exact
        else:
            check_named(spec, kind)
            #: Whether any order of folding gives the same bits, so that messages may be combined early.
            self.exact = is_exact(spec, kind)

    @functools.cached_property
    def combiner(self) -> Combiner:
        from kvgraph.arrays.combiners import Combiner

        return Combiner(self.spec, self._kind)

    def vertex(self, messages: Any) -> Any | None:
        """Return what `get` has found, folded; or None if that takes the `combiner`."""
        if len(messages) <= 1:
            return messages
        if callable(self.spec) or self._kind.varying:
            return None
        return fold_with_numpy(self.spec, messages, np.array([0, len(messages)]))

    def pair(self, first: bytes, second: bytes) -> bytes | None:
        """Return the bytes of two messages as those of one, if NumPy can fold them."""
        folded = fold_with_numpy(self.spec, np.frombuffer(first + second, self._kind.dtype), _TWO_MESSAGES)
        return None if folded is None else folded.tobytes()

    def early(self, batches: Iterable[Grouped], compiled: bool) -> Iterator[Grouped]:
        """Yield messages with those of the same id and key combined, where that is exact."""
        for rows in batches:
            yield self._folded(rows, compiled) if self.exact else rows

    def _folded(self, rows: Grouped, compiled: bool) -> Grouped:
        starts = rows.offsets
        if not isinstance(rows.keys, int):
            starts = np.union1d(starts, np.flatnonzero(rows.keys[1:] != rows.keys[:-1]) + 1)
        if len(starts) > rows.size:  # there is nothing to combine
            return rows
        if compiled and rows.size >= KERNEL_ITEMS:
            folded, carries = self.combiner.fold(Batch(starts[:-1], starts, rows.messages))
            if carries.any():  # later messages may bring the total back within its type
                return rows
        else:
            folded = fold_with_numpy(self.spec, rows.messages, starts)
            if folded is None:
                return rows
        if isinstance(rows.keys, int):
            return Grouped(rows.ids, np.arange(len(starts)), rows.keys, folded)
        return Grouped(rows.ids, starts.searchsorted(rows.offsets), rows.keys[starts[:-1]], folded)
