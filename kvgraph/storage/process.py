"""The state that all calls in a process share, and why each piece has to be shared.

Everything else belongs to a call's execution context. Beyond this, a process keeps only compiled code,
which never changes, and the fact that RocksDB has started its threads.
"""

from __future__ import annotations

import os
import weakref
from typing import Any

from kvgraph.storage.cleanup import OwnedFolders
from kvgraph.storage.pool import BufferPool

#: Graphs and results outlive the calls that made them, and must give way to whichever call is running.
BUFFER_POOL = BufferPool()
#: Signals and the exit come to the process, and to no one call.
SCRATCH_FOLDERS = OwnedFolders()
#: The open backends, by class and folder. The limit on descriptors is the process's, so spills share them.
SITES: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()
#: LMDB forbids a process to open a folder twice, so a durable store's writer and readers share one opening.
LMDB_ENVIRONMENTS: dict[tuple[int, int, int], Any] = {}

# At exit the oldest finaliser runs last, so stores close first. RocksDB waits a second if its folder is gone.
weakref.finalize(SCRATCH_FOLDERS, SCRATCH_FOLDERS.release_all)
# A forked child must neither write to its parent's scratch nor remove it.
os.register_at_fork(after_in_child=SCRATCH_FOLDERS.disown)
os.register_at_fork(after_in_child=SITES.clear)
