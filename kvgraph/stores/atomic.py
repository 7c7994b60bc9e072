"""Files that appear whole or not at all."""

from __future__ import annotations

import errno
import fcntl
import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from kvgraph.errors import KvgraphError, StorageError


def storage_error(error: OSError, folder: Path, advice: str) -> StorageError:
    """Word a failed write so that it names the folder."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return StorageError(f"the disk that holds {folder} is full. {advice}")
    return StorageError(f"cannot write in {folder}: {error.strerror or error}. {advice}")


@contextmanager
def atomic_file(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Write beside `path`, then sync and rename. After an error the old file is untouched.

    A pipe or a device cannot be replaced, so it is written to directly.
    """
    if Path(path).is_dir():
        raise StorageError(f"cannot write {path}: it is a folder")
    if Path(path).exists() and not Path(path).is_file():
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    prefix = f".{target.name[:50]}.kvgraph-partial-"
    partial = target.with_name(prefix + secrets.token_hex(6))
    try:
        _remove_abandoned(target.parent, prefix)
        with open(partial, "xb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
            os.replace(partial, target)
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as error:
        if isinstance(error, KvgraphError):
            raise
        raise storage_error(error, target.parent, f"{target.name} was not written.") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def _remove_abandoned(folder: Path, prefix: str) -> None:
    """Remove what killed writers of the same file left. A live writer locks its file before it writes."""
    for partial in folder.glob(glob.escape(prefix) + "*"):
        with suppress(OSError), open(partial, "r+b") as file:
            if os.fstat(file.fileno()).st_size:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                partial.unlink()
