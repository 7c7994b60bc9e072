"""Prefetching from a kernel."""

from __future__ import annotations

import numpy as np

from kvgraph.compiler.indexing import item_address
from kvgraph.compiler.kernels import inlined, prefetch


def prefetch_item(array: np.ndarray, position: int) -> None:
    """In a kernel, start loading an item of a flat, contiguous array. A position outside it does no harm."""
    prefetch(item_address(array, position))


inlined(prefetch_item)  # not as a decorator, which would hide the signature from editors
