"""Hands freed memory back to the system before it adds up.

glibc keeps a heap for each thread, and what is freed in one is not reused by another. Blocks made by
one thread and replaced by another's could so take the budget several times over.
"""

from __future__ import annotations

import sys
from time import monotonic

from kvgraph.machine import resident_bytes, trim_heap
from kvgraph.options import MIB

#: Seconds between two looks at the resident size.
_INTERVAL = 0.01
#: How far the process may grow past the pool's limit before pages are released. The promise is 300 MiB.
_ALLOWANCE = 220 * MIB
#: How much the process has to grow after one release before the next is worth its time.
_GROWTH = 24 * MIB


def release() -> None:
    """Return every free page now, also from Arrow's own allocator, which not all its calls let us avoid."""
    # PyArrow may not have been imported, or another thread may be half way through importing it.
    arrow_pool = getattr(sys.modules.get("pyarrow"), "default_memory_pool", None)
    if arrow_pool:
        arrow_pool().release_unused()
    trim_heap()


class Heap:
    """Releases free pages when the process nears its limit. Below that, reusing them is faster."""

    def __init__(self) -> None:
        self._looked_at = 0.0
        #: The smallest resident size since the last release.
        self._lowest = 0

    def tidy(self, limit: int) -> None:
        """Release free pages if the process has grown too far past `limit`, the size of the pool."""
        if monotonic() - self._looked_at <= _INTERVAL:
            return
        self._looked_at = monotonic()
        resident = resident_bytes()
        self._lowest = min(self._lowest, resident)
        if resident > limit + _ALLOWANCE and resident > self._lowest + _GROWTH:
            release()
            self._lowest = resident_bytes()
