"""The files under a folder, with those that are unlinked but still open. Linux lists the latter in /proc."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

import psutil


def unlinked_files(folder: Path, pid: int) -> list[Path]:
    """Return paths in /proc that lead to the files that a process made under a folder and then unlinked."""
    inside = os.path.join(folder.resolve(), "")
    found = []
    with suppress(OSError):  # the process may have ended
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):  # or closed the file
                name = os.readlink(link)
                if name.startswith(inside) and name.endswith(" (deleted)"):
                    found.append(link)
    return found


def files_under(folder: Path) -> list[os.stat_result]:
    """Return the status of each file under a folder, or unlinked there by this process or a descendant."""
    paths = [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]
    this = psutil.Process()
    for process in (this, *this.children(recursive=True)):
        paths += unlinked_files(folder, process.pid)
    by_inode = {}  # a file may be open several times
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            by_inode[status.st_dev, status.st_ino] = status
    return list(by_inode.values())


def disk_use(folder: Path) -> int:
    """Return the bytes that `files_under` a folder take on the disk."""
    return sum(status.st_blocks * 512 for status in files_under(folder))
