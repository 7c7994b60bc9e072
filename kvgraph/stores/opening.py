"""`open_store`: a scratch store, or the durable one in a folder."""

from __future__ import annotations

import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from kvgraph.arrays.combiners import Combiner
from kvgraph.arrays.items import ItemType
from kvgraph.errors import InputError
from kvgraph.options import BACKENDS, Options, RunOptions
from kvgraph.storage import folder
from kvgraph.storage.backend import Backend
from kvgraph.storage.backends import backend_class, backend_name
from kvgraph.storage.budget import Budget
from kvgraph.stores.commits import EMPTY
from kvgraph.stores.durable import DurableStore
from kvgraph.stores.scratch import ScratchStore
from kvgraph.stores.store import MessageStore

#: What a folder records of a combiner that is a function. Its messages are kept uncombined.
FUNCTION = "a function"
_COMPRESSIONS = ("lz4", "snappy", "zstd")


def open_store(
    backend: Any = None,
    *,
    path: str | os.PathLike[str] | None = None,
    readonly: bool = False,
    message: Any = None,
    combiner: Any = None,
    compression: str | None = None,
    **options: Unpack[RunOptions],
) -> MessageStore:
    """Open a store on "file" (the default), "memory", "lmdb", "rocksdb" or a `Backend` class.

    Without `path` it is empty, and ends when it is closed. With one it lives in that folder, and is made
    there if the folder is missing or empty. A folder knows its backend, its `message` type (by default
    float64), a named `combiner` and RocksDB's `compression`.

    >>> with open_store("lmdb", message="int64", combiner="sum", memory="64MB") as store:
    ...     store.add(0, [7, -2, 7], [1, 2, 3])
    ...     [(vertex, messages.tolist()) for vertex, messages in store.read(0)]
    [(-2, [2]), (7, [4])]
    """
    if backend is None:
        backend = options.pop("store", None)
    given = Options().updated(**options)
    if path is None:
        if readonly or compression:
            raise InputError("readonly= and compression= are for a store with a path=")
        kind = ItemType.parse("float64" if message is None else message)
        return ScratchStore(Budget(given.updated(store=backend)), kind, _combiner(combiner, kind))
    path = Path(path).expanduser().absolute()
    asked = _asked(backend, message, combiner, compression)
    settings = folder.read_settings(path)
    if readonly and not settings:
        raise InputError(f"there is no store in {path}")
    with ExitStack() as writer:
        if not readonly:
            _checked(path, settings or _new(asked), asked, backend, combiner)  # before the folder changes
            writer.enter_context(folder.as_writer(path))
            settings = folder.read_settings(path)  # another writer may have made the store meanwhile
            if not settings:
                folder.create(path, backend_class(backend or "file"), _new(asked), EMPTY)
                settings = folder.read_settings(path)
        assert settings
        kind, merge = _checked(path, settings, asked, backend, combiner)
        kept_in = backend_class(backend or settings["backend"])
        connect = partial(_connect, path, kept_in, readonly, settings)
        budget = Budget(given.updated(store="file"))  # for what waits to be committed
        return DurableStore(budget, kind, merge, connect, None if readonly else writer)


def inspect_store(path: Path, verify: bool, **options: Unpack[RunOptions]) -> dict[str, Any]:
    """Return a folder's settings and counts. Neither they nor its check need a combiner's function."""
    backend = options.pop("store", None)
    settings = folder.read_settings(path) or {}
    unused = (lambda first, _: first) if settings.get("combiner") == FUNCTION else None
    with open_store(backend, path=path, readonly=True, combiner=unused, **options) as store:
        assert isinstance(store, DurableStore)
        if verify:
            store.verify()
        return {**settings, "message": str(store.kind), **store.describe()}


def _connect(
    path: Path, backend: type[Backend], readonly: bool, settings: dict[str, Any]
) -> folder.Connection:
    """A reader connects at each `refresh`, and by then the folder may hold another store."""
    if (found := folder.read_settings(path)) != settings:
        fault = "has been replaced by one with other settings: open it again" if found else "has been removed"
        raise InputError(f"the store {path} {fault}")
    return folder.Connection(path, backend, readonly, settings["compression"])


def _combiner(spec: Any, kind: ItemType) -> Combiner | None:
    return None if spec is None else Combiner(spec, kind)


def _asked(backend: Any, message: Any, combiner: Any, compression: str | None) -> dict[str, Any]:
    """Return the arguments that were given, as a folder records them."""
    kind = None if message is None else ItemType.parse(message)
    given = {
        "backend": None if backend is None else backend_name(backend),
        "message": kind and [dtype_to_descr(kind.dtype.base), kind.dtype.shape, kind.varying, kind.packed],
        "combiner": FUNCTION if callable(combiner) else combiner,
        "compression": compression,
    }
    return {name: value for name, value in given.items() if value is not None}


def _new(asked: dict[str, Any]) -> dict[str, Any]:
    settings = {"combiner": None, "compression": None} | _asked("file", "float64", None, None) | asked
    if settings["backend"] == "memory":
        raise InputError('the memory backend cannot take path=: use "file", "lmdb" or "rocksdb"')
    if settings["compression"] not in (None, *_COMPRESSIONS):
        raise InputError(
            f"compression must be one of {', '.join(_COMPRESSIONS)}, not {settings['compression']!r}"
        )
    if settings["compression"] and settings["backend"] in ("file", "lmdb"):
        raise InputError(f"the {settings['backend']} backend does not compress: use rocksdb")
    return settings


def _message_type(settings: dict[str, Any]) -> ItemType:
    """Return the type of the messages in a folder with these settings."""
    descr, shape, varying, packed = settings["message"]
    return ItemType(np.dtype((descr_to_dtype(descr), shape)), varying, packed)


def _checked(
    path: Path, settings: dict[str, Any], asked: dict[str, Any], backend: Any, combiner: Any
) -> tuple[ItemType, Combiner | None]:
    """Return a store's message type and combiner, if the arguments agree with its settings."""
    for name, value in asked.items():
        has, given = (_message_type(each) if name == "message" else each[name] for each in (settings, asked))
        # A class of the user's is known by its name alone, since a script's module has another when imported.
        same_class = name == "backend" and ":" in value and str(has).endswith(value[value.index(":") :])
        if has != given and not same_class:
            raise InputError(
                f"the store {path} was made with the {name} {has}, not {given}. Leave {name}= out."
            )
    if backend is None and settings["backend"] not in BACKENDS:  # stored data never chooses code to run
        raise InputError(
            f"the store {path} needs its backend, {settings['backend']}: pass that class (--store)"
        )
    if combiner is None and settings["combiner"] == FUNCTION:
        raise InputError(f"the store {path} was made with a function as its combiner: pass that as combiner=")
    kind = _message_type(settings)
    return kind, _combiner(settings["combiner"] if combiner is None else combiner, kind)
