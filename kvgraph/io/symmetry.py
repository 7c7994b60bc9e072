"""Tells, without keeping them, whether a stream of entries lists each edge at both of its ends."""

from __future__ import annotations

import numpy as np

#: SplitMix64's odd constants: one for each end of an entry, and one for its weight.
_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)


class Symmetry:
    """Adds up a hash of the entries above the diagonal, and another of the mirror images of those below."""

    def __init__(self) -> None:
        self.above = self.below = 0

    def see(self, rows: np.ndarray, columns: np.ndarray, weights: np.ndarray | None) -> None:
        hashes = np.zeros(len(rows), np.uint64)
        parts = [np.minimum(rows, columns), np.maximum(rows, columns)]
        if weights is not None:
            parts.append(weights)
        for part, multiplier in zip(parts, _MULTIPLIERS, strict=False):
            hashes = (hashes + part.view(np.uint64) + np.uint64(1)) * multiplier
            hashes ^= hashes >> np.uint64(31)
        self.above = (self.above + int(hashes[rows < columns].sum())) % 2**64
        self.below = (self.below + int(hashes[rows > columns].sum())) % 2**64

    @property
    def holds(self) -> bool:
        return self.above == self.below
