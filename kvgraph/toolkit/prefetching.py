"""Prefetching from a kernel."""

from __future__ import annotations

import numpy as np

from kvgraph.compiler.kernels import inlined, prefetch


def prefetch_item(array: np.ndarray, position: int) -> None:
    """In a kernel, start loading an item of a flat, contiguous array. A position outside it does no harm."""
    prefetch(np.int64(array.ctypes.data) + array.itemsize * position)


inlined(prefetch_item)  # not as a decorator, which would hide the signature from editors
