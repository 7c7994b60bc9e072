"""What any use of LMDB needs: its errors as OSError, and guards where damage would end the process."""

from __future__ import annotations

import ctypes
import errno
import mmap
import os
import struct
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import lmdb
import numpy as np
from lmdb.verify import VerifyError, verify

from kvgraph.errors import CorruptionError
from kvgraph.options import KIB, MIB
from kvgraph.storage.process import LMDB_ENVIRONMENTS

_MAX_RESIDENT = 32 * MIB
FAULT_SIZE = 64 * KIB  # touching one page of the map makes about this much of it resident
#: In a meta page of LMDB 0.9: the main tree's depth and root page, and the transaction's number.
_META = struct.Struct("=94xH32xQ8xQ")
#: In any other page: its flags, and where its table of nodes ends.
_PAGE = struct.Struct("=10xHH2x")
_BRANCH = 1
#: Before a key: its value's size and flags. After it, for a long value: the first of that value's own pages.
_NODE, _LONG = struct.Struct("=IH2x"), 1
_KNOWN_PAGES = lmdb.version() < (0, 10)


@contextmanager
def os_errors() -> Iterator[None]:
    """Raise LMDB's errors as OSError."""
    try:
        yield
    except (lmdb.Error, VerifyError) as error:
        # LMDB reports a write that stopped part of the way as an input/output error.
        if isinstance(error, lmdb.DiskError) or os.strerror(errno.EIO) in str(error):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error
        raise OSError(f"LMDB failed: {error}") from error


class Environment:
    """One folder's environment. LMDB allows a process only one, so its writer and readers share it."""

    _opening = threading.RLock()  # the collector may close a dropped store while another opens

    def __init__(self, directory: Path) -> None:
        self.file, disk = directory / "data.mdb", os.statvfs(directory)
        writable = os.access(directory, os.W_OK)
        # The map takes only addresses, so it is as large as the disk, and never has to move under a reader.
        size = min(max(disk.f_blocks * disk.f_frsize, 1 << 30), 1 << 43)
        self.env = lmdb.open(
            str(directory), size, readonly=not writable, lock=writable, max_readers=1024, mode=0o666
        )
        self._probe = open(self.file, "rb", 0)  # noqa: SIM115 - open until close()
        self.descriptor = self._probe.fileno()
        self._size = self._touched = self.users = 0
        self._page_size, self._released_at = self.env.stat()["psize"], _mapped_bytes()
        self._map = _mapping(self.file)

    @classmethod
    def of(cls, directory: Path) -> Environment:
        status = directory.stat()
        with cls._opening:
            key = os.getpid(), status.st_dev, status.st_ino
            shared = LMDB_ENVIRONMENTS[key] = LMDB_ENVIRONMENTS.get(key) or cls(directory)
            shared.users += 1
            return shared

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
        """Prepare to read so many bytes. Pages of the map count as resident until they are released."""
        if self._probe.seek(0, os.SEEK_END) < self._size:
            raise CorruptionError(f"{self.file} has been cut short")
        self._touched += size + FAULT_SIZE
        if self._touched > _MAX_RESIDENT // 4:
            self._touched, self._released_at = 0, min(self._released_at, mapped := _mapped_bytes())
            if mapped - self._released_at > _MAX_RESIDENT:
                ctypes.CDLL(None).madvise(*map(ctypes.c_size_t, self._map), mmap.MADV_DONTNEED)
                self._released_at = _mapped_bytes()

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
                self.env.close()
                self._probe.close()


def _mapped_bytes() -> int:
    """Return how much of the process's resident memory is pages of files."""
    return int(Path("/proc/self/statm").read_bytes().split()[2]) * mmap.PAGESIZE


def _mapping(file: Path) -> tuple[int, int]:
    """Return the address and the length at which this process has a file mapped."""
    name = os.fsencode(file.resolve()).replace(b"\n", b"\\012")
    for line in Path("/proc/self/maps").read_bytes().split(b"\n"):
        if line.endswith(b" " + name):
            start, stop = (int(end, 16) for end in line.split()[0].split(b"-"))
            return start, stop - start
    return 0, 0
