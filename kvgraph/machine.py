"""The memory and the cores that this process may use."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path

#: What a process may have resident on top of its budget, and the smallest default budget.
OVERHEAD, LEAST_MEMORY = 300 << 20, 16 << 20
_MEMBERSHIP, _ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def container_limit(membership: Path = _MEMBERSHIP, root: Path = _ROOT) -> int | None:
    """The tightest memory limit on this process's control groups and their parents, if any.

    `memory.high` counts as one, since a process above it is slowed almost to a halt.
    """
    names = "memory.max", "memory.high", "memory.limit_in_bytes"
    groups = _control_groups("memory", membership, root)
    return min(
        (limit for group in groups for name in names for limit in _numbers(group / name)), default=None
    )


def container_cores(membership: Path = _MEMBERSHIP, root: Path = _ROOT) -> int | None:
    """The tightest CPU quota on this process's control groups and their parents, rounded up to cores."""
    names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"  # the first in version 2, the others in 1
    cores = []
    for group in _control_groups("cpu", membership, root):
        match [number for name in names for number in _numbers(group / name)]:
            case [quota, period] if quota and period:
                cores.append(math.ceil(quota / period))
    return min(cores, default=None)


def _control_groups(controller: str, membership: Path, root: Path) -> Iterator[Path]:
    """The folders of this process's groups for a controller, and of their parents."""
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            relative = Path(group.lstrip("/"))
            for mount in {controllers, controller} if controllers else {""}:
                yield from (root / mount / folder for folder in (relative, *relative.parents))


def _numbers(file: Path) -> list[int]:
    """The numbers in a file, if it can be read. "max" and -1, which mean no limit, are left out."""
    try:
        return [int(word) for word in file.read_text().split() if word.isdigit()]
    except OSError:
        return []


def default_memory() -> int:
    """Half of what the machine or container has, after the process's own 300 MiB."""
    machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return max((min(machine, container_limit() or machine) - OVERHEAD) // 2, LEAST_MEMORY)


def default_threads() -> int:
    """The cores that this process may use, within its container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, container_cores() or cores)
