"""Sequences of items that differ in length: lists of numbers, text, packed objects."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from kvgraph.arrays.objects import decode, encode
from kvgraph.compiler.kernels import kernel, prefetch, raw_rows

_AHEAD = 8  # items that a gather prefetches


class Ragged:
    """Item `i` is `data[offsets[i]:offsets[i + 1]]`. A slice shares its parent's data."""

    __slots__ = ("data", "offsets")

    def __init__(self, offsets: np.ndarray, data: np.ndarray) -> None:
        self.offsets = offsets
        self.data = data

    @classmethod
    def from_lengths(cls, lengths: Any, data: np.ndarray) -> Self:
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=offsets[1:])
        return cls(offsets, data)

    @classmethod
    def concatenate(cls, parts: Sequence[Ragged]) -> Self:
        lengths = np.concatenate([np.diff(part.offsets) for part in parts])
        return cls.from_lengths(lengths, np.concatenate([part.used for part in parts]))

    @property
    def used(self) -> np.ndarray:
        """The part of `data` that the items cover."""
        return self.data[self.offsets[0] : self.offsets[-1]]

    @property
    def nbytes(self) -> int:
        return self.offsets.nbytes + self.used.nbytes

    def copy(self) -> Self:
        return type(self)(self.offsets - self.offsets[0], self.used.copy())

    def followed_by(self, tails: Ragged) -> Ragged:
        """Return each item with the same item of `tails` appended."""
        each_then_its_tail = np.arange(2 * len(self)).reshape(2, -1).T.reshape(-1)
        in_turns = Ragged.concatenate([self, tails])[each_then_its_tail]
        return Ragged(in_turns.offsets[::2].copy(), in_turns.data)

    def without_last(self, counts: Any) -> tuple[Ragged, Ragged]:
        """Return the items without their last `counts` elements, and those tails. It undoes `followed_by`."""
        offsets = np.repeat(self.offsets, 2)[1:]
        offsets[1::2] -= counts
        in_turns = Ragged(offsets, self.data)
        evens = np.arange(0, 2 * len(self), 2)
        return in_turns[evens], in_turns[evens + 1]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, where: Any) -> Any:
        """Return one item, a slice, or the items at an array of positions."""
        if isinstance(where, slice):
            start, stop, step = where.indices(len(self))
            if step == 1:
                return type(self)(self.offsets[start : max(start, stop) + 1], self.data)
            where = np.arange(start, stop, step)
        if not isinstance(where, np.ndarray):
            position = range(len(self))[operator.index(where)]
            return self._item(self.data[self.offsets[position] : self.offsets[position + 1]])
        starts = self.offsets[:-1][where]
        taken = self.from_lengths(self.offsets[1:][where] - starts, self.data)
        taken.data = np.empty(taken.offsets[-1], self.data.dtype)
        _gather(raw_rows(self.data), starts, taken.offsets, raw_rows(taken.data))
        return taken

    def __iter__(self) -> Iterator[Any]:
        bounds = self.offsets.tolist()
        return (self._item(self.data[start:stop]) for start, stop in itertools.pairwise(bounds))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(self[:10])}{'...' if len(self) > 10 else ''})"

    def _item(self, data: np.ndarray) -> Any:
        return data


class Packed(Ragged):
    """Python objects, each unpacked when it is asked for."""

    __slots__ = ()

    @classmethod
    def of(cls, objects: Any) -> Self:
        return cls.of_bytes([encode(item) for item in objects])

    @classmethod
    def of_bytes(cls, packed: Sequence[bytes]) -> Self:
        data = np.frombuffer(bytearray().join(packed), np.uint8)
        return cls.from_lengths(np.array([len(item) for item in packed], np.int64), data)

    def _item(self, data: np.ndarray) -> Any:
        return decode(data.data)


@kernel
def _gather(data: np.ndarray, starts: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    for item in range(len(starts)):
        if item + _AHEAD < len(starts):
            prefetch(np.int64(data.ctypes.data) + starts[item + _AHEAD] * data.itemsize)
        to = offsets[item]
        start = starts[item]
        for position in range(offsets[item + 1] - to):
            out[np.uint64(to + position)] = data[np.uint64(start + position)]
