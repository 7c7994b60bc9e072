"""`open_store`: a scratch store, or the durable one in a folder."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from kvgraph.arrays.message_types import from_record, parse_message
from kvgraph.errors import InputError
from kvgraph.options import Options, RunOptions
from kvgraph.storage import folder
from kvgraph.storage.backend import Backend
from kvgraph.storage.backends import backend_class, backend_name
from kvgraph.storage.budget import Budget
from kvgraph.storage.connection import Connection
from kvgraph.stores.commit_log import CommitLog
from kvgraph.stores.commits import Commit
from kvgraph.stores.folding import Folding
from kvgraph.stores.ids import id_type_named
from kvgraph.stores.levels import StoreSetting
from kvgraph.stores.scratch import ScratchSpace
from kvgraph.stores.sessions import DurableWriter, Follower, Reader, ScratchWriter, Session
from kvgraph.stores.settings import FUNCTION, asked_settings, check_agreement, new_settings
from kvgraph.stores.store import MessageStore, Origin


def open_store(
    backend: Any = None,
    *,
    path: str | os.PathLike[str] | None = None,
    readonly: bool = False,
    follow: bool = False,
    ids: str | None = None,
    message: Any = None,
    combiner: Any = None,
    compression: str | None = None,
    **options: Unpack[RunOptions],
) -> MessageStore:
    """Open a store on "file" (the default), "memory", "lmdb", "rocksdb" or a `Backend` class.

    Without `path` it is empty, and ends when it is closed. With one it lives in that folder, and is made
    there if the folder is missing or empty. A folder knows its backend, its `ids` (by default int64), its
    `message` type (by default float64), a named `combiner` and RocksDB's `compression`. With `follow` the
    store is read-only, and each read sees the newest commit.

    >>> with open_store("lmdb", message="int64", combiner="sum", memory="64MB") as store:
    ...     store.add(0, [7, -2, 7], [1, 2, 3])
    ...     [(vertex, messages.tolist()) for vertex, messages in store.read(0)]
    [(-2, [2]), (7, [4])]
    """
    if backend is None:
        backend = options.pop("store", None)
    given = Options().updated(**options)
    ids = None if ids is None else id_type_named(ids).name
    kind = None if message is None else parse_message(message)
    if path is None:
        if readonly or follow or compression:
            raise InputError("readonly=, follow= and compression= are for a store with a path=")
        settings = new_settings(asked_settings(None, ids, kind, combiner, None))
        setting = _setting(settings, combiner, given.updated(store=backend))
        copies_go_to = "file" if backend is None or backend_name(backend) == "memory" else backend
        origin = Origin(None, copies_go_to, None, None)
        return MessageStore(setting, id_type_named(settings["ids"]), ScratchWriter(setting), origin)

    path = Path(path).expanduser().absolute()
    asked = asked_settings(backend, ids, kind, combiner, compression)
    given = given.updated(store="file")  # for what waits to be committed
    if not (readonly or follow):
        return _open_for_writing(path, backend, asked, combiner, given)
    settings = _settings_in(path, asked)
    setting = _setting(settings, combiner, given)
    backend = backend or settings["backend"]
    connect = partial(_connect_reader, path, backend_class(backend), settings)
    session: Session = Follower(setting, connect) if follow else Reader(setting, connect)
    reopen: Callable[[], MessageStore] = partial(
        open_store, backend, path=path, readonly=True, follow=follow, combiner=combiner, **options
    )
    origin = Origin(path, backend, settings["compression"], reopen)
    return MessageStore(setting, id_type_named(settings["ids"]), session, origin)


def inspect_store(path: Path, verify: bool, **options: Unpack[RunOptions]) -> dict[str, Any]:
    """Return a folder's settings and counts. Neither they nor its check need a combiner's function."""
    backend = options.pop("store", None)
    settings = folder.read_settings(path) or {}
    unused = (lambda first, _: first) if settings.get("combiner") == FUNCTION else None
    with open_store(backend, path=path, readonly=True, combiner=unused, **options) as store:
        if verify:
            store.verify()
        return {**settings, "message": str(store.kind), **store.describe()}


def _open_for_writing(
    path: Path, backend: Any, asked: dict[str, Any], combiner: Any, options: Options
) -> MessageStore:
    expected = folder.read_settings(path) or new_settings(asked)
    check_agreement(path, expected, asked)
    setting = _setting(expected, combiner, options)  # bad arguments are refused before the folder changes
    with ExitStack() as held:
        held.enter_context(folder.as_writer(path))
        if not folder.read_settings(path):
            first_commit = partial(CommitLog.first, setting=setting, stacks={}, view=None)
            folder.create(path, backend_class(backend or "file"), new_settings(asked), first_commit)
        settings = _settings_in(path, asked)  # another writer may have made the store meanwhile
        setting = _setting(settings, combiner, options)
        backend = backend or settings["backend"]
        connection = Connection(path, backend_class(backend), False, settings["compression"])
        held.callback(connection.close)
        log = CommitLog(Commit.newest(connection, setting), setting)
        log.recover(partial(folder.upgrade_settings, path, settings))
        session = DurableWriter(setting, log, held)
    origin = Origin(path, backend, settings["compression"], None)
    return MessageStore(setting, id_type_named(settings["ids"]), session, origin)


def _settings_in(path: Path, asked: dict[str, Any]) -> dict[str, Any]:
    settings = folder.read_settings(path)
    if not settings:
        raise InputError(f"there is no store in {path}")
    check_agreement(path, settings, asked)
    return settings


def _setting(settings: dict[str, Any], combiner: Any, options: Options) -> StoreSetting:
    kind = from_record(settings["message"])
    spec = settings["combiner"] if combiner is None else combiner
    folding = None if spec is None else Folding(spec, kind)
    integer_ids = id_type_named(settings["ids"]).are_integers
    return StoreSetting(integer_ids, kind, folding, ScratchSpace(Budget(options)))


def _connect_reader(path: Path, backend: type[Backend], settings: dict[str, Any]) -> Connection:
    """A reader connects at each `refresh`, and by then the folder may hold another store."""
    found = folder.read_settings(path)
    if found != settings:
        fault = "has been replaced by one with other settings: open it again" if found else "has been removed"
        raise InputError(f"the store {path} {fault}")
    return Connection(path, backend, True, settings["compression"])
