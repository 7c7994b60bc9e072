"""Keeps machine code on disk between processes.

Numba's own cache watches only the file that defines a kernel, and keeps an index that a failed write can
leave pointing at old code. Here each compilation is one checksummed file, which appears whole and is named
by a digest of all that the code was made from. So a file is either right or not used.
"""

from __future__ import annotations

import functools
import logging
import os
import pickle
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash
from numba.core import compiler, serialize
from numba.core.caching import NullCache
from numba.core.runtime import rtsys
from numba.cpython import hashing  # noqa: F401 - it defines symbols that cached code may use

from kvgraph.compiler import residue
from kvgraph.compiler.cache_key import cache_key, has_source_changed
from kvgraph.compiler.fingerprint import THIS_PROCESS
from kvgraph.compiler.linking import linked, renamed
from kvgraph.compiler.timing import counted_as_compiling

#: It gets a record whenever a kernel is not in the cache.
_log = logging.getLogger("kvgraph.compiler")
_PACKAGE = Path(__file__).parents[1]
#: How long unused code is kept.
_KEPT_SECONDS = 30 * 24 * 3600
#: The length of the checksum with which each file starts.
_CHECKSUM_BYTES = 16


class CodeCache(NullCache):
    """The cache of one kernel. `variant` names whatever code and types a generated kernel closes over."""

    def __init__(self, kernel: Any, variant: str) -> None:
        self._function = kernel.py_func
        self._compiler = kernel._compiler
        self._variant = variant
        #: The file for the signature that was asked for last. It is "" if the code suits only this process.
        self._name = ""

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached code; or None, after giving Numba the function to compile in its place."""
        # Numba would first import its whole compiler, and SciPy's linear algebra with it. Machine code
        # needs only the symbols of the runtime and of the hashing module.
        rtsys.initialize(context)
        function = self._function
        key = cache_key(function, self._variant, signature, context)
        digest = xxhash.xxh3_128_hexdigest(key.encode())
        is_portable = THIS_PROCESS not in key and "Dispatcher(" not in key
        self._name = f"{function.__name__[:40]}.{digest}.nbc" if is_portable else ""
        code = _loaded(self._name, context) if is_portable else None
        if code is not None:
            # A script's named tuple is unpickled as another class, which no call would match.
            return code._replace(signature=code.signature.replace(args=tuple(signature)))
        _log.info("compiling %s", function.__name__)
        residue.compiled_kernels += 1
        with counted_as_compiling():
            if self._variant:
                self._compiler.py_func = renamed(function, digest, function.__globals__, function.__closure__)
            else:
                self._compiler.py_func = linked(function, digest)
        return None

    @counted_as_compiling()
    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Save what Numba has compiled since the last miss. It holds one lock over both."""
        name = self._name
        if name and not compiled.library.has_dynamic_globals and not has_source_changed():
            content = serialize.dumps(compiled._reduce())
            for folder in _folders():
                if _saved(folder / name, _checksum(name, content) + content):
                    break


def _loaded(name: str, context: Any) -> Any:
    """Return the code in the first intact file of this name, or None."""
    for folder in _folders():
        with suppress(OSError):
            stored = (folder / name).read_bytes()
            content = stored[_CHECKSUM_BYTES:]
            if stored[:_CHECKSUM_BYTES] == _checksum(name, content):
                return compiler.CompileResult._rebuild(context, *pickle.loads(content))
    return None


def _checksum(name: str, content: bytes) -> bytes:
    return xxhash.xxh3_128_digest(name.encode() + content)


def _folders() -> list[Path]:
    """Return the folders to look for code in. It is saved in the first that can be written to."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "kvgraph")]
    folders = [_PACKAGE / "__pycache__"]
    users_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if os.path.isabs(users_cache):  # the ~ stays if the user has no home
        folders.append(Path(users_cache, "kvgraph"))
    return folders


def writable_folder() -> Path | None:
    """Return the folder in which code is saved, or None if none can be written."""
    for folder in _folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    return None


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
