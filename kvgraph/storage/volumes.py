"""Open backends, and which spills have to share one.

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

from kvgraph.errors import KvgraphError
from kvgraph.options import MIB
from kvgraph.storage.atomic import storage_error
from kvgraph.storage.backend import Backend
from kvgraph.storage.process import SITES
from kvgraph.storage.scratch import CHOOSE_ANOTHER, Scratch, default_parent, prepare

#: How many volumes a site opens before spills have to share.
_FEW = 16
#: The bytes that a spill must have written to get the first volume beyond those.
_LARGE = 16 * MIB


class Volume:
    """An open backend, with a private folder if it needs one. Both last until it is closed or collected."""

    def __init__(self, site: Site) -> None:
        #: Numbers for the partitions of the spills that share it.
        self.numbers = itertools.count()
        #: Partitions of spills that are gone. Finalisers only queue them, since they can run under any lock.
        self.dead: deque[int] = deque()
        self.site = site
        self.folder = site.parent
        with ExitStack() as undo:
            token = object()
            site.open.add(token)
            undo.callback(site.open.discard, token)
            try:
                self.backend = self._open_backend(undo)
            except KvgraphError:
                raise
            except OSError as error:
                raise storage_error(error, site.parent, CHOOSE_ANOTHER) from error
            undo.callback(self.backend.close)
            self.close = weakref.finalize(self, undo.pop_all().close)

    def _open_backend(self, undo: ExitStack) -> Backend:
        """Return a new backend. If a folder is made for it, `undo` will remove that."""
        kind = self.site.kind
        if kind.on_disk and kind.needs_folder:
            scratch = Scratch(self.site.parent)
            undo.callback(scratch.close)
            self.folder = scratch.path
        elif kind.on_disk:
            prepare(self.site.parent)
        return kind(self.folder)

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
        self.kind = kind
        self.parent = parent
        #: A token for each open volume.
        self.open: set[object] = set()
        self._shared: weakref.ref[Volume] | None = None
        self._lock = threading.Lock()

    @classmethod
    def of(cls, kind: type[Backend], scratch: Path | None) -> Site:
        """Return the site for the options `store` and `scratch`."""
        parent = scratch or (default_parent() if kind.on_disk else Path("the scratch folder"))
        return SITES.setdefault((kind, parent), cls(kind, parent))

    def has_room_for(self, size: int) -> bool:
        """Return whether a spill that has written `size` bytes may open a volume of its own."""
        if len(self.open) < _FEW or not self.kind.on_disk:
            return True
        doublings = max(len(self.open) - _FEW, 0)  # another thread may have closed one
        return size >= _LARGE << doublings

    def shared(self) -> Volume:
        """Return the volume for all other spills. It lasts while any of them refers to it."""
        with self._lock:
            volume = self._shared() if self._shared else None
            if volume is None:
                volume = Volume(self)
                self._shared = weakref.ref(volume)
            return volume

    def stop_sharing(self, volume: Volume) -> None:
        """Give a volume to no further spill. After one failed write, a backend may refuse all others."""
        with self._lock:
            if self._shared and self._shared() is volume:
                self._shared = None
