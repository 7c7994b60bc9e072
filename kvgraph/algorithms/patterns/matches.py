"""Partial matches in memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np


class _Taken(NamedTuple):
    """Some arrays, and the position in them of each match's items. None stands for all, in order."""

    arrays: Mapping[str, np.ndarray]
    positions: np.ndarray | None

    def take(self, rows: np.ndarray) -> _Taken:
        return _Taken(self.arrays, rows if self.positions is None else self.positions.take(rows))

    def between(self, rows: slice) -> _Taken:
        if self.positions is None:
            return _Taken({name: array[rows] for name, array in self.arrays.items()}, None)
        return _Taken(self.arrays, self.positions[rows])


class Matches:
    """Some partial matches, with columns by name. Most are soon dropped, so items are copied only if read."""

    def __init__(self, count: int, taken: tuple[_Taken, ...] = ()) -> None:
        self.count = count
        self._taken = taken

    def __getitem__(self, name: str) -> np.ndarray:
        arrays, positions = next(each for each in reversed(self._taken) if name in each.arrays)
        return arrays[name] if positions is None else arrays[name].take(positions, axis=0)

    def has(self, name: str) -> bool:
        return any(name in each.arrays for each in self._taken)

    def with_columns(self, arrays: Mapping[str, np.ndarray], positions: np.ndarray | None = None) -> Matches:
        """Return the matches with further columns: contiguous arrays, or their items at these positions."""
        return Matches(self.count, (*self._taken, _Taken(arrays, positions))) if arrays else self

    def take(self, rows: np.ndarray) -> Matches:
        """Return the matches at these rows, which may repeat."""
        return Matches(len(rows), tuple(each.take(rows) for each in self._taken))

    def where(self, mask: np.ndarray) -> Matches:
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def between(self, rows: slice) -> Matches:
        return Matches(rows.stop - rows.start, tuple(each.between(rows) for each in self._taken))

    def records(self, dtype: np.dtype[Any], columns: Sequence[str]) -> np.ndarray:
        """Return a record for each match, whose fields hold these columns."""
        records = np.empty(self.count, dtype)
        for field, column in zip(dtype.names or (), columns, strict=True):
            records[field] = self[column]
        return records
