"""The run options that every entry point takes, and how the memory budget is shared out."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from decimal import Decimal
from pathlib import Path
from typing import Any, TypedDict, Unpack

from kvgraph.errors import BudgetError, InputError
from kvgraph.machine import default_memory, default_threads

KIB = 1 << 10
MIB = 1 << 20
#: The names of the backends that come with kvgraph.
BACKENDS = ("file", "memory", "lmdb", "rocksdb")
#: The bounds on the option `block_size`, in bytes.
MIN_BLOCK_SIZE = 64
MAX_BLOCK_SIZE = 1 << 30

# Working buffers need this much to be efficient at all. Under a smaller budget they take it from
# the fixed allowance that the process has on top of the budget.
_MIN_WORKSPACE = 8 * MIB
# The largest workspace. The rest of a large budget goes to the pool.
_MAX_WORKSPACE = 256 * MIB
# How much of the threads' workspace fits in the process's fixed allowance.
_SPARE = 48 * MIB
# A number, then perhaps a prefix such as M, an i if that is binary, and a B.
_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


class RunOptions(TypedDict, total=False):
    """The keyword arguments that `Options` is made from. None leaves an option as it was."""

    store: Any
    memory: int | str | None
    message_memory: int | str | None
    threads: int | None
    scratch: str | os.PathLike[str] | None
    block_size: int | str | None
    progress: bool | None
    max_supersteps: int | None
    checkpoint: str | os.PathLike[str] | None
    checkpoint_every: int | None
    keep_checkpoints: bool | None
    cluster: Any
    keep: str | Sequence[str] | None


def parse_size(size: int | str, name: str = "size") -> int:
    """Turn a size into bytes. MB is 10^6 and MiB is 2^20.

    >>> parse_size("1.5 MB"), parse_size("2KiB")
    (1500000, 2048)
    """
    if not isinstance(size, str):
        return whole_number(size, name, least=0)
    match = _SIZE.fullmatch(size)
    if not match:
        raise InputError(f"{name} must be a size such as 512MB or 2GiB, not {size!r}")
    number, prefix, binary = match.groups()
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return int(Decimal(number) * (1024 if binary else 1000) ** power)


def format_size(size: float) -> str:
    """Write bytes the way `parse_size` reads them.

    >>> format_size(128_000_000), format_size(1536), format_size(1190 * 10**12)
    ('128MB', '1.54kB', '1190TB')
    """
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g}{unit}"
        size /= 1000
    return f"{size:.3g}TB" if size < 999.5 else f"{size:.0f}TB"


def whole_number(value: Any, name: str, least: int) -> int:
    """Check an argument that has to be an integer of at least `least`."""
    is_whole = hasattr(value, "__index__") and not isinstance(value, bool) and getattr(value, "ndim", 0) == 0
    if not is_whole or operator.index(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return operator.index(value)


@dataclass(frozen=True)
class Options:
    """Checked run options, with sizes in bytes.

    The budget has two parts. Each thread gets a `workspace` for what it is sorting, parsing or
    sending right now. The rest is the `pool`, which holds data between uses: messages up to
    `message_limit`, and edges, ids and values in whatever room the messages leave.
    """

    store: Any = "file"
    memory: int = field(default_factory=default_memory)
    message_memory: int | None = None
    threads: int = field(default_factory=default_threads)
    scratch: Path | None = None
    block_size: int | None = None
    progress: bool | None = None
    max_supersteps: int | None = None
    checkpoint: Path | None = None
    checkpoint_every: int = 10
    keep_checkpoints: bool = False
    cluster: Any = None
    keep: tuple[str, ...] = ()

    def updated(self, **given: Unpack[RunOptions]) -> Options:
        """These options, with every given one that is not None checked and put in."""
        known = [option.name for option in fields(self)]
        for name in given:
            if name not in known:
                raise TypeError(f"unknown option {name!r}; the run options are {', '.join(known)}")
        changes = {name: _checked(name, value) for name, value in given.items() if value is not None}
        options = replace(self, **changes)
        if changes.get("message_memory", 0) > options.memory:
            raise InputError(
                f"message_memory ({format_size(changes['message_memory'])}) is a part of memory "
                f"({format_size(options.memory)}) and cannot be larger"
            )
        return options

    @property
    def workers(self) -> int:
        """The threads that run: as many of `threads` as the budget can give a workspace."""
        return min(self.threads, max(2, self.memory // 4 // _MIN_WORKSPACE))

    @property
    def workspace(self) -> int:
        """The bytes that a thread may sort or parse in. Its send buffers take half as much again."""
        return min(max(self.memory // 4 // self.workers, _MIN_WORKSPACE), _MAX_WORKSPACE)

    @property
    def working_memory(self) -> int:
        """The bytes of all threads' workspaces and send buffers."""
        return self.workspace * self.workers * 3 // 2

    @property
    def pool(self) -> int:
        """The bytes of messages, edges, ids and values that may stay in memory."""
        return self.memory - min(self.working_memory, self.memory * 3 // 8)

    @property
    def message_limit(self) -> int:
        """The bytes of messages that may stay in memory."""
        if self.message_memory is None:
            return self.pool * 3 // 4
        return min(self.message_memory, self.pool)

    @property
    def room(self) -> int:
        """The most that data can take if nothing spills: the budget, less most of the working buffers."""
        return min(self.memory, self.pool + _SPARE)

    @property
    def for_one_thread(self) -> int:
        """What a thread can hold if it works alone: the pool, all workspaces, and most of the spare."""
        return self.pool + self.working_memory + _SPARE * 2 // 3

    def workers_for(self, size: int) -> int:
        """How many of the `workers` have room to hold `size` bytes each, in place of their usual buffers."""
        fitting = (self.working_memory + _SPARE) // max(size, 1)
        return max(min(self.workers, fitting), 1)

    @property
    def largest_array(self) -> int:
        """The most that `require` allows."""
        return max(self.room, _MIN_WORKSPACE)

    def require(self, size: int, what: str) -> None:
        """Refuse something that has to be in memory at once and is larger than the budget has room for."""
        if size > self.largest_array:
            left = f", which has room for {format_size(self.room)}" if self.room < self.memory else ""
            raise BudgetError(
                f"{what} must fit in memory at once: that needs {format_size(size)}, and the budget is "
                f"{format_size(self.memory)}{left}. Raise memory= (--memory)."
            )


def _checked(name: str, value: Any) -> Any:
    """Return an option's value in the form that `Options` keeps, or raise if it cannot be used."""
    if name == "store":
        return _checked_store(value)
    if name in ("memory", "message_memory", "block_size"):
        return _checked_size(name, value)
    if name in ("threads", "max_supersteps", "checkpoint_every"):
        return whole_number(value, name, least=1)
    if name in ("scratch", "checkpoint"):
        return Path(value).expanduser().absolute()
    if name == "keep":
        return _checked_names(value)
    if name == "cluster" and not hasattr(value, "run_on_scheduler"):
        raise InputError(f"cluster must be a dask.distributed.Client, not {value!r}")
    return value


def _checked_store(store: Any) -> Any:
    if isinstance(store, str) and store.lower() in BACKENDS:
        return store.lower()
    names_a_class = isinstance(store, str) and ":" in store
    if not (callable(store) or names_a_class):
        raise InputError(
            f"store must be one of {', '.join(BACKENDS)}, module:Class or a Backend class, not {store!r}"
        )
    return store


def _checked_size(name: str, value: Any) -> int:
    size = parse_size(value, name)
    if name == "memory" and size == 0:
        raise InputError("memory must be more than 0; message_memory=0 sends every message to the backend")
    if name == "block_size" and not MIN_BLOCK_SIZE <= size <= MAX_BLOCK_SIZE:
        raise InputError(f"block_size must lie between {MIN_BLOCK_SIZE}B and 1GiB, not {format_size(size)}")
    return size


def _checked_names(keep: Any) -> tuple[str, ...]:
    """Return the names that `keep` gives, each once."""
    names = tuple(keep) if isinstance(keep, list | tuple) else (keep,)
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"keep must be a vertex attribute's name, or a list of names, not {keep!r}")
    return tuple(dict.fromkeys(names))
