"""Sorted vertex ids with their message counts: how a run holds ids that repeat a lot."""

from __future__ import annotations

from typing import Any

import numpy as np

from kvgraph.arrays.ragged import kernels


class Repeats:
    """Reads like an array in which `ids[i]` fills the positions up to `ends[i]`, a uint32."""

    __slots__ = ("ends", "ids")

    def __init__(self, ids: np.ndarray, ends: np.ndarray) -> None:
        self.ids = ids
        self.ends = ends

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.ids.dtype

    @property
    def nbytes(self) -> int:
        return self.ids.nbytes + self.ends.nbytes

    def __len__(self) -> int:
        return int(self.ends[-1]) if len(self.ends) else 0

    def __getitem__(self, where: Any) -> Any:
        """The id at a position, or a slice."""
        if not isinstance(where, slice):
            return self.ids[self._group(where)]
        start, stop, _ = where.indices(len(self))
        groups = slice(self._group(start), self._group(stop - 1) + 1) if start < stop else slice(0)
        return Repeats(self.ids[groups], np.minimum(self.ends[groups], stop) - start)

    def copy(self) -> Repeats:
        return Repeats(self.ids.copy(), self.ends.copy())

    def expanded(self) -> np.ndarray:
        """The array itself."""
        out = np.zeros(len(self), self.dtype)
        kernels().expand(self.ids, self.ends, out)
        return out

    def _group(self, position: int) -> int:
        return int(self.ends.searchsorted(np.uint32(position), "right"))
