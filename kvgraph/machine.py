"""The memory and the cores that this process may use."""

from __future__ import annotations

import os
from pathlib import Path

_MIB = 1 << 20


def container_limit(
    membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> int | None:
    """The tightest memory limit on this process's control groups and their parents, if any."""
    limits = []
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        base, name = (root / "memory", "memory.limit_in_bytes") if controllers else (root, "memory.max")
        relative = Path(group.lstrip("/"))
        for folder in (relative, *relative.parents):
            file = base / folder / name
            if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdigit():
                limits.append(int(text))
    return min(limits, default=None)


def default_memory() -> int:
    """Half of what the machine or container has, after the process's own 300 MiB."""
    machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return max((min(machine, container_limit() or machine) - 300 * _MIB) // 2, 16 * _MIB)


def default_threads() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
