"""Reuses the buffers that messages travel in.

A superstep frees all its messages and then makes as many new ones. The allocator gives that memory back
to the system in between, and faulting it in again costs as much as routing the messages does.
"""

from __future__ import annotations

import math
import weakref
from collections import defaultdict
from typing import Any

import numpy as np

_SMALLEST = 1 << 16  # the allocator reuses smaller buffers by itself


class Recycler:
    """Lends arrays, and takes their memory back when the last view of one is gone. It needs no lock."""

    def __init__(self) -> None:
        #: The buffers that are not in use, by size.
        self._spare: defaultdict[int, list[np.ndarray]] = defaultdict(list)
        #: The bytes of all buffers that it has made since its last reset. No more than that is spare.
        self.made = 0
        #: By the id of a weak reference to each lent array: that reference, and the array's buffer.
        self._lent: dict[int, tuple[weakref.ref[np.ndarray], np.ndarray]] = {}

    @property
    def spare_bytes(self) -> int:
        return sum([size * len(buffers) for size, buffers in list(self._spare.items())])

    def empty(self, count: int, dtype: np.dtype[Any]) -> np.ndarray:
        """Like `np.empty`."""
        size = count * dtype.itemsize
        if size < _SMALLEST:
            return np.empty(count, dtype)
        try:
            memory = self._spare[size].pop()
        except IndexError:
            memory = np.empty(size, np.uint8)
            self.made += size
        # Through a memoryview, so that views of the array refer to it and not to `memory`.
        array = np.frombuffer(memory.data, np.uint8)
        reference = weakref.ref(array, self._take_back)
        self._lent[id(reference)] = reference, memory
        return array.view(dtype.base).reshape(count, *dtype.shape)

    def free(self, size: int) -> None:
        """Let go of at least `size` spare bytes, or of all if there are fewer."""
        for buffer_size, buffers in list(self._spare.items()):
            if size <= 0:
                return
            count = min(math.ceil(size / buffer_size), len(buffers))
            del buffers[:count]
            size -= count * buffer_size

    def reset(self) -> None:
        """Free the spare buffers, and do not take back those that are lent."""
        self._spare.clear()
        self._lent.clear()
        self.made = 0

    def _take_back(self, reference: weakref.ref[np.ndarray]) -> None:
        lent = self._lent.pop(id(reference), None)
        if lent:
            _, memory = lent
            self._spare[len(memory)].append(memory)
