"""Keeps machine code on disk between processes.

Numba's own cache watches only the file that defines a kernel, and keeps an index that a failed write can
leave pointing at old code. Here each compilation is one checksummed file, which appears whole and is named
by a digest of all that the code was made from. So a file is either right or not used.
"""

from __future__ import annotations

import functools
import os
import pickle
import re
import secrets
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
import xxhash
from numba.core import compiler, serialize
from numba.core.caching import NullCache
from numba.core.runtime import rtsys
from numba.cpython import hashing  # noqa: F401 - it defines symbols that cached code may use

from kvgraph.compiler.fingerprint import THIS_PROCESS, Fingerprinted

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(rb"^\s*(?:from|import) (kvgraph[\w.]*)(?: import (\([^)]*|.*))?", re.MULTILINE)
_KEPT_SECONDS = 30 * 24 * 3600


def _read_sources() -> dict[str, bytes]:
    return {
        ".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): path.read_bytes()
        for path in _PACKAGE.rglob("*.py")
    }


#: kvgraph's source by module, as it was when the process imported it.
_SOURCES = _read_sources()


class CodeCache(NullCache):
    """The cache of one kernel. `variant` names whatever code and types the kernel closes over."""

    def __init__(self, function: Callable[..., Any], variant: str, on_miss: Callable[[], None]) -> None:
        self._function, self._variant, self._on_miss = function, variant, on_miss

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import its whole compiler, and SciPy's linear algebra with it. Machine code
        # needs only the symbols of the runtime and of the hashing module.
        rtsys.initialize(context)
        name = self._file_name(signature, context)
        for folder in _folders() if name else ():
            with suppress(OSError):
                content = (folder / name).read_bytes()
                if content[:16] == _checksum(name, content[16:]):
                    return compiler.CompileResult._rebuild(context, *pickle.loads(content[16:]))
        self._on_miss()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        name = self._file_name(signature, compiled.target_context)
        # After an edit under a running process, a module that it imported late may not be in `_SOURCES`.
        if name and not compiled.library.has_dynamic_globals and _read_sources() == _SOURCES:
            content = serialize.dumps(compiled._reduce())
            any(_saved(folder / name, _checksum(name, content) + content) for folder in _folders())

    def _file_name(self, signature: Any, context: Any) -> str:
        """The name for one signature, or "" if the code depends on something that has no digest."""
        module, name = self._function.__module__ or "", self._function.__qualname__
        own = module in _SOURCES
        key = repr(
            [
                _source_digest(module if own and not self._variant else None),
                module,
                name,
                self._variant,
                None if own else Fingerprinted(self._function).fingerprint,
                str(signature),
                [sys.version, numba.__version__, np.__version__, context.codegen().magic_tuple()],
            ]
        )
        if THIS_PROCESS in key or "Dispatcher(" in key:
            return ""
        return f"{self._function.__name__[:40]}.{xxhash.xxh3_128_hexdigest(key.encode())}.nbc"


@functools.cache
def _source_digest(module: str | None) -> str:
    """A digest of a module and all that it imports, directly or not; or of the whole package."""
    reached = set(_SOURCES) if module is None else {module}
    while module and (more := {name for each in reached for name in _imports(each)} - reached):
        reached |= more
    return xxhash.xxh3_128_hexdigest(b"\0".join(_SOURCES[name] for name in sorted(reached)))


@functools.cache
def _imports(module: str) -> Iterable[str]:
    names = set()
    for parent, members in _IMPORT.findall(_SOURCES[module]):
        names |= {parent, *(parent + b"." + member for member in re.findall(rb"\w+", members))}
    return _SOURCES.keys() & {name.decode() for name in names}


def _checksum(name: str, content: bytes) -> bytes:
    return xxhash.xxh3_128_digest(name.encode() + content)


def _folders() -> list[Path]:
    """Where code is looked for. It is saved in the first that can be written to."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "kvgraph")]
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [_PACKAGE / "__pycache__", *([Path(users, "kvgraph")] if os.path.isabs(users) else [])]


def _saved(path: Path, content: bytes) -> bool:
    """Try to write a file. A full or read-only disk costs the next process a compilation, no more."""
    partial = path.with_name(f"{secrets.token_hex(8)}.partial.nbc")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _prune(path.parent)
        partial.write_bytes(content)
        partial.replace(path)
    except OSError:
        with suppress(OSError):
            partial.unlink()
        return False
    return True


@functools.cache
def _prune(folder: Path) -> None:
    """Remove the code that has not been used for a month: most of it is of programs since edited."""
    for path in folder.glob("*.nbc"):
        with suppress(OSError):
            status = path.stat()
            if max(status.st_atime, status.st_mtime) < time.time() - _KEPT_SECONDS:
                path.unlink()
