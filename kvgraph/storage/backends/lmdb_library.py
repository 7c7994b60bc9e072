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
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

import lmdb
from lmdb.verify import VerifyError, verify

from kvgraph.errors import CorruptionError
from kvgraph.options import KIB
from kvgraph.storage.atomic import error_number
from kvgraph.storage.backends.lmdb_opening import LastingLocks, beside_inherited, open_environment
from kvgraph.storage.process import LMDB_ENVIRONMENTS

FAULT_SIZE = 64 * KIB  # touching one page of the map makes about this much of it resident
#: In a meta page of LMDB 0.9: the main tree's depth and root page, and the transaction's number.
_META = struct.Struct("=94xH32xQ8xQ")
#: In any other page: its flags, and where its table of nodes ends.
_PAGE = struct.Struct("=10xHH2x")
_BRANCH = 1
#: Where the size of a key's value lies, in 4-byte words from the key.
_VALUE_SIZE = -2
_KNOWN_PAGES = lmdb.version() < (0, 10)
#: Writes a buffer's address and length through two pointers. It is part of Python's stable ABI.
_locate = ctypes.pythonapi["PyObject_AsReadBuffer"]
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
        raise os_error(error, file) from error


def os_error(error: Exception, file: Path | int) -> OSError:
    """Return the OSError for one of LMDB's errors about a data file."""
    if type(error) in _CAUSES:
        return OSError(*_CAUSES[type(error)])
    if "already open in this process" in str(error):
        cause = "this process has it open through lmdb.open. Close that environment first"
        return OSError(errno.EBUSY, cause)
    number = error_number(str(error))
    if number == errno.EIO:  # how LMDB reports a write that stopped part of the way
        number = errno.EFBIG if _is_at_size_limit(file) else errno.ENOSPC
    if number:
        return OSError(number, os.strerror(number))
    return OSError(f"LMDB failed: {error}")


def _is_at_size_limit(file: Path | int) -> bool:
    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    return limit != resource.RLIM_INFINITY and os.path.exists(file) and os.stat(file).st_size >= limit


class Environment:
    """One folder's environment. LMDB allows a process only one, so its writer and readers share it."""

    _opening = threading.RLock()  # the collector may close a dropped store while another opens

    def __init__(self, directory: Path) -> None:
        self.file = directory / "data.mdb"
        with ExitStack() as undo:
            self.env = undo.enter_context(open_environment(directory))
            #: None if the process may not write in the folder. The writer then cannot see its readers.
            self.locks = LastingLocks(self.env, directory) if self.env.flags()["lock"] else None
            if self.locks:
                undo.callback(self.locks.release)
            self._probe = open(self.file, "rb", 0)  # noqa: SIM115 - open until close()
            undo.pop_all()
        self.descriptor = self._probe.fileno()
        self.users = 0
        self.page_size: int = self.env.stat()["psize"]
        #: The file's length when it was last checked. LMDB never shortens it.
        self.size = 0
        #: The transaction for which it was checked.
        self._checked = -1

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

    def check_length(self, transaction: int) -> None:
        """Raise if the file lacks pages of a transaction. Reading past its end would be a SIGBUS."""
        if transaction == self._checked:
            return
        needed = self._needed_size()
        length = self._length()
        if length < needed:  # a sound file may lack its last free pages, until the writer pads it
            faults = verify(str(self.file))
            length = self._length()
            if faults and length < needed:
                raise CorruptionError(f"{self.file} is cut short")
        self.size = max(self.size, length)
        self._checked = transaction

    def check_not_cut(self) -> None:
        """Raise if the file has become shorter while it was open."""
        if self.size > os.lseek(self.descriptor, 0, os.SEEK_END):
            raise CorruptionError(f"{self.file} has been cut short")

    def pad(self) -> None:
        """Give the file the free pages at its end that LMDB did not write, so that it does not look cut."""
        needed = self._needed_size()
        if self.size < needed and self._length() < needed:
            with suppress(OSError):
                os.truncate(self.file, needed)

    def _needed_size(self) -> int:
        return int(self.env.info()["last_pgno"] + 1) * self.page_size

    def _length(self) -> int:
        return os.lseek(self.descriptor, 0, os.SEEK_END)

    def check_branches(self, transaction: int) -> None:
        """LMDB aborts at a branch page with fewer than two keys. There is one such page for about 30 MB."""
        size, file = self.page_size, self.descriptor
        metas = [_META.unpack(os.pread(file, _META.size, page * size)) for page in (0, 1)]
        for depth, root, _ in (meta for meta in metas if meta[2] == transaction and _KNOWN_PAGES):
            pending = [(root, depth)] if depth > 1 else []
            while pending:
                number, depth = pending.pop()
                page = os.pread(file, size, min(number * size, self.size)).ljust(size)
                flags, end = _PAGE.unpack_from(page)
                if flags & 0xF != _BRANCH or not _PAGE.size + 4 <= end <= size:
                    raise CorruptionError(f"page {number} of {self.file} is damaged")
                nodes = memoryview(page)[_PAGE.size : end & -2].cast("H") if depth > 2 else ()
                pending += [
                    (int.from_bytes(page[node : node + 6], sys.byteorder), depth - 1) for node in nodes
                ]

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


class SizeGuard:
    """Checks the size of a cursor's value before the value is read. It serves one thread at a time.

    LMDB checks that a short value ends within its page, and that a long one starts within the file. It
    trusts a long one's size, and py-lmdb touches all of a value before it tells the size. Past the end of
    the file that is a SIGBUS. So the size is read here, from the node around the key.
    """

    def __init__(self, shared: Environment) -> None:
        self._shared = shared
        self._within_a_page = shared.page_size - _PAGE.size
        #: Points at the last key that was checked.
        self._words = ctypes.POINTER(ctypes.c_uint32)()
        self._key = ctypes.py_object()
        self._arguments = self._key, ctypes.byref(self._words), ctypes.byref(ctypes.c_ssize_t())

    def check(self, key: memoryview) -> None:
        """Raise if the value of a key in the map would end outside the file."""
        self._key.value = key
        _locate(*self._arguments)
        if self._words[_VALUE_SIZE] > self._within_a_page:
            self._check_long(len(key))

    def _check_long(self, key_size: int) -> None:
        """A long value has pages of its own, and the number of the first follows the key."""
        address = ctypes.addressof(self._words.contents)
        page = ctypes.c_uint64.from_address(address + key_size).value if _KNOWN_PAGES else 0
        if page * self._shared.page_size + _PAGE.size + self._words[_VALUE_SIZE] > self._shared.size:
            raise CorruptionError(f"{self._shared.file} is damaged: a value ends outside the file")


os.register_at_fork(after_in_child=Environment.after_fork)
