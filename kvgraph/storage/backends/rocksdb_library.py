"""What any use of RocksDB needs: its errors as OSError, and a guard for its background threads."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from kvgraph.errors import StorageError
from kvgraph.machine import skip_c_exit_handlers
from kvgraph.storage.atomic import error_number

#: The process that started RocksDB's background threads. All databases share them, and a fork has none.
_threads_owner: int | None = None


def require_threads() -> None:
    """Refuse to open a database whose writes would wait for ever."""
    global _threads_owner
    _threads_owner = _threads_owner or os.getpid()
    if _threads_owner != os.getpid():
        raise StorageError(
            "RocksDB cannot run in a process that was forked after its parent had used it. Start processes "
            'with multiprocessing.get_context("spawn"), or use store="file" or "lmdb".'
        )


def _skip_exit_handlers() -> None:
    """Have a forked child end without the C exit handlers that it inherited, after Python's own have run.

    RocksDB's would join threads that the child does not have, and abort.
    """
    if _threads_owner:
        skip_c_exit_handlers()


os.register_at_fork(after_in_child=_skip_exit_handlers)


@contextmanager
def os_errors() -> Iterator[None]:
    """Raise RocksDB's errors as OSError. rocksdict raises a bare Exception for all of them."""
    try:
        yield
    except Exception as error:
        raise_as_os_error(error)


def raise_as_os_error(error: Exception) -> NoReturn:
    """Raise the OSError for one of RocksDB's errors, and any other error as it is."""
    if type(error) is not Exception:
        raise error
    if "lock hold by current process" in str(error):
        raise OSError(errno.EBUSY, "this process has it open for writing already") from error
    number = error_number(str(error))
    if number and number != errno.ENOENT:  # for a missing file, RocksDB's message has the name
        raise OSError(number, os.strerror(number)) from error
    raise OSError(f"RocksDB failed: {error}") from error
