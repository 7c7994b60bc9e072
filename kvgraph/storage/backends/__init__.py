"""The backends that come with kvgraph. Each is imported when it is first asked for."""

from __future__ import annotations

import pkgutil
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from kvgraph.errors import InputError
from kvgraph.storage.backend import Backend

_CLASSES = {
    "file": "FileBackend",
    "memory": "MemoryBackend",
    "lmdb": "LmdbBackend",
    "rocksdb": "RocksDbBackend",
}


def backend_class(store: Any) -> type[Backend]:
    """Return the class for a backend's name, "module:Class", or a subclass of `Backend`.

    >>> backend_class("file").__name__
    'FileBackend'
    """
    if isinstance(store, str) and ":" in store:
        try:
            store = pkgutil.resolve_name(store)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"cannot find the backend {store}: {error}") from error
    if isinstance(store, type) and issubclass(store, Backend):
        return store
    name = store.lower() if isinstance(store, str) else None
    if name not in _CLASSES:
        raise InputError(f"store must be one of {', '.join(_CLASSES)} or a Backend class, not {store!r}")
    if name == "rocksdb" and find_spec("rocksdict") is None:
        raise InputError(
            "the rocksdb store needs the rocksdict package, which is not installed (it has no build for "
            "Python 3.15). Install it, or use the file or lmdb store."
        )
    return getattr(import_module(f"{__name__}.{name}"), _CLASSES[name])


def backend_name(store: Any) -> str:
    """Return a built-in backend's name, or else "module:Class"."""
    found = backend_class(store)
    module, _, name = found.__module__.rpartition(".")
    return name if module == __name__ else f"{found.__module__}:{found.__qualname__}"
