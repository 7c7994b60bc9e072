"""All that differs between Linux and macOS: memory, cores, processes, mounts, syncs and locks.

No other module reads /proc or /sys, calls the C library, or asks which system this is. On Windows this
module can be imported, so that `require_supported_system` can say what to do.
"""

from __future__ import annotations

import ctypes
import errno
import functools
import math
import os
import re
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

if sys.platform != "win32":
    import fcntl
    import resource

#: What a process may have resident on top of its budget.
OVERHEAD = 300 << 20
#: The smallest default budget.
LEAST_MEMORY = 16 << 20


def require_supported_system() -> None:
    """Raise on Windows, which lacks the file locks, forks and unlinked files that kvgraph relies on."""
    if sys.platform == "win32":
        raise OSError("kvgraph runs on Linux and macOS. On Windows, install and run it in WSL.")


# The memory and the cores that this process may use

#: The file that lists this process's control groups. Only Linux has it.
_MEMBERSHIP = Path("/proc/self/cgroup")
#: The folder under which each control group has a folder of limits.
_GROUPS = Path("/sys/fs/cgroup")


def default_memory() -> int:
    """Return half of what the machine or container has, after the process's own 300 MiB."""
    total: int = psutil.virtual_memory().total
    usable = min(total, container_limit() or total)
    return max((usable - OVERHEAD) // 2, LEAST_MEMORY)


def default_threads() -> int:
    """Return how many cores this process may use, within its container's CPU quota."""
    cores = os.cpu_count() or 1
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
    return min(cores, container_cores() or cores)


def container_limit(membership: Path = _MEMBERSHIP, root: Path = _GROUPS) -> int | None:
    """Return the tightest memory limit on this process's control groups and their parents, if any.

    `memory.high` counts as one, since a process above it is slowed almost to a halt.
    """
    limits = []
    for group in _control_groups("memory", membership, root):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += _numbers(group / name)
    return min(limits, default=None)


def container_cores(membership: Path = _MEMBERSHIP, root: Path = _GROUPS) -> int | None:
    """Return the tightest CPU quota on this process's control groups and their parents, in whole cores."""
    cores = []
    for group in _control_groups("cpu", membership, root):
        version_1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        version_2 = _numbers(group / "cpu.max")
        match version_2 or version_1:
            case [quota, period] if quota and period:
                cores.append(math.ceil(quota / period))
    return min(cores, default=None)


def _control_groups(controller: str, membership: Path, root: Path) -> Iterator[Path]:
    """Yield the folders of this process's groups for a controller, and those of their parents."""
    for line in _contents(membership).splitlines():
        _, controllers, group = os.fsdecode(line).split(":", 2)
        if not controllers:  # version 2 has one tree for all controllers
            trees = {root}
        elif controller in controllers.split(","):
            trees = {root / controllers, root / controller}
        else:
            continue
        relative = Path(group.lstrip("/"))
        for tree in trees:
            for folder in (relative, *relative.parents):
                yield tree / folder


def _numbers(file: Path) -> list[int]:
    """Return the numbers in a file. "max" and -1, which mean no limit, are left out."""
    return [int(word) for word in _contents(file).split() if word.isdigit()]


def _contents(file: Path) -> bytes:
    """Return what a file holds, or nothing if this system lacks it."""
    try:
        return file.read_bytes()
    except OSError:
        return b""


# The memory that this process uses

#: The numbers of two of the settings of glibc's `mallopt`.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
#: The size from which glibc maps a block by itself, unless the environment names another.
_USUAL_MMAP_THRESHOLD = 128 << 10


def resident_bytes() -> int:
    """Return the process's resident size now."""
    return int(_process(os.getpid()).memory_info().rss)


def peak_resident_bytes() -> int:
    """Return the most that the process has had resident."""
    if sys.platform == "linux":
        # Linux's getrusage would count the parent's peak before exec.
        status = Path("/proc/self/status").read_bytes()
        kibibytes = status.partition(b"VmHWM:")[2].split()[0]
        return int(kibibytes) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # macOS counts it in bytes


def trim_heap() -> None:
    """Have glibc return its free pages to the system. Other C libraries do that unasked."""
    malloc_trim = _c_function("malloc_trim")
    if malloc_trim:
        malloc_trim(0)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Within the block, let a Dask worker reuse freed memory as any other process does.

    Dask starts workers with MALLOC_TRIM_THRESHOLD_, under which glibc maps every block afresh and unmaps it
    when it is freed. The page faults then cost more than moving the block did.
    """
    mallopt = _c_function("mallopt")
    trim_threshold = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    mmap_threshold = os.environ.get("MALLOC_MMAP_THRESHOLD_", str(_USUAL_MMAP_THRESHOLD))
    if not (mallopt and trim_threshold.isdigit() and mmap_threshold.isdigit()):
        yield
        return
    mallopt(_M_TRIM_THRESHOLD, 256 << 20)
    mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    try:
        yield
    finally:
        mallopt(_M_TRIM_THRESHOLD, int(trim_threshold))
        mallopt(_M_MMAP_THRESHOLD, int(mmap_threshold))


@functools.cache
def _c_function(name: str) -> Any:
    """Return a function of the C library, or None if this system's library lacks it."""
    return getattr(ctypes.CDLL(None), name, None)


# Processes


@functools.cache
def _process(pid: int) -> psutil.Process:
    """Return psutil's handle on this process. A forked child has another id, and so gets its own."""
    return psutil.Process(pid)


def start_time(pid: int) -> bytes:
    """Return a text for the moment at which a process started. It is empty for a dead or hidden process."""
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return b""
        seconds = process.create_time()
    except (psutil.Error, OSError):
        return b""
    if sys.platform == "linux":
        # Here psutil's answer moves when the clock is set. The ticks since the boot do not.
        ticks = round((seconds - psutil.boot_time()) * os.sysconf("SC_CLK_TCK"))
        return str(ticks).encode()
    return str(seconds).encode()


def boot_id() -> bytes:
    """Return the name of the running kernel, which a host's containers share. It is empty on macOS."""
    return _contents(Path("/proc/sys/kernel/random/boot_id"))


def skip_c_exit_handlers() -> None:
    """Have this process end without running the C library's exit handlers. Only glibc offers a way."""
    on_exit = _c_function("on_exit")
    if on_exit:
        on_exit(_c_function("_exit"), None)


# Disks and files

#: The file systems that keep their files in memory.
_IN_RAM = ("tmpfs", "ramfs", "devtmpfs")
#: How a file system on macOS says that it cannot flush its drive.
_CANNOT_FLUSH = (errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY, errno.EINVAL)
#: The command of fcntl(2) on macOS, which not every build of Python names.
_MACOS_F_OFD_SETLKW = 91
#: The names of an open descriptor. On Linux, /dev/fd is a link into /proc.
_DESCRIPTOR = re.compile(r"(?:/dev|/proc/(?P<process>\d+)(?:/task/\d+)?)/fd/(?P<number>\d+)")
#: How the paths begin that mean another file in each process.
OWN_DESCRIPTORS = ("/dev/fd/", "/dev/stdin", "/proc/self/")
#: The most symbolic links that the system follows in one path.
_MAX_LINKS = 40


def is_ram_disk(folder: Path) -> bool:
    """Return whether a folder's files would lie in memory."""
    # Mounts are told by their names, since a stat of one whose server is down would hang.
    kinds = {mount.mountpoint: mount.fstype for mount in psutil.disk_partitions(all=True)}
    folder = folder.resolve()
    for place in (folder, *folder.parents):
        if str(place) in kinds:
            return kinds[str(place)] in _IN_RAM
    return False


def disk_reads() -> int:
    """Return a count that rises whenever this process has to read from a disk."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock


def sync_file(descriptor: int) -> None:
    """Wait until a file or a folder would survive a power cut."""
    if sys.platform == "darwin":
        # On macOS, fsync leaves the data in the drive's own cache.
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in _CANNOT_FLUSH:
                raise
    os.fsync(descriptor)


def sync_data(descriptor: int) -> None:
    """Like `sync_file`, but the file's times may be lost, which saves a write on Linux."""
    if sys.platform == "linux":
        os.fdatasync(descriptor)
    else:
        sync_file(descriptor)


def flush_drive(folder: Path) -> None:
    """Finish the plain fsyncs that a library made on a folder's drive. On Linux they need nothing more."""
    if sys.platform == "darwin":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            sync_file(descriptor)
        finally:
            os.close(descriptor)


def lock_byte(descriptor: int, kind: int, byte: int) -> None:
    """Set a lock of the kind F_RDLCK, or F_UNLCK, on one byte of a file, if its file system has such locks.

    The lock belongs to the open file description, so closing another descriptor of the file leaves it.
    """
    # The two systems order the fields of `struct flock` differently.
    if sys.platform == "linux":
        command = fcntl.F_OFD_SETLKW
        request = struct.pack("hhqqi4x", kind, os.SEEK_SET, byte, 1, 0)  # type, whence, start, length, pid
    elif sys.platform == "darwin":
        command = _MACOS_F_OFD_SETLKW
        request = struct.pack("qqihh", byte, 1, 0, kind, os.SEEK_SET)  # start, length, pid, type, whence
    else:
        return
    with suppress(OSError):
        fcntl.fcntl(descriptor, command, request)


class Descriptor(NamedTuple):
    """An open descriptor that a path such as /dev/stderr names."""

    number: int
    #: False if it is another process's.
    is_ours: bool


def descriptor_named(path: Path) -> Descriptor | None:
    """Return the descriptor that a path leads to, if any. `resolve` would go on to the descriptor's file."""
    for _ in range(_MAX_LINKS):
        path = path.parent.resolve() / path.name
        named = _DESCRIPTOR.fullmatch(str(path))
        if named:
            is_ours = named["process"] is None or named["process"] == Path("/proc/self").resolve().name
            return Descriptor(int(named["number"]), is_ours)
        if not path.is_symlink():
            return None
        path = path.parent / path.readlink()
    return None


def unlinked_bytes() -> int:
    """Return the disk space of the files that this process has open and that have no name any more."""
    sizes = {}
    for number in os.listdir("/dev/fd"):
        with suppress(OSError):  # the listing's own descriptor is closed by now
            status = os.fstat(int(number))
            if status.st_nlink == 0:
                sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())


def positioned_io_addresses() -> tuple[int, int]:
    """Return the addresses of the C library's `pread` and `pwrite`, for compiled code to call."""
    library = ctypes.CDLL(None)
    pread = ctypes.cast(library.pread, ctypes.c_void_p).value
    pwrite = ctypes.cast(library.pwrite, ctypes.c_void_p).value
    assert pread and pwrite
    return pread, pwrite
