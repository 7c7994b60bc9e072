"""Private folders for spilled data, which go away however the process ends.

A scratch folder is `kvgraph-<16 hex digits>/data`, with a lock file beside `data`. Its owner holds
the lock for as long as it lives, so a lock that can be taken marks what a killed process left.
"""

from __future__ import annotations

import atexit
import fcntl
import os
import secrets
import shutil
import signal
import threading
import weakref
from contextlib import ExitStack, suppress
from pathlib import Path
from types import FrameType

from kvgraph.errors import StorageError
from kvgraph.stores.atomic import storage_error

_PATTERN = "kvgraph-" + "[0-9a-f]" * 16
_LOCK_FILE = "kvgraph.lock"
_ADVICE = "Choose another folder with scratch= (--scratch)."

_owned: set[Path] = set()  # this process's folders, from just before they are made until they are gone
_creating = threading.RLock()


class Scratch:
    """A new, empty folder at `path` that only this user can enter.

    It is removed by `close`, when this object is collected, or when the interpreter exits.
    """

    def __init__(self, parent: Path | None = None) -> None:
        parent = (parent or default_parent()).absolute()
        root = parent / f"kvgraph-{secrets.token_hex(8)}"
        self.path = root / "data"
        undo = ExitStack()
        undo.callback(_release, root)
        self._finalizer = weakref.finalize(self, undo.close)
        self._finalizer.atexit = False  # _release_all does it, after the stores have closed their files
        try:
            parent.mkdir(parents=True, exist_ok=True)
            reclaim(parent)
            with _creating:
                _owned.add(root)
                root.mkdir(mode=0o700)
                # The lock file gets its name once it is locked, so nobody finds it free.
                lock = os.open(root / "new", os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
                undo.callback(os.close, lock)
                fcntl.flock(lock, fcntl.LOCK_EX)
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


def guard_against_sigterm() -> None:
    """Have SIGTERM remove the scratch folders before it ends the process.

    Does nothing if the program has its own plans for that signal, or off the main thread, where
    Python cannot set a handler.
    """
    on_main_thread = threading.current_thread() is threading.main_thread()
    if on_main_thread and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _terminate)


def _terminate(number: int, frame: FrameType | None) -> None:
    with _creating:  # other threads are still running, and must not make new folders
        _release_all()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        os._exit(128 + number)  # a container's first process is immune to signals that it does not handle


def reclaim(parent: Path) -> None:
    """Remove this user's scratch folders whose owners are dead."""
    for root in parent.glob(_PATTERN):
        with suppress(OSError):
            if not root.is_symlink() and root.lstat().st_uid == os.geteuid():
                with open(root / _LOCK_FILE, "r+b") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove(root)


def _remove(root: Path) -> None:
    """The lock file goes last, so that a removal that is cut short is finished by the next process."""
    with suppress(OSError):
        os.rename(root / "data", root / "dropped")  # a thread that is still writing can add no more files
    shutil.rmtree(root / "dropped", ignore_errors=True)
    shutil.rmtree(root, ignore_errors=True)


def _release(root: Path) -> None:
    if root in _owned:
        _remove(root)
        _owned.discard(root)


@atexit.register
def _release_all() -> None:
    for root in list(_owned):
        _release(root)


def _disown() -> None:
    """A forked child owns none of its parent's folders."""
    global _creating
    _owned.clear()
    _creating = threading.RLock()


os.register_at_fork(after_in_child=_disown)
