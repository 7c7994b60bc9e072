"""The folder of a durable store, and a connection to the backend in it. docs/formats.md has the layout."""

from __future__ import annotations

import ctypes
import errno
import os
import shutil
import struct
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from kvgraph.arrays.objects import decode, encode
from kvgraph.errors import CorruptionError, InputError, KvgraphError, StorageError
from kvgraph.storage.archive import Archive, write_archive
from kvgraph.storage.atomic import DAMAGE_ERRORS, storage_error, sync_folder
from kvgraph.storage.backend import Backend
from kvgraph.storage.blocks import pack, unpack
from kvgraph.storage.locks import lock_file

FORMAT_VERSION = 1
_KIND = "store folder"
#: The file that says what the store is. It has the second name until the store's first commit is made.
_SETTINGS, _UNFINISHED = "kvgraph.store", "kvgraph.store.new"
_DATA, _LOCK, _LATEST = "data", "writer.lock", "latest"
_NUMBER = struct.Struct("<qq")  # a commit's number, and its complement


def is_store(path: Path) -> bool:
    """Whether a folder holds a store, sound or damaged."""
    return (path / _SETTINGS).exists() or all((path / name).exists() for name in (_DATA, _LATEST))


def read_settings(path: Path) -> dict[str, Any] | None:
    """Return what the store in a folder was made with, or None if a store could be made there."""
    if os.path.isdir(path) and not os.access(path, os.X_OK):
        raise StorageError(f"cannot use the store {path}: {os.strerror(errno.EACCES)}")
    if (path / _SETTINGS).exists():
        archive = Archive(path / _SETTINGS, _KIND, FORMAT_VERSION)
        archive.close()
        return archive.directory
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file, and a store is a folder. To read a saved store, use restore().")
    names = {entry.name for entry in path.glob("*")} - {_LOCK, "lost+found"}
    if _UNFINISHED not in names and (
        names := {name for name in names if not name.startswith(f".{_UNFINISHED}")}
    ):
        if is_store(path):
            raise CorruptionError(f"the store {path} has lost its file {_SETTINGS}")
        raise InputError(
            f"{path} is not a store, and holds other files, such as {min(names)!r}. Name an empty folder."
        )
    return None


@contextmanager
def as_writer(path: Path) -> Iterator[None]:
    """Hold a folder, which is made if it is missing, for the one process that may write to it."""
    with ExitStack() as cleanup:
        try:
            path.mkdir(parents=True, exist_ok=True)
            cleanup.enter_context(lock_file(path / _LOCK))
        except BlockingIOError:
            raise StorageError(
                f"the store {path} is open for writing already. Close that one first, or pass readonly=True."
            ) from None
        except OSError as error:
            raise storage_error(error, path, "To only read the store, pass readonly=True.") from error
        yield


def create(path: Path, backend: type[Backend], settings: dict[str, Any], state: dict[str, Any]) -> None:
    """Make a store in a folder held for writing. A crash leaves no store, and another try works."""
    with write_archive(path / _UNFINISHED, _KIND, FORMAT_VERSION) as archive:
        archive.directory.update(settings)
    try:
        shutil.rmtree(path / _DATA, ignore_errors=True)
        (path / _LATEST).unlink(missing_ok=True)
        (path / _DATA).mkdir()
        with closing(Connection(path, backend, False, settings["compression"], new=True)) as connection:
            connection.commit(state)
        sync_folder(path / _DATA)
        sync_folder(path)
    except BaseException:
        shutil.rmtree(path / _DATA, ignore_errors=True)
        for name in (_LATEST, _UNFINISHED):
            (path / name).unlink(missing_ok=True)
        raise
    os.rename(path / _UNFINISHED, path / _SETTINGS)
    sync_folder(path)
    for folder in path.parents:  # any of them may be new, and one that cannot be synced is not
        with suppress(OSError):
            sync_folder(folder)


class Connection:
    """An open `DurableBackend`. It makes the calls take turns, checks the state, and words the errors."""

    def __init__(
        self, path: Path, backend: type[Backend], readonly: bool, compression: str | None, new: bool = False
    ) -> None:
        self.path, self._lock, self._pid = path, threading.RLock(), os.getpid()
        #: What the last commit was given, and that commit's number.
        self.state: dict[str, Any] = {}
        self.commits = 0
        least = _latest_commit(path)
        self._folder = _identity(path / _DATA)
        with self._wording(writing=new):
            if not (new or os.listdir(path / _DATA)):
                raise CorruptionError(f"the store {path} has lost the files in its folder {_DATA}")
            self._backend = backend.open(path / _DATA, readonly=readonly, compression=compression)
        self._close = weakref.finalize(self, close_if_owner, self._pid, self._backend)
        try:
            with self._wording(writing=False):
                block = self._backend.state()
            if not new:
                place = f"the last commit of the store {path}"
                self.commits, self.state = decode(unpack(b"commit", block, len(block or b""), place)[0].data)
            if self.commits < least:  # a database that finds its newest record damaged falls back in silence
                raise CorruptionError(
                    f"the store {path} is damaged: it has lost its last {least - self.commits} commits"
                )
        except BaseException:
            self.close()
            raise

    def seek(self, partition: int, run: int, key: bytes, count: int) -> list[Any]:
        with self._lock:
            if not self._close.alive:
                raise InputError("the store is closed")
            try:
                return self._backend.seek(partition, run, key, count)
            except Exception:
                with self._wording(writing=False):
                    raise

    def write(self, partition: int, run: int, blocks: Iterator[tuple[bytes, memoryview]]) -> None:
        with self._wording(writing=True):
            self._backend.write(partition, run, blocks)

    def drop_runs(self, start: int, stop: int) -> None:
        with self._wording(writing=True):
            self._backend.drop_runs(start, stop)

    def commit(self, state: dict[str, Any]) -> None:
        block = pack(b"commit", [np.frombuffer(encode([self.commits + 1, state]), np.uint8)])
        with self._wording(writing=True):
            self._backend.commit(bytes(block))
        self.commits, self.state = self.commits + 1, state
        # It is only a lower bound, so it needs no sync, and a failure to write it fails no commit.
        with (
            suppress(OSError),
            open(os.open(self.path / _LATEST, os.O_WRONLY | os.O_CREAT, 0o666), "wb", 0) as file,
        ):
            file.write(_NUMBER.pack(self.commits, ~self.commits))

    def verify(self) -> None:
        with self._wording(writing=False):
            self._backend.verify()

    def close(self) -> None:
        with self._lock:
            self._close()

    @contextmanager
    def _wording(self, writing: bool) -> Iterator[None]:
        if writing and _identity(self.path / _DATA) != self._folder:  # open files would take it in silence
            raise StorageError(
                f"the store {self.path} was removed or replaced while open, so it cannot commit"
            )
        try:
            with self._lock:
                yield
        except (KvgraphError, MemoryError):
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.errno:
                if writing or error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise storage_error(error, self.path, "The store keeps its last commit.") from error
                if error.errno not in DAMAGE_ERRORS:
                    raise StorageError(f"cannot use the store {self.path}: {error.strerror}") from error
            if writing and not isinstance(error, OSError):
                raise
            raise CorruptionError(f"the store {self.path} is damaged: {error}") from error


def close_if_owner(pid: int, held: Any) -> None:
    """Close something in the process that opened it. A forked child keeps it from even being collected."""
    if os.getpid() == pid:
        held.close()
    else:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(held))


def _identity(folder: Path) -> tuple[int, int] | None:
    """Return a folder's device and inode, which no other gets while a file in it is open."""
    with suppress(OSError):
        return (status := folder.stat()).st_dev, status.st_ino
    return None


def _latest_commit(path: Path) -> int:
    with suppress(OSError, struct.error):
        number, complement = _NUMBER.unpack((path / _LATEST).read_bytes())
        return int(number) if number == ~complement else 0
    return 0
