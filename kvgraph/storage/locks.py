"""Tells files that are in use from those that a killed process left.

A file lock ends with its process, so one that can be taken marks a leftover. But a network file system
may have no locks, or locks that other hosts do not see. So each file also carries its owner's mark, and
nothing is taken for a leftover unless this host can tell that the owner is dead.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from kvgraph import machine

#: The hex digits in each field of a mark.
_DIGITS = 6


class _Mark(NamedTuple):
    """Who owns a file. The text of a mark is these fields, one after another."""

    host: str
    #: The running kernel. A container has a host name of its own, but shares this.
    boot: str
    pid: str
    #: When the process started, since ids are used again.
    started: str

    @classmethod
    def of(cls, pid: int) -> _Mark:
        """Return the mark of a process on this host."""
        return cls(
            host=_digest(os.fsencode(socket.gethostname())),
            boot=_digest(machine.boot_id()),
            pid=f"{pid:0{_DIGITS}x}",
            started=_digest(machine.start_time(pid)),
        )

    @classmethod
    def parse(cls, text: str) -> _Mark:
        """Return the mark with which a text begins. The fields that a cut text lacks are empty."""
        starts = range(0, 4 * _DIGITS, _DIGITS)
        return cls(*(text[start : start + _DIGITS] for start in starts))

    def is_running(self) -> bool:
        """Return whether the marked process can be seen from this one, alive."""
        try:
            pid = int(self.pid, 16)
        except ValueError:
            return False
        if pid < 0 or not machine.start_time(pid):
            return False
        now = _Mark.of(pid)
        return self.boot == now.boot and self.started == now.started


def owner_mark() -> str:
    """Return hex digits that stand for this host, its running kernel, and this process."""
    return "".join(_Mark.of(os.getpid()))


def lock(file: BinaryIO) -> bool:
    """Lock a file until it is closed, and return whether its file system has locks.

    Raises BlockingIOError if another holds the lock. On NFS the file must be open for writing.
    """
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError:  # file systems differ in how they say that they have none
        return False
    return True


def is_abandoned(file: BinaryIO, mark: str) -> bool:
    """Return whether the process with this mark, which locked the file, is known to be dead."""
    owner = _Mark.parse(mark)
    ours = _Mark.of(os.getpid())
    same_host = owner.host == ours.host
    same_kernel = bool(machine.boot_id()) and owner.boot == ours.boot
    if not (same_host or same_kernel) or owner.is_running():
        return False
    try:
        if lock(file):
            return True
    except BlockingIOError:
        return False
    # The file system has no locks. Not finding the owner proves it dead only if it would have been in sight.
    can_see_processes = bool(machine.start_time(os.getpid()))
    return same_host and can_see_processes


@contextmanager
def lock_file(path: Path) -> Iterator[None]:
    """Hold a lock file, and then remove it. Raises BlockingIOError if a live process is known to hold it."""
    while True:
        with open(path, "a+b", buffering=0) as file:
            lock(file)
            if not _is_at(file, path):  # its last holder has removed it meanwhile
                continue
            inode = f" {os.fstat(file.fileno()).st_ino}"  # so that a copy of the file holds nothing
            mark = os.pread(file.fileno(), 64, 0).decode(errors="replace")
            if mark.endswith(inode) and _Mark.parse(mark).is_running():
                raise BlockingIOError(f"{path} is held")
            try:
                file.truncate(0)
                file.write((owner_mark() + inode).encode())
                yield
            finally:
                if _is_at(file, path):  # or its folder was removed, and the name may be another's by now
                    path.unlink(missing_ok=True)
            return


def _is_at(file: BinaryIO, path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    return False


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_DIGITS]
