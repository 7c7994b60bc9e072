"""Removes a process's scratch folders however it ends, short of SIGKILL."""

from __future__ import annotations

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kvgraph.storage.sigterm import SigtermGuard


class OwnedFolders:
    """Scratch folders, from just before they are made until they are gone. SIGTERM is handled meanwhile."""

    def __init__(self) -> None:
        self._roots: set[Path] = set()
        self._lock, self._guard = threading.RLock(), SigtermGuard(self._all_released)

    @contextmanager
    def making(self, root: Path) -> Iterator[None]:
        """The context in which to make a folder."""
        self._guard.prepare()
        with self._lock:
            self._roots.add(root)
            self._guard.arm()
            yield

    def release(self, root: Path) -> None:
        """Remove a folder, if it is this process's."""
        if root in self._roots:
            remove_scratch(root)
            with self._lock:
                self._roots.discard(root)
                if not self._roots:
                    self._guard.disarm()

    def release_all(self) -> None:
        for root in list(self._roots):
            self.release(root)

    def disown(self) -> None:
        """Forget all folders, as a forked child must."""
        self._guard.disarm()
        OwnedFolders.__init__(self)

    @contextmanager
    def _all_released(self) -> Iterator[None]:
        with self._lock:  # other threads are still running, and must not make new folders
            self.release_all()
            yield


def remove_scratch(root: Path) -> None:
    """The lock file goes last, so that a removal that is cut short is finished by the next process."""
    with suppress(OSError):
        os.rename(root / "data", root / "dropped")  # a thread that is still writing can add no more files
    shutil.rmtree(root / "dropped", ignore_errors=True)
    shutil.rmtree(root, ignore_errors=True)
