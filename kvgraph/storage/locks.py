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
from typing import BinaryIO

_FIELD = 6  # hex digits for each of a mark's fields: host, boot and process


def owner_mark() -> str:
    """Hex digits that stand for this host, its running kernel, and this process."""
    return _host() + _boot() + _process(os.getpid())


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
    """Whether the process with this mark, which locked the file, is known to be dead."""
    same_host = mark[:_FIELD] == _host()
    same_kernel = _boot_id() and mark[_FIELD : 2 * _FIELD] == _boot()  # a container has its own host name
    if not (same_host or same_kernel) or _is_running(mark):
        return False
    try:
        # Without locks, only /proc can have shown that it is gone.
        return lock(file) or (same_host and bool(_start_time(os.getpid())))
    except BlockingIOError:
        return False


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
            if mark.endswith(inode) and _is_running(mark):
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


def _is_running(mark: str) -> bool:
    """Whether the marked process can be seen from this one, alive."""
    with suppress(ValueError):
        pid = int(mark[2 * _FIELD : 3 * _FIELD], 16)
        return bool(_start_time(pid)) and mark[_FIELD : 4 * _FIELD] == _boot() + _process(pid)
    return False


def _process(pid: int) -> str:
    """A process's id, and a digest of its starting time, since ids are used again."""
    return f"{pid:0{_FIELD}x}{_digest(_start_time(pid))}"


def _start_time(pid: int) -> bytes:
    """Empty for a process that is dead, a zombie, or out of sight."""
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    return fields[19] if fields and fields[0] != b"Z" else b""


def _host() -> str:
    return _digest(os.fsencode(socket.gethostname()))


def _boot() -> str:
    return _digest(_boot_id())


def _boot_id() -> bytes:
    return _read("/proc/sys/kernel/random/boot_id")


def _read(path: str) -> bytes:
    with suppress(OSError):
        return Path(path).read_bytes()
    return b""


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_FIELD]
