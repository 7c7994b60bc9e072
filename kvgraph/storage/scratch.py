"""Where spilled data goes, and private folders there for the files that need a name.

The file and LMDB backends need no folder: their files are unlinked, so the system frees them however the
process ends. RocksDB, users' backends and a few readers and writers get a `Scratch`. That is the folder
`kvgraph-<16 hex digits>/data`, with a lock file beside `data` that holds its owner's mark. By the lock and
the mark, the next process finds the folders that a killed one left.
"""

from __future__ import annotations

import os
import secrets
import shutil
import weakref
from contextlib import ExitStack, suppress
from pathlib import Path

from kvgraph.errors import StorageError
from kvgraph.machine import is_ram_disk
from kvgraph.options import format_size
from kvgraph.storage.atomic import storage_error
from kvgraph.storage.locks import is_abandoned, lock, owner_mark

_PATTERN = "kvgraph-" + "[0-9a-f]" * 16
_LOCK_FILE = "kvgraph.lock"
CHOOSE_ANOTHER = "Choose another folder with scratch= (--scratch)."


class Scratch:
    """A new, empty folder at `path` that only this user can enter.

    It is removed by `close`, when this object is collected, or when the interpreter exits.
    """

    def __init__(self, parent: Path | None = None) -> None:
        parent = (parent or default_parent()).absolute()
        root = parent / f"kvgraph-{secrets.token_hex(8)}"
        self.path = root / "data"
        undo = ExitStack()
        undo.callback(_remove_if_owner, os.getpid(), root)
        self._finalizer = weakref.finalize(self, undo.close)
        try:
            prepare(parent)
            root.mkdir(mode=0o700)
            # The lock file gets its name once it is locked, so nobody finds it free.
            file = undo.enter_context(open(root / "new", "xb", buffering=0))  # noqa: SIM115
            lock(file)
            file.write(owner_mark().encode())
            os.rename(root / "new", root / _LOCK_FILE)
            self.path.mkdir(mode=0o700)
        except OSError as error:
            self.close()
            raise storage_error(error, parent, CHOOSE_ANOTHER) from error

    def close(self) -> None:
        """Remove the folder and everything in it. A second call does nothing."""
        self._finalizer()


def default_parent(preferred: str | None = None) -> Path:
    """Return the first of `preferred`, TMPDIR, /var/tmp, /tmp and home that is writable and no RAM disk."""
    candidates = preferred, os.environ.get("TMPDIR"), "/var/tmp", "/tmp", os.path.expanduser("~")
    names = [name for name in candidates if name]
    for name in names:
        if os.path.isdir(name) and os.access(name, os.W_OK | os.X_OK) and not is_ram_disk(Path(name)):
            return Path(name)
    raise StorageError(f"none of {', '.join(names)} is a writable folder on a real disk. {CHOOSE_ANOTHER}")


def prepare(parent: Path) -> None:
    """Make the folder that is to be spilled to, and clear it of what killed processes left."""
    parent.mkdir(parents=True, exist_ok=True)
    reclaim(parent)


def require_space(parent: Path | None, size: int, what: str) -> None:
    """Raise unless the disk of a scratch folder has `size` bytes free."""
    parent = (parent or default_parent()).absolute()
    reclaim(parent)
    nearest_existing = next(folder for folder in (parent, *parent.parents) if folder.exists())
    free = shutil.disk_usage(nearest_existing).free
    if size > free:
        raise StorageError(
            f"{what} needs at least {format_size(size)} of scratch space, and the disk that holds {parent} "
            f"has {format_size(free)} free. Make room there, or name another folder with scratch= "
            "(--scratch)."
        )


def reclaim(parent: Path) -> None:
    """Remove this user's scratch folders whose owners are dead."""
    for root in parent.glob(_PATTERN):
        with suppress(OSError):
            if root.is_symlink() or root.lstat().st_uid != os.geteuid():
                continue
            with open(root / _LOCK_FILE, "r+b") as file:
                mark = file.read().decode(errors="replace")
                abandoned = is_abandoned(file, mark)
            if abandoned:  # NFS cannot remove a folder while a file in it is open
                _remove(root)


def _remove_if_owner(pid: int, root: Path) -> None:
    """Remove a folder in the process that made it. A forked child leaves it to its parent."""
    if os.getpid() == pid:
        _remove(root)


def _remove(root: Path) -> None:
    """Remove the lock file last, so that the next process finishes a removal that is cut short."""
    shutil.rmtree(root / "data", ignore_errors=True)
    shutil.rmtree(root, ignore_errors=True)
