"""What any use of LMDB needs: its errors as OSError, and guards where damage would end the process."""

from __future__ import annotations

import ctypes
import errno
import os
import resource
import struct
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

import lmdb
import numpy as np
from lmdb.verify import VerifyError, verify

from kvgraph import machine
from kvgraph.errors import CorruptionError
from kvgraph.options import KIB, MIB
from kvgraph.storage.atomic import error_number
from kvgraph.storage.backends.lmdb_opening import LastingLocks, beside_inherited, open_environment
from kvgraph.storage.process import LMDB_ENVIRONMENTS

_MAX_RESIDENT = 32 * MIB
FAULT_SIZE = 64 * KIB  # touching one page of the map makes about this much of it resident
#: In a meta page of LMDB 0.9: the main tree's depth and root page, and the transaction's number.
_META = struct.Struct("=94xH32xQ8xQ")
#: In any other page: its flags, and where its table of nodes ends.
_PAGE = struct.Struct("=10xHH2x")
_BRANCH = 1
#: Before a key: its value's size and flags.
_NODE = struct.Struct("=IH2x")
#: The flag of a value that has pages of its own. The number of the first follows the key.
_LONG = 1
_KNOWN_PAGES = lmdb.version() < (0, 10)
_MAP_TOO_SMALL = (
    "the store has outgrown LMDB's map, which a limit on addresses (ulimit -v) keeps small. "
    "Open the store again, or raise the limit"
)
#: LMDB's errors that are no sign of damage, each with an error number and its cause.
_CAUSES: dict[type, tuple[int, str]] = {
    lmdb.MapFullError: (errno.ENOMEM, _MAP_TOO_SMALL),
    lmdb.MapResizedError: (errno.ENOMEM, _MAP_TOO_SMALL),
    lmdb.ReadersFullError: (errno.EUSERS, "it has too many readers. Close some of them"),
}


@contextmanager
def os_errors(file: Path | int) -> Iterator[None]:
    """Raise LMDB's errors about a data file, given by path or descriptor, as OSError with the cause."""
    try:
        yield
    except (lmdb.Error, VerifyError) as error:
        if type(error) in _CAUSES:
            raise OSError(*_CAUSES[type(error)]) from error
        if "already open in this process" in str(error):
            cause = "this process has it open through lmdb.open. Close that environment first"
            raise OSError(errno.EBUSY, cause) from error
        number = error_number(str(error))
        if number == errno.EIO:  # how LMDB reports a write that stopped part of the way
            number = errno.EFBIG if _is_at_size_limit(file) else errno.ENOSPC
        if number:
            raise OSError(number, os.strerror(number)) from error
        raise OSError(f"LMDB failed: {error}") from error


def _is_at_size_limit(file: Path | int) -> bool:
    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    return limit != resource.RLIM_INFINITY and os.path.exists(file) and os.stat(file).st_size >= limit


class Environment:
    """One folder's environment. LMDB allows a process only one, so its writer and readers share it."""

    _opening = threading.RLock()  # the collector may close a dropped store while another opens

    def __init__(self, directory: Path) -> None:
        self.file = directory / "data.mdb"
        older_maps = machine.maps_of(self.file)
        with ExitStack() as undo:
            self.env = undo.enter_context(open_environment(directory))
            #: None if the process may not write in the folder. The writer then cannot see its readers.
            self.locks = LastingLocks(self.env, directory) if self.env.flags()["lock"] else None
            if self.locks:
                undo.callback(self.locks.release)
            self._probe = open(self.file, "rb", 0)  # noqa: SIM115 - open until close()
            undo.pop_all()
        self.descriptor = self._probe.fileno()
        self._size = self._touched = self.users = 0
        self._page_size = self.env.stat()["psize"]
        self._released_at = machine.mapped_bytes()
        self._map = min(machine.maps_of(self.file) - older_maps, default=None)

    @classmethod
    def of(cls, directory: Path) -> Environment:
        status = directory.stat()
        folder = status.st_dev, status.st_ino
        key = os.getpid(), *folder
        with cls._opening:
            if not (shared := LMDB_ENVIRONMENTS.get(key)):
                inherited = any(other[1:] == folder for other in LMDB_ENVIRONMENTS.copy())
                with beside_inherited() if inherited else nullcontext():
                    shared = LMDB_ENVIRONMENTS[key] = cls(directory)
            shared.users += 1
            return shared

    @classmethod
    def after_fork(cls) -> None:
        """In a child, let go of what the parent holds."""
        cls._opening = threading.RLock()
        for inherited in LMDB_ENVIRONMENTS.values():
            if inherited.locks:
                inherited.locks.disown()

    def admit_reader(self) -> None:
        """Free the slots of dead readers, and raise unless two slots are free.

        Opening an environment takes a slot for a moment, and only then can dead readers be cleared. So
        one slot always stays free.
        """
        self.env.reader_check()
        with self.env.begin(), self.env.begin():
            pass

    def check_length(self) -> None:
        """Reading past the end of a cut file would be a SIGBUS. A sound one may lack its last free pages."""
        needed = (self.env.info()["last_pgno"] + 1) * self._page_size
        self._size = self._probe.seek(0, os.SEEK_END)
        if self._size < needed and verify(str(self.file)):
            raise CorruptionError(f"{self.file} is cut short")

    def check_branches(self, transaction: int) -> None:
        """LMDB aborts at a branch page with fewer than two keys. There is one such page for about 30 MB."""
        size, file = self._page_size, self.descriptor
        metas = [_META.unpack(os.pread(file, _META.size, page * size)) for page in (0, 1)]
        for depth, root, _ in (meta for meta in metas if meta[2] == transaction and _KNOWN_PAGES):
            pending = [(root, depth)] if depth > 1 else []
            while pending:
                number, depth = pending.pop()
                page = os.pread(file, size, min(number * size, self._size)).ljust(size)
                flags, end = _PAGE.unpack_from(page)
                if flags & 0xF != _BRANCH or not _PAGE.size + 4 <= end <= size:
                    raise CorruptionError(f"page {number} of {self.file} is damaged")
                nodes = memoryview(page)[_PAGE.size : end & -2].cast("H") if depth > 2 else ()
                pending += [
                    (int.from_bytes(page[node : node + 6], sys.byteorder), depth - 1) for node in nodes
                ]

    def touching(self, size: int) -> None:
        """Prepare to read `size` bytes. Pages of the map count as resident until they are released."""
        if self._probe.seek(0, os.SEEK_END) < self._size:
            raise CorruptionError(f"{self.file} has been cut short")
        self._touched += size + FAULT_SIZE
        if self._map and self._touched > _MAX_RESIDENT // 4:
            self._touched = 0
            mapped = machine.mapped_bytes()
            self._released_at = min(self._released_at, mapped)
            if mapped - self._released_at > _MAX_RESIDENT:
                machine.release_pages(self._map)
                self._released_at = machine.mapped_bytes()

    def place(self, key: memoryview, size: int) -> int | None:
        """Return where the file has a cursor's value: 0 if beside its key, and None if not of that size.

        LMDB checks a damaged page's offsets, but not the size of a long value: it would read past the end
        of the file, which is a SIGBUS. So that size is read here, from the node around the key.
        """
        address = np.frombuffer(key, np.uint8).ctypes.data
        claimed, flags = _NODE.unpack(ctypes.string_at(address - _NODE.size, _NODE.size))
        if claimed != size:
            return None
        if flags != _LONG or not _KNOWN_PAGES:
            return 0
        page = int.from_bytes(ctypes.string_at(address + len(key), 8), sys.byteorder)
        return min(page * self._page_size + _PAGE.size, self._size)

    def release(self) -> None:
        with self._opening:
            self.users -= 1
            if not self.users:
                for key in [key for key, shared in LMDB_ENVIRONMENTS.copy().items() if shared is self]:
                    del LMDB_ENVIRONMENTS[key]
                if self.locks:
                    self.locks.hand_back()
                self.env.close()
                self._probe.close()
                if self.locks:
                    self.locks.release()


os.register_at_fork(after_in_child=Environment.after_fork)
