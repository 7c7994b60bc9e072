"""Lets a worker reuse freed memory during a call, as any other process does.

Dask starts workers with MALLOC_TRIM_THRESHOLD_, under which glibc maps every block afresh and unmaps it
when it is freed. The page faults then cost more than moving the block did. `kvgraph.storage.heap` hands
memory back when the budget needs it.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager

from kvgraph.options import KIB, MIB

_mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_GLIBC_MMAP_THRESHOLD = str(128 * KIB)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Raise glibc's thresholds within the block, and then restore those that Dask set."""
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    mmap = os.environ.get("MALLOC_MMAP_THRESHOLD_", _GLIBC_MMAP_THRESHOLD)
    if not (_mallopt and trim.isdigit() and mmap.isdigit()):
        yield
        return
    _mallopt(_M_TRIM_THRESHOLD, 256 * MIB)
    _mallopt(_M_MMAP_THRESHOLD, 32 * MIB)
    try:
        yield
    finally:
        _mallopt(_M_TRIM_THRESHOLD, int(trim))
        _mallopt(_M_MMAP_THRESHOLD, int(mmap))
