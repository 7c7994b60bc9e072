"""Opening a store's LMDB environment: the size of its map, its locks, and a process that was forked."""

from __future__ import annotations

import errno
import fcntl
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import lmdb
from lmdb.verify import verify

from kvgraph.machine import lock_byte
from kvgraph.options import MIB

#: Slots in the table of readers: 1,024 for readers, one for the writer, and one that stays free.
_READER_SLOTS = 1026
_SMALLEST_MAP = 1 << 30
_LARGEST_MAP = 1 << 43
_NO_ACCESS = 0  # PROT_NONE: such a map takes addresses, and no memory


def open_environment(directory: Path) -> lmdb.Environment:
    """Open a folder's environment. Without permission to write there, it is read-only and takes no locks."""
    writable = all(os.access(path, os.W_OK) for path in (directory, *directory.iterdir()))
    try:
        return lmdb.open(
            str(directory),
            _map_size(directory),
            readonly=not writable,
            lock=writable,
            max_readers=_READER_SLOTS,
            mode=0o666,
        )
    except lmdb.MemoryError:
        # LMDB maps as many pages as the file's header claims, which a damaged header overstates.
        if faults := verify(str(directory / "data.mdb")):
            raise lmdb.CorruptedError(faults[0]) from None
        raise


def _map_size(directory: Path) -> int:
    """Return the size of the map: the file's, plus room to grow.

    A map cannot move under a reader, and takes only addresses, so the room is as large as the disk.
    Under a limit on addresses (`ulimit -v`), it leaves at least half of the free ones to the process.
    """
    file = directory / "data.mdb"
    used = file.stat().st_size if file.exists() else 0
    disk = os.statvfs(directory)
    room = min(max(disk.f_blocks * disk.f_frsize, _SMALLEST_MAP), _LARGEST_MAP)
    while not _can_map(used + 2 * room):
        room //= 2
        if room < MIB:
            raise OSError(errno.ENOMEM, "LMDB's file is too large for the limit on addresses (ulimit -v)")
    return used + room - room % MIB


def _can_map(size: int) -> bool:
    try:
        mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE, prot=_NO_ACCESS).close()
    except OSError:
        return False
    return True


@contextmanager
def beside_inherited() -> Iterator[None]:
    """Let a forked child open an environment that its parent had open.

    LMDB wants a child to open its own, but py-lmdb's list of open files survives the fork and refuses that.
    Closing the inherited one would take it off the list, but would also end the parent's read transactions.
    So the list is not consulted for this one opening.
    """
    from lmdb import _envid

    identify = _envid.env_keys
    _envid.env_keys = lambda path, subdir: ()
    try:
        yield
    finally:
        _envid.env_keys = identify


class LastingLocks:
    """Doubles LMDB's locks on `lock.mdb` with locks that last until `release`.

    LMDB's are POSIX locks, which a process loses when it closes any descriptor of the file, as a copy of the
    folder does. Other processes then take it for dead, and write over the pages that it uses. LMDB locks
    byte 0 to say that the environment is open, and the byte at the process's id to say that its readers live.
    """

    def __init__(self, env: lmdb.Environment, directory: Path) -> None:
        env.begin().abort()  # LMDB locks the process's byte at its first read, and never again
        self._file = open(directory / "lock.mdb", "rb", 0)  # noqa: SIM115 - open until release()
        # LMDB's exclusive lock would keep ours out. A shared one shows just as well that the process lives.
        fcntl.lockf(self._file, fcntl.LOCK_SH, 1, os.getpid())
        self._set(fcntl.F_RDLCK)

    def hand_back(self) -> None:
        """Go back to POSIX locks alone, just before the environment closes.

        On macOS the last process to close an environment removes its semaphores. It knows that it is the
        last by getting an exclusive lock, which ours would keep out.
        """
        for byte in (0, os.getpid()):
            fcntl.lockf(self._file, fcntl.LOCK_SH, 1, byte)
        self._set(fcntl.F_UNLCK)

    def release(self) -> None:
        """Unlock, even if a child that has just been forked still shares the descriptor."""
        self._set(fcntl.F_UNLCK)
        self._file.close()

    def disown(self) -> None:
        """In a forked child, leave the locks to the parent, so that they end when it does."""
        self._file.close()

    def _set(self, kind: int) -> None:
        for byte in (0, os.getpid()):
            lock_byte(self._file.fileno(), kind, byte)
