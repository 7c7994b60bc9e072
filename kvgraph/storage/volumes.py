"""Open backends with their scratch folders, and which spills have to share one.

A backend keeps descriptors open, and a process may hold thousands of results that have spilled. But a
backend gives its disk space back only when it closes, so sharing one keeps dead space for longer. Of the
spills with one backend class and folder, the first few therefore get a volume each. Later ones share a
volume until they grow large, and what counts as large doubles with each further volume, so there are
never many.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from collections import deque
from contextlib import ExitStack
from pathlib import Path

from kvgraph.options import MIB
from kvgraph.storage.backend import Backend
from kvgraph.storage.process import SITES
from kvgraph.storage.scratch import Scratch, default_parent

_FEW = 16
_LARGE = 16 * MIB


class Volume:
    """A backend in a new scratch folder. Both last until it is closed or collected."""

    def __init__(self, site: Site) -> None:
        #: Numbers for the partitions of the spills that share it.
        self.numbers = itertools.count()
        #: Partitions of spills that are gone. Finalisers only queue them, since they can run under any lock.
        self.dead: deque[int] = deque()
        self.site, self.folder = site, site.parent
        with ExitStack() as undo:
            site.open.add(token := object())
            undo.callback(site.open.discard, token)
            if site.kind.on_disk:
                scratch = Scratch(site.parent)
                undo.callback(scratch.close)
                self.folder = scratch.path
            self.backend = site.kind(self.folder)
            undo.callback(self.backend.close)
            self.close = weakref.finalize(self, undo.pop_all().close)

    def sweep(self) -> None:
        """Drop the dead partitions."""
        while self.dead:
            try:
                partition = self.dead.popleft()
            except IndexError:  # another thread took the last
                return
            self.backend.drop(partition)


class Site:
    """The volumes of one backend class under one folder."""

    def __init__(self, kind: type[Backend], parent: Path) -> None:
        self.kind, self.parent = kind, parent
        #: A token for each open volume.
        self.open: set[object] = set()
        self._shared: weakref.ref[Volume] | None = None
        self._lock = threading.Lock()

    @classmethod
    def of(cls, kind: type[Backend], scratch: Path | None) -> Site:
        """The site for the options `store` and `scratch`."""
        parent = scratch or (default_parent() if kind.on_disk else Path("the scratch folder"))
        return SITES.setdefault((kind, parent), cls(kind, parent))

    def has_room_for(self, size: int) -> bool:
        """Whether a spill that has written so many bytes may open a volume of its own."""
        beyond = len(self.open) - _FEW
        return beyond < 0 or size >= _LARGE << beyond or not self.kind.on_disk

    def shared(self) -> Volume:
        """The volume for all other spills. It lasts while any of them refers to it."""
        with self._lock:
            volume = (self._shared and self._shared()) or Volume(self)
            self._shared = weakref.ref(volume)
            return volume

    def stop_sharing(self, volume: Volume) -> None:
        """Give a volume to no further spill. After one failed write, a backend may refuse all others."""
        with self._lock:
            if self._shared and self._shared() is volume:
                self._shared = None
