"""Private folders for spilled data, which go away however the process ends.

A scratch folder is `kvgraph-<16 hex digits>/data`, with a lock file beside `data` that holds its owner's
mark. By these the next process finds what a killed one left.
"""

from __future__ import annotations

import os
import secrets
import shutil
import weakref
from contextlib import ExitStack, suppress
from pathlib import Path

from kvgraph.errors import StorageError
from kvgraph.options import format_size
from kvgraph.storage.atomic import storage_error
from kvgraph.storage.cleanup import remove_scratch
from kvgraph.storage.locks import is_abandoned, lock, owner_mark
from kvgraph.storage.process import SCRATCH_FOLDERS

_PATTERN = "kvgraph-" + "[0-9a-f]" * 16
_LOCK_FILE = "kvgraph.lock"
_ADVICE = "Choose another folder with scratch= (--scratch)."


class Scratch:
    """A new, empty folder at `path` that only this user can enter.

    It is removed by `close`, when this object is collected, when the interpreter exits, or on SIGTERM.
    """

    def __init__(self, parent: Path | None = None) -> None:
        parent = (parent or default_parent()).absolute()
        root = parent / f"kvgraph-{secrets.token_hex(8)}"
        self.path = root / "data"
        undo = ExitStack()
        undo.callback(SCRATCH_FOLDERS.release, root)
        self._finalizer = weakref.finalize(self, undo.close)
        self._finalizer.atexit = False  # release_all does it, after the stores have closed their files
        try:
            parent.mkdir(parents=True, exist_ok=True)
            reclaim(parent)
            with SCRATCH_FOLDERS.making(root):
                root.mkdir(mode=0o700)
                # The lock file gets its name once it is locked, so nobody finds it free.
                file = undo.enter_context(open(root / "new", "xb", buffering=0))  # noqa: SIM115
                lock(file)
                file.write(owner_mark().encode())
                os.rename(root / "new", root / _LOCK_FILE)
                self.path.mkdir(mode=0o700)
        except OSError as error:
            self.close()
            raise storage_error(error, parent, _ADVICE) from error

    def close(self) -> None:
        """Remove the folder and everything in it. A second call does nothing."""
        self._finalizer()


def default_parent(mounts: Path = Path("/proc/self/mountinfo"), preferred: str | None = None) -> Path:
    """The first of `preferred`, TMPDIR, /var/tmp, /tmp and home that is writable and not a RAM disk."""
    in_ram = set()
    for line in mounts.read_text(errors="replace").splitlines() if mounts.exists() else ():
        if line.partition(" - ")[2].startswith(("tmpfs ", "ramfs ", "devtmpfs ")):
            in_ram.add(os.makedev(*map(int, line.split()[2].split(":"))))
    names = preferred, os.environ.get("TMPDIR"), "/var/tmp", "/tmp", os.path.expanduser("~")
    folders = [name for name in names if name]
    for name in folders:
        if os.path.isdir(name) and os.access(name, os.W_OK | os.X_OK) and os.stat(name).st_dev not in in_ram:
            return Path(name)
    raise StorageError(f"none of {', '.join(folders)} is a writable folder on a real disk. {_ADVICE}")


def require_space(parent: Path | None, size: int, what: str) -> None:
    """Raise unless the disk of a scratch folder has so many bytes free."""
    parent = (parent or default_parent()).absolute()
    reclaim(parent)
    free = shutil.disk_usage(next(folder for folder in (parent, *parent.parents) if folder.exists())).free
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
            if not root.is_symlink() and root.lstat().st_uid == os.geteuid():
                with open(root / _LOCK_FILE, "r+b") as file:
                    abandoned = is_abandoned(file, file.read().decode(errors="replace"))
                if abandoned:  # NFS cannot remove a folder while a file in it is open
                    remove_scratch(root)
