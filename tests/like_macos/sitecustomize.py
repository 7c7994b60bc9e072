"""Makes Linux look like macOS to kvgraph, in every Python process that has this folder on its PYTHONPATH.

It hides /proc, /sys, Linux's own calls and glibc's extras, and offers macOS's commands of `fcntl`.
Only psutil still finds /proc, by another name, since on macOS it has other means.
"""

import ctypes
import errno
import fcntl
import os
import struct
import sys
import types

import psutil

from kvgraph import machine

# The numbers in macOS's <sys/fcntl.h>.
F_FULLFSYNC = 51
F_OFD_SETLKW = 91

linux_fcntl = fcntl.fcntl
linux_ofd_setlkw = fcntl.F_OFD_SETLKW
find_c_function = ctypes.CDLL.__getitem__


def hide_folders(event, arguments):
    if event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith(("/proc", "/sys")):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), arguments[0])


def macos_fcntl(descriptor, command, argument=0):
    if command == F_FULLFSYNC:
        return os.fsync(descriptor)
    if command == F_OFD_SETLKW:
        start, length, pid, kind, whence = struct.unpack("qqihh", argument)
        request = struct.pack("hhqqi4x", kind, whence, start, length, pid)
        return linux_fcntl(descriptor, linux_ofd_setlkw, request)
    return linux_fcntl(descriptor, command, argument)


def without_glibc(library, name):
    if name in ("malloc_trim", "mallopt", "on_exit"):
        raise AttributeError(name)
    return find_c_function(library, name)


psutil.PROCFS_PATH = os.environ["PROC_FOR_PSUTIL"]
sys.addaudithook(hide_folders)
del os.fdatasync, os.posix_fadvise, os.posix_fallocate, os.sched_getaffinity, os.O_TMPFILE
del fcntl.F_OFD_SETLK, fcntl.F_OFD_SETLKW
fcntl.F_FULLFSYNC = F_FULLFSYNC
fcntl.fcntl = macos_fcntl
ctypes.CDLL.__getitem__ = without_glibc
machine.sys = types.SimpleNamespace(platform="darwin")
