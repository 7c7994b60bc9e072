"""Ids in the form in which they are sorted: integers or text, behind one interface."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import ARROW_MEMORY, is_text, ragged_to_text, text_to_ragged, to_numpy
from kvgraph.arrays.items import Column, ItemType
from kvgraph.arrays.ragged import Ragged
from kvgraph.arrays.sorting import stable_order
from kvgraph.compiler.kernels import kernel
from kvgraph.graph.build.dictionary import (
    INTEGER,
    TEXT,
    as_integers,
    as_text,
    common_dtype,
)

PAIR = ItemType(np.dtype((np.int64, (2,))))
_SIGN = np.int64(-(1 << 63))


class Keys:
    """Ids in a form that sorts: int64 (a uint64 with its top bit flipped) or UTF-8 bytes."""

    def __init__(self, id_types: set[Any]) -> None:
        self.dtype = common_dtype(id_types)
        self.kind, self.tagged_kind = (INTEGER, PAIR) if self.dtype else (TEXT, TEXT)
        if self.dtype is None:
            texts = {kind for kind in id_types if isinstance(kind, pa.DataType) and is_text(kind)}
            self.id_type = texts.pop() if len(texts) == 1 else pa.large_string()
        else:
            self.id_type = ItemType(
                self.dtype if self.dtype == np.uint64 else np.result_type(*(id_types or ["int64"]))
            )

    def of(self, ids: Column, dtype: np.dtype[Any] | None) -> Column:
        """The keys of a chunk's ids."""
        if dtype is None:
            return ids
        if self.dtype is None:
            return text_to_ragged(as_text(ids.view(dtype)))
        keys = as_integers(ids.view(dtype), self.dtype)
        return keys ^ _SIGN if self.dtype == np.uint64 else keys

    def ids(self, keys: Column) -> Any:
        """Return the ids of some keys, in the type that they came in."""
        if self.dtype is None:
            return ragged_to_text(keys.copy()).cast(self.id_type, memory_pool=ARROW_MEMORY)
        return (keys ^ _SIGN if self.dtype == np.uint64 else keys).astype(self.id_type.dtype)

    def sorted(self, keys: Column) -> tuple[Column, np.ndarray]:
        """The keys in order, and where each came from."""
        if self.dtype:
            order = stable_order(keys)
        else:
            import pyarrow.compute as pc

            order = to_numpy(pc.array_sort_indices(ragged_to_text(keys), memory_pool=ARROW_MEMORY)).view(
                np.int64
            )
        return keys[order], order

    def firsts(self, keys: Column) -> np.ndarray:
        """Which of some sorted keys differ from the one before."""
        if self.dtype:
            return np.concatenate([[True], keys[1:] != keys[:-1]])
        import pyarrow.compute as pc

        text = ragged_to_text(keys)
        return np.concatenate([[True], to_numpy(pc.not_equal(text[1:], text[:-1], memory_pool=ARROW_MEMORY))])

    def buckets(self, keys: Column, splitters: Column) -> np.ndarray:
        """How many splitters are at or below each key."""
        found = np.empty(len(keys), np.int32)
        if self.dtype:
            _search_integers(keys, splitters, found)
        else:
            _search_text(keys.offsets, keys.data, splitters.offsets, splitters.data, found)
        return found

    def tagged(self, keys: Column, tags: np.ndarray) -> Column:
        """Messages of `tagged_kind`: each key, followed by an int64."""
        if self.dtype:
            return np.stack([keys, tags], axis=1)
        return keys.followed_by(Ragged(np.arange(len(tags) + 1) * 8, tags.view(np.uint8)))

    def untagged(self, messages: Column) -> tuple[Column, np.ndarray]:
        if self.dtype:
            return messages[:, 0].copy(), messages[:, 1].copy()
        keys, tags = messages.without_last(8)
        return keys, tags.data.view(np.int64)


@kernel
def _search_integers(keys: np.ndarray, splitters: np.ndarray, found: np.ndarray) -> None:
    for position in range(len(keys)):
        low, left = 0, len(splitters) + 1
        while left > 1:
            low += (left >> 1) * (splitters[np.uint64(low + (left >> 1) - 1)] <= keys[position])
            left -= left >> 1
        found[position] = low


@kernel
def _search_text(
    offsets: np.ndarray, text: np.ndarray, ends: np.ndarray, splitters: np.ndarray, found: np.ndarray
) -> None:
    for position in range(len(found)):
        low, high = 0, len(ends) - 1
        while low < high:
            middle = (low + high) >> 1
            ours, theirs = offsets[position], ends[middle]
            while (
                ours < offsets[position + 1] and theirs < ends[middle + 1] and text[ours] == splitters[theirs]
            ):
                ours, theirs = ours + 1, theirs + 1
            if theirs == ends[middle + 1] or (
                ours < offsets[position + 1] and splitters[theirs] < text[ours]
            ):
                low = middle + 1
            else:
                high = middle
        found[position] = low
