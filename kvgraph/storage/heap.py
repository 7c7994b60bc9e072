"""Hands freed memory back to the system before it adds up.

glibc keeps a heap for each thread, and what is freed in one is not reused by another. Blocks made by
one thread and replaced by another's could so take the budget several times over.
"""

from __future__ import annotations

import ctypes
import os
import resource
import sys
from time import monotonic

from kvgraph.options import MIB

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
_INTERVAL = 0.01  # seconds between looks
_SLACK = 24 * MIB


def resident_bytes() -> int:
    """The process's resident size now."""
    with open("/proc/self/statm", "rb", buffering=0) as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def peak_resident_bytes() -> int:
    """The most that the process has had resident."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with open("/proc/self/status") as file:  # getrusage would count the parent's peak before exec
        return next(int(line.split()[1]) * 1024 for line in file if line.startswith("VmHWM"))


def release() -> None:
    """Return every free page now, also from Arrow's own allocator, which not all its calls let us avoid."""
    if pool := getattr(sys.modules.get("pyarrow"), "default_memory_pool", None):
        pool().release_unused()
    if _malloc_trim:
        _malloc_trim(0)


class Heap:
    """Releases free pages when the process nears its limit. Below that, reusing them is faster."""

    def __init__(self) -> None:
        self._looked = 0.0
        self._lowest = 0

    def tidy(self, limit: int) -> None:
        """Look at the resident size, if it is time to, given the pool's limit."""
        if _malloc_trim and monotonic() - self._looked > _INTERVAL:
            self._looked = monotonic()
            resident = resident_bytes()
            self._lowest = min(self._lowest, resident)
            if resident > max(limit + 220 * MIB, self._lowest + _SLACK):
                release()
                self._lowest = resident_bytes()
