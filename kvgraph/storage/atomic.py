"""Files that appear whole or not at all."""

from __future__ import annotations

import errno
import glob
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from kvgraph.errors import KvgraphError, StorageError
from kvgraph.machine import descriptor_named, sync_file
from kvgraph.storage.locks import is_abandoned, lock, owner_mark

#: What an unfinished file has in its name, before its writer's mark.
_PARTIAL = ".kvgraph-partial-"
#: The errors with which the system refuses to read files that are missing or altered.
DAMAGE_ERRORS = {
    errno.ENOENT,
    errno.EISDIR,
    errno.ENOTDIR,
    errno.EIO,
    errno.EBADMSG,
    errno.EINVAL,
    errno.EOVERFLOW,
}


def storage_error(error: OSError, folder: Path, advice: str) -> StorageError:
    """Word a failed write so that it names the folder."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return StorageError(f"the disk that holds {folder} is full. {advice}")
    return StorageError(f"cannot write in {folder}: {error.strerror or error}. {advice}")


def error_number(message: str) -> int | None:
    """Return the number of the system's error that a library's message quotes, if it quotes one."""
    for number in errno.errorcode:
        words = os.strerror(number)
        if f": {words}" in message or message.startswith(f"{words} (os error"):
            return number
    return None


@contextmanager
def atomic_file(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Write beside `path`, then sync and rename. After an error the old file is untouched.

    A pipe, a device or a descriptor such as /dev/stderr cannot be replaced, so it is written to directly.
    """
    if Path(path).is_dir():
        raise StorageError(f"cannot write {path}: it is a folder")
    if is_stream(Path(path)):
        with _open_stream(Path(path)) as stream:
            yield stream
        return
    target = Path(path).resolve()
    prefix = f".{target.name[:50]}{_PARTIAL}"
    partial = target.with_name(prefix + owner_mark() + secrets.token_hex(4))
    try:
        _remove_leftovers(target.parent, prefix)
        with open(partial, "xb") as file:
            lock(file)
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            sync_file(file.fileno())
            os.replace(partial, target)
        sync_folder(target.parent)
    except OSError as error:
        if isinstance(error, KvgraphError):
            raise
        raise storage_error(error, target.parent, f"{target.name} was not written.") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def _remove_leftovers(folder: Path, prefix: str) -> None:
    """Remove the unfinished files that killed writers left, of those whose names begin with `prefix`."""
    for partial in folder.glob(glob.escape(prefix) + "*"):
        with suppress(OSError):
            if partial.stat().st_size:  # a live writer may not have locked an empty one yet
                remove_if_abandoned(partial)


def remove_if_abandoned(partial: Path) -> None:
    """Remove an unfinished file of `atomic_file` if its writer is known to be dead."""
    with suppress(OSError), open(partial, "r+b") as file:
        _, _, mark = partial.name.rpartition(_PARTIAL)
        if is_abandoned(file, mark):
            partial.unlink()


def is_stream(path: Path) -> bool:
    """Whether `path` names an open descriptor, a pipe or a device, which `atomic_file` writes to directly."""
    if descriptor_named(path):
        return True
    return path.exists() and not path.is_file() and not path.is_dir()


def _open_stream(path: Path) -> BinaryIO:
    try:
        descriptor = descriptor_named(path)
        if descriptor is None:
            return open(path, "wb")
        if not descriptor.is_ours:
            return open(path, "ab")
        for printed in filter(None, (sys.stdout, sys.stderr)):
            with suppress(ValueError):  # it is closed
                printed.flush()
        # Opening the name anew would start at another offset, and write over what is there.
        os.write(descriptor.number, b"")  # fails unless it is open for writing
        return open(descriptor.number, "wb", closefd=False)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror}") from error


def sync_folder(folder: Path) -> None:
    """Make a rename last. Some file systems cannot, and they differ in how they say so."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            sync_file(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno in (errno.EIO, errno.ENOSPC, errno.EDQUOT):
            raise
