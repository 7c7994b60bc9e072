"""The state that all calls in a process share, and why each piece has to be shared.

Everything else belongs to a call's execution context. Beyond this, a process keeps only compiled code,
which never changes, and the fact that RocksDB has started its threads.
"""

from __future__ import annotations

import os
import weakref
from typing import Any

from kvgraph.storage.pool import BufferPool

#: Graphs and results outlive the calls that made them, and must give way to whichever call is running.
BUFFER_POOL = BufferPool()
#: The open backends, by class and folder. The limit on descriptors is the process's, so spills share them.
SITES: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()
#: LMDB forbids a process to open a folder twice, so a durable store's writer and readers share one opening.
LMDB_ENVIRONMENTS: dict[tuple[int, int, int], Any] = {}

# A forked child must not write to its parent's backends.
os.register_at_fork(after_in_child=SITES.clear)
