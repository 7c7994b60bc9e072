"""Which draft a call works on: a writer's, with its transactions and commits, or a reader's."""

from __future__ import annotations

import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kvgraph.errors import InputError, KvgraphWarning, StorageError, warn_caller
from kvgraph.options import MIB
from kvgraph.storage.connection import Connection, close_if_owner
from kvgraph.stores.commit_log import CommitLog
from kvgraph.stores.commits import Commit
from kvgraph.stores.drafts import Draft
from kvgraph.stores.durable_runs import IndexCache
from kvgraph.stores.levels import Stack, StoreSetting

#: Freeing this many bytes is worth a commit of its own, at which the backend gives the space back.
_MUCH_GARBAGE = MIB


class Session(ABC):
    """A store from its opening to its closing."""

    @abstractmethod
    def draft(self) -> Draft:
        """Return what the calling thread sees."""

    def refresh(self) -> None:  # noqa: B027 - a writer is at the newest commit already
        """Move on to the newest commit."""

    @abstractmethod
    def close(self, commit: bool) -> None:
        """Free everything. A writer with a path commits first, if asked to."""


class Reader(Session):
    """Stays at one commit until `refresh`. `connect()` opens the backend."""

    def __init__(self, setting: StoreSetting, connect: Callable[[], Connection]) -> None:
        self._setting = setting
        self._connect = connect
        #: An earlier connection lasts for as long as reads through it do.
        self._connections: weakref.WeakSet[Connection] = weakref.WeakSet()
        self._draft: Draft | None = None
        self.refresh()

    def draft(self) -> Draft:
        assert self._draft is not None
        return self._draft

    def refresh(self) -> None:
        self._draft = Draft(self._setting, self._newest(self._connect()))

    def close(self, commit: bool) -> None:
        with ExitStack() as cleanup:
            for connection in self._connections:
                cleanup.callback(connection.close)
            self._draft = Draft(self._setting, None)

    def _newest(self, connection: Connection, cache: IndexCache | None = None) -> Commit:
        self._connections.add(connection)
        try:
            return Commit.newest(connection, self._setting, cache)
        except BaseException:
            connection.close()
            raise


class Follower(Reader):
    """Sees the newest commit at each read. Between reads it holds no snapshot of a database."""

    def refresh(self) -> None:
        commit = self._newest(self._connect())
        #: The newest commit that it has seen, without its snapshot, and that commit's state as it is stored.
        self._known = commit.through(None), commit.connection.packed_state(commit.snapshot)

    def draft(self) -> Draft:
        commit, packed_state = self._known
        connection = commit.connection
        if not connection.ordered:
            return Draft(self._setting, self._reopened_if_behind(commit))
        snapshot = connection.snapshot()
        newest = connection.packed_state(snapshot)
        if newest != packed_state:
            commit = commit.followed_by(*connection.unpacked_state(newest))
            self._known = commit, newest
        return Draft(self._setting, commit.through(snapshot))

    def _reopened_if_behind(self, commit: Commit) -> Commit:
        """Return the newest commit of a backend that shows only the one at which it was opened."""
        latest = commit.connection.latest()
        if latest is not None and latest <= commit.number:
            return commit
        if commit.connection.has_its_folder():
            self._known = self._newest(commit.connection.reopened(), commit.cache), None
        else:
            self.refresh()
        return self._known[0]


class Writer(Session):
    """Threads take turns to write. A transaction has a draft of its own, which replaces the shared one."""

    def __init__(self, setting: StoreSetting, commit: Commit | None) -> None:
        self._setting = setting
        #: Whoever changes the store holds this, for a call or for a whole transaction.
        self.turn = threading.RLock()
        self._shared = Draft(setting, commit)
        #: By thread, the draft of the transaction that is open, if one is.
        self._private: dict[int, Draft] = {}
        #: The drafts that the open transactions started from, outermost first.
        self._starts: list[Draft] = []
        self.is_closed = False

    def draft(self) -> Draft:
        return self._private.get(threading.get_ident(), self._shared)

    def check_writable(self) -> None:
        if self.is_closed:
            raise InputError("the store is closed")

    @property
    def in_transaction(self) -> bool:
        """Whether the thread whose turn it is has a transaction open."""
        return bool(self._starts)

    @contextmanager
    def transaction(self, commits: bool) -> Iterator[None]:
        """Make the changes in a block all or none. The outermost transaction commits them if it `commits`."""
        thread = threading.get_ident()
        with self.turn:
            self.check_writable()
            before = self.draft()
            depth = len(self._starts)
            try:
                self._private[thread] = before.copy()
                self._starts.append(before)
                yield
                self.check_writable()
                if depth:
                    before = self._private[thread]
                elif commits:
                    self._commit(self._private[thread])
                else:
                    self._shared = self._private[thread]
            finally:
                del self._starts[depth:]
                draft = self._private.pop(thread, before)
                if depth:
                    self._private[thread] = before
                if draft is not self.draft():
                    draft.discard()
                del draft, before
            if commits and not depth:
                self._tidy()

    def commit(self) -> None:
        with self.turn:
            self.check_writable()
            if self.in_transaction:
                raise InputError(
                    "a transaction commits when its block ends: do not commit or close inside it"
                )
            self._commit(self._shared)
            self._tidy()

    def rollback(self) -> None:
        with self.turn:
            self.check_writable()
            self.draft().discard()
            if self.in_transaction:
                self._private[threading.get_ident()] = self._starts[-1].copy()
            else:
                self._shared = self._committed()
            self._setting.space.sweep()

    def compact(self, partition: int | None) -> None:
        with self.turn:
            self.check_writable()
            # The draft has no name here, or its commit would keep the replaced runs from being dropped.
            self._compact(self.draft().partitions() if partition is None else [partition])

    def close(self, commit: bool) -> None:
        with self.turn:
            self.is_closed = True
            self.draft().discard()
            self._shared = Draft(self._setting, None)

    @abstractmethod
    def _commit(self, draft: Draft) -> None:
        """Commit a draft, and make what comes of it the shared one."""

    @abstractmethod
    def _committed(self) -> Draft:
        """Return a new draft without any uncommitted change."""

    @abstractmethod
    def _compact(self, partitions: list[int]) -> None: ...

    def _tidy(self) -> None:
        """Free what a commit has replaced."""
        self._setting.space.sweep()


class ScratchWriter(Writer):
    """The session of a store without a path. All that a commit does is to say how far a rollback goes."""

    def __init__(self, setting: StoreSetting) -> None:
        super().__init__(setting, None)
        self._last = Draft(setting, None)

    def commit(self) -> None:
        raise InputError("only a store that was opened with path= can commit")

    def close(self, commit: bool) -> None:
        super().close(commit)
        self._last = self._shared

    def _commit(self, draft: Draft) -> None:
        self._last = draft.copy()
        self._shared = draft

    def _committed(self) -> Draft:
        return self._last.copy()

    def _compact(self, partitions: list[int]) -> None:
        for partition in partitions:
            self.draft().compact(partition)
            self._setting.space.make_room()


class DurableWriter(Writer):
    """The session of the one writer of a folder. It takes over `held`, which has the folder's lock."""

    def __init__(self, setting: StoreSetting, log: CommitLog, held: ExitStack) -> None:
        super().__init__(setting, log.last)
        self._log = log
        self._path: Path = log.last.connection.path
        self._pid = os.getpid()
        self._unlock = weakref.finalize(self, close_if_owner, self._pid, held.pop_all())

    @property
    def is_forked(self) -> bool:
        return os.getpid() != self._pid

    def check_writable(self) -> None:
        super().check_writable()
        if os.getpid() != self._pid:
            raise InputError(f"a forked process cannot write to its parent's store {self._path}")

    def close(self, commit: bool) -> None:
        if self.is_forked:  # the turn may belong to a thread that the fork has left behind
            self.turn = threading.RLock()
        with self.turn:
            try:
                if commit and not (self.is_forked or self.is_closed):
                    self.commit()
            finally:
                super().close(commit)
                self._unlock()

    def warn_of_losses(self) -> None:
        """Say what is lost with a writer that was never closed. A forked child's copy of it loses nothing."""
        draft = self._shared
        if not self.is_forked and (draft.added or draft.cleared):
            warn_caller(
                f"the store {self._path} was never closed, so its uncommitted changes are lost "
                f"(messages added: {draft.added:,}, cleared: {draft.cleared:,}). "
                "Call commit() or close(), or use `with`.",
                KvgraphWarning,
            )

    def _commit(self, draft: Draft) -> None:
        stacks = {partition: draft.mergeable_stack(partition) for partition in draft.changed()}
        if stacks:
            self._log.commit(stacks, draft.commit, self._start_from)

    def _start_from(self, commit: Commit) -> None:
        self._shared = Draft(self._setting, commit)

    def _committed(self) -> Draft:
        return Draft(self._setting, self._log.last)

    def _compact(self, partitions: list[int]) -> None:
        """Commit the unchanged partitions as one run each. The next commit does so for the rest."""
        changed = set(self.draft().changed())
        settled: dict[int, Stack] = {}
        for partition in partitions:
            if partition in changed or self.in_transaction:
                self.draft().compact(partition)
            elif not self._log.last.stack(partition).is_compact:
                settled[partition] = self._log.last.stack(partition)._replace(compacting=True)
        if settled:
            self._log.commit(settled, self._log.last, self._go_on_from)
            self._tidy()

    def _go_on_from(self, commit: Commit) -> None:
        self._shared = self._shared.copy(commit)

    def _tidy(self) -> None:
        super()._tidy()
        if self._log.collect() >= _MUCH_GARBAGE:
            with suppress(StorageError):  # the commit before it stands
                self._log.commit({}, None, self._go_on_from)
