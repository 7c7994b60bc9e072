"""A store's folder: its settings, its lock, and making it. docs/formats.md has the layout."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from kvgraph.errors import CorruptionError, InputError, StorageError
from kvgraph.storage.archive import Archive, write_archive
from kvgraph.storage.atomic import storage_error, sync_folder
from kvgraph.storage.backend import Backend
from kvgraph.storage.connection import DATA, LATEST, Connection
from kvgraph.storage.locks import lock_file

FORMAT_VERSION = 2
_KIND = "store folder"
#: The file that says what the store is.
_SETTINGS = "kvgraph.store"
#: Its name until the store's first commit is made.
_UNFINISHED = "kvgraph.store.new"
_LOCK = "writer.lock"


def is_store(path: Path) -> bool:
    """Whether a folder holds a store, sound or damaged."""
    return (path / _SETTINGS).exists() or all((path / name).exists() for name in (DATA, LATEST))


def read_settings(path: Path) -> dict[str, Any] | None:
    """Return what the store in a folder was made with, or None if a store could be made there."""
    if os.path.isdir(path) and not os.access(path, os.X_OK):
        raise StorageError(f"cannot use the store {path}: {os.strerror(errno.EACCES)}")
    if (path / _SETTINGS).exists():
        archive = Archive(path / _SETTINGS, _KIND, FORMAT_VERSION)
        archive.close()
        return {"ids": "int64"} | archive.directory  # format 1 has no other ids
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file, and a store is a folder. To read a saved store, use restore().")
    names = {entry.name for entry in path.glob("*")} - {_LOCK, "lost+found"}
    names = {name for name in names if not name.startswith(f".{_UNFINISHED}")}
    if names and _UNFINISHED not in names:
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


def upgrade_settings(path: Path, settings: dict[str, Any]) -> None:
    """Write the settings again with this format's version, so that older releases refuse the folder."""
    with write_archive(path / _SETTINGS, _KIND, FORMAT_VERSION) as archive:
        archive.directory.update(settings)


def create(
    path: Path, backend: type[Backend], settings: dict[str, Any], first_commit: Callable[[Connection], object]
) -> None:
    """Make a store in a folder held for writing. A crash leaves no store, and another try works."""
    with write_archive(path / _UNFINISHED, _KIND, FORMAT_VERSION) as archive:
        archive.directory.update(settings)
    try:
        shutil.rmtree(path / DATA, ignore_errors=True)
        (path / LATEST).unlink(missing_ok=True)
        (path / DATA).mkdir()
        with closing(Connection(path, backend, False, settings["compression"], new=True)) as connection:
            first_commit(connection)
        sync_folder(path / DATA)
        sync_folder(path)
    except BaseException:
        shutil.rmtree(path / DATA, ignore_errors=True)
        for name in (LATEST, _UNFINISHED):
            (path / name).unlink(missing_ok=True)
        raise
    os.rename(path / _UNFINISHED, path / _SETTINGS)
    sync_folder(path)
    for folder in path.parents:  # any of them may be new, and one that cannot be synced is not
        with suppress(OSError):
            sync_folder(folder)
