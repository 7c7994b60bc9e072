"""The messages that every tool stores, and a plain model of what it should answer.

An id is known by its number. A message is known by its key, which is its place in the order of arrival.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

#: A fill adds its messages in this number of batches.
BATCHES = 50
#: One message in this number goes to the hot id: 20,000 of 5 million.
_HOT_EVERY = 250
#: The length of a UUID as text.
UUID_BYTES = 36
#: The places of a UUID's 32 digits, around its four hyphens.
_DIGIT_PLACES = [place for place in range(UUID_BYTES) if place not in (8, 13, 18, 23)]


def scramble(numbers: np.ndarray) -> np.ndarray:
    """Return a different uint64 that looks random for each number, by SplitMix64."""
    bits = numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> 31)


def hex_digits(*words: np.ndarray) -> np.ndarray:
    """Return a row of ASCII digits for each item, 16 from each array of uint64."""
    data = np.column_stack(words).astype(">u8").tobytes()
    return np.frombuffer(data.hex().encode(), np.uint8).reshape(-1, 16 * len(words))


def text_column(rows: np.ndarray) -> pa.Array:
    """Return the rows of a matrix of ASCII as Arrow strings."""
    count, width = rows.shape
    offsets = np.arange(count + 1, dtype=np.int32) * width
    return pa.StringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(rows.tobytes()))


def uuids(numbers: np.ndarray) -> pa.Array:
    """Return each number's UUID as text. They sort as `scramble(numbers)` does."""
    high = scramble(numbers)
    rows = np.full((len(numbers), UUID_BYTES), ord("-"), np.uint8)
    rows[:, _DIGIT_PLACES] = hex_digits(high, scramble(high))
    return text_column(rows)


def messages_of(keys: Any) -> np.ndarray:
    """Return the float64 message that has each key."""
    return scramble(np.asarray(keys)) / 2.0**64


@dataclass(frozen=True)
class Workload:
    """`count` messages for random ids, four to an id on average, and for one hot id."""

    ids: str  # "int64" or "text"
    count: int

    @property
    def id_count(self) -> int:
        return self.count // 4

    @property
    def hot(self) -> int:
        """The hot id's number."""
        return self.id_count // 2

    def column(self, numbers: Any) -> pa.Array:
        """Return the ids that have these numbers."""
        if self.ids == "text":
            return uuids(np.asarray(numbers))
        return pa.array(numbers, pa.int64())

    def batches(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the id numbers and the keys of each batch."""
        random = np.random.default_rng(0)
        size = self.count // BATCHES
        for first in range(0, self.count, size):
            keys = np.arange(first, first + size)
            numbers = random.integers(0, self.id_count, size)
            numbers[keys % _HOT_EVERY == 0] = self.hot
            yield numbers, keys

    def sample(self, count: int, seed: int) -> np.ndarray:
        """Return the numbers of up to `count` different ids, none of them the hot one."""
        numbers = np.random.default_rng(seed).choice(self.id_count, min(count, self.id_count), replace=False)
        return numbers[numbers != self.hot]

    def keys_by_number(self, wanted: np.ndarray) -> dict[int, list[int]]:
        """Return the keys that a fill gives to each of the wanted ids, ascending."""
        found: dict[int, list[int]] = {number: [] for number in wanted.tolist()}
        for numbers, keys in self.batches():
            chosen = np.isin(numbers, wanted, kind="table")
            for number, key in zip(numbers[chosen].tolist(), keys[chosen].tolist(), strict=True):
                found[number].append(key)
        return found

    def keys_in_order(self) -> np.ndarray:
        """Return all the keys of a fill, in order of id and then of key."""
        numbers = np.concatenate([numbers for numbers, _ in self.batches()])
        if self.ids == "text":
            numbers = scramble(numbers)
        return np.argsort(numbers, kind="stable")
