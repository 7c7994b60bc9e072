"""What a store's folder records of the arguments that it was made with, and whether others agree."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from kvgraph.arrays.items import ItemType
from kvgraph.arrays.message_types import from_record, recorded
from kvgraph.errors import InputError
from kvgraph.options import BACKENDS
from kvgraph.storage.backends import backend_name

#: What a folder records of a combiner that is a function. Its messages are kept uncombined.
FUNCTION = "a function"
_COMPRESSIONS = ("lz4", "snappy", "zstd")


def asked_settings(
    backend: Any, ids: str | None, kind: ItemType | None, combiner: Any, compression: str | None
) -> dict[str, Any]:
    """Return the arguments that were given, as a folder records them."""
    given = {
        "backend": None if backend is None else backend_name(backend),
        "ids": ids,
        "message": None if kind is None else recorded(kind),
        "combiner": FUNCTION if callable(combiner) else combiner,
        "compression": compression,
    }
    return {name: value for name, value in given.items() if value is not None}


def new_settings(asked: dict[str, Any]) -> dict[str, Any]:
    """Return the settings of a new store: those that were asked for, and the defaults."""
    defaults = asked_settings("file", "int64", ItemType.parse("float64"), None, None)
    settings = {"combiner": None, "compression": None} | defaults | asked
    backend = settings["backend"]
    compression = settings["compression"]
    if backend == "memory":
        raise InputError('the memory backend cannot take path=: use "file", "lmdb" or "rocksdb"')
    if compression not in (None, *_COMPRESSIONS):
        raise InputError(f"compression must be one of {', '.join(_COMPRESSIONS)}, not {compression!r}")
    if compression and backend in ("file", "lmdb"):
        raise InputError(f"the {backend} backend does not compress: use rocksdb")
    return settings


def check_agreement(path: Path, settings: dict[str, Any], asked: dict[str, Any]) -> None:
    """Raise unless the arguments agree with a store's settings, and give all that a folder cannot record."""
    for name, given in asked.items():
        has = settings[name]
        if name == "message":
            has = from_record(has)
            given = from_record(given)
        # A class of the user's is known by its name alone, since a script's module has another when imported.
        same_class = name == "backend" and ":" in given and has.endswith(given[given.index(":") :])
        if has != given and not same_class:
            raise InputError(
                f"the store {path} was made with the {name} {has}, not {given}. Leave {name}= out."
            )
    if (
        "backend" not in asked and settings["backend"] not in BACKENDS
    ):  # stored data never chooses code to run
        raise InputError(
            f"the store {path} needs its backend, {settings['backend']}: pass that class (--store)"
        )
    if "combiner" not in asked and settings["combiner"] == FUNCTION:
        raise InputError(f"the store {path} was made with a function as its combiner: pass that as combiner=")
