"""Which draft a call works on: a writer's, with its transactions and commits, or a reader's."""

from __future__ import annotations

import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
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
#: The seconds after which a waiting writer looks again. Ctrl-C may have kept a transaction from waking it.
_LONGEST_WAIT = 1.0


class Session(ABC):
    """A store from its opening to its closing."""

    is_closed = False

    @abstractmethod
    def draft(self) -> Draft:
        """Return what the caller sees."""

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
        self.is_closed = True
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


class _Transaction:
    """A transaction's block. Its `draft` is None once it has ended."""

    def __init__(self, outer: _Transaction | None, draft: Draft) -> None:
        self.outer = outer
        self.draft: Draft | None = draft
        self.thread = threading.get_ident()


class Writer(Session):
    """Callers take turns to write. A transaction has a draft of its own, which replaces the shared one.

    A transaction belongs to a `contextvars` context, since asyncio tasks share a thread. No lock is held
    across its block, since a generator may leave the block on another thread.
    """

    def __init__(self, setting: StoreSetting, commit: Commit | None) -> None:
        self._setting = setting
        #: Whoever changes the store holds this for the call, and begins with `wait_to_write`.
        self.turn = threading.RLock()
        self._ended = threading.Condition(self.turn)
        self._shared = Draft(setting, commit)
        #: The open transactions, outermost first.
        self._open: list[_Transaction] = []
        #: The last transaction that the caller has entered, or has inherited from whoever started its task.
        self._entered: ContextVar[_Transaction | None] = ContextVar("transaction", default=None)

    def draft(self) -> Draft:
        return self._draft_in(self._entered.get())

    def wait_to_write(self) -> None:
        """Wait until no transaction but the caller's is open. Raise if the store cannot be written."""
        self._check_can_write()
        if self._open:
            self._wait_for_others()
            self._check_can_write()

    @contextmanager
    def transaction(self, commits: bool) -> Iterator[None]:
        """Make the changes in a block all or none. The outermost transaction commits them if it `commits`."""
        transaction = None
        token = None
        try:
            with self.turn:
                self.wait_to_write()
                transaction = _Transaction(self._callers_transaction(), self.draft().copy())
                token = self._entered.set(transaction)
                self._open.append(transaction)
            yield
            with self.turn:
                self._keep(transaction, commits)
                self._end(transaction)
                if commits and not transaction.outer:
                    self._tidy()
        finally:
            if transaction in self._open:
                self._end(transaction)
            if token:
                with suppress(ValueError):  # the block may be left in another context
                    self._entered.reset(token)

    def commit(self) -> None:
        with self.turn:
            self.wait_to_write()
            self._refuse_in_a_transaction()
            self._commit(self._shared)
            self._tidy()

    def rollback(self) -> None:
        with self.turn:
            self.wait_to_write()
            self.draft().discard()
            if self._open:
                transaction = self._open[-1]
                transaction.draft = self._draft_in(transaction.outer).copy()
            else:
                self._shared = self._committed()
            self._setting.space.sweep()

    def compact(self, partition: int | None) -> None:
        with self.turn:
            self.wait_to_write()
            # The draft has no name here, or its commit would keep the replaced runs from being dropped.
            self._compact(self.draft().partitions() if partition is None else [partition])

    def close(self, commit: bool) -> None:
        with self.turn:
            self._wait_for_others(may_refuse=False)
            self.is_closed = True
            self._shared.discard()
            self._shared = Draft(self._setting, None)

    def _check_can_write(self) -> None:
        if self.is_closed:
            raise InputError("the store is closed")

    def _draft_in(self, transaction: _Transaction | None) -> Draft:
        """Return the draft of a transaction, or else of the nearest open one around it, or the shared one."""
        while transaction:
            draft = transaction.draft
            if draft:
                return draft
            transaction = transaction.outer
        return self._shared

    def _callers_transaction(self) -> _Transaction | None:
        transaction = self._entered.get()
        while transaction and not transaction.draft:
            transaction = transaction.outer
        return transaction

    def _wait_for_others(self, may_refuse: bool = True) -> None:
        """Wait for others' transactions. One of another task on this thread could never end meanwhile."""
        while self._open and self._open[-1] is not self._callers_transaction():
            if self._open[-1].thread != threading.get_ident():
                self._ended.wait(_LONGEST_WAIT)
            elif may_refuse:
                raise InputError(
                    "another task on this thread has a transaction open, and waiting for it would block it. "
                    "Do not await inside a transaction, or have the tasks that write share an asyncio.Lock."
                )
            else:
                return

    def _refuse_in_a_transaction(self) -> None:
        if self._open:
            raise InputError("a transaction commits when its block ends: do not commit or close inside it")

    def _keep(self, transaction: _Transaction, commits: bool) -> None:
        """Hand a transaction's changes on to the one around it, or to the store."""
        self._check_can_write()
        draft = transaction.draft
        if draft is None or transaction is not self._open[-1]:
            raise InputError(
                "a transaction ended before one that began inside it, so both are undone. "
                "Do not yield inside a transaction."
            )
        if transaction.outer:
            transaction.outer.draft = draft
        elif commits:
            self._commit(draft)
        else:
            self._shared = draft

    def _end(self, transaction: _Transaction) -> None:
        """End a transaction and any that are open inside it, and drop the changes that were not kept."""
        with self.turn:
            kept = self._draft_in(transaction.outer)
            while transaction in self._open:
                innermost = self._open[-1]
                if innermost.draft and innermost.draft is not kept:
                    innermost.draft.discard()
                innermost.draft = None
                self._open.pop()
            self._ended.notify_all()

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

    def _check_can_write(self) -> None:
        super()._check_can_write()
        if os.getpid() != self._pid:
            raise InputError(f"a forked process cannot write to its parent's store {self._path}")

    def close(self, commit: bool) -> None:
        if self.is_forked:  # the turn may belong to a thread that the fork has left behind
            self.turn = threading.RLock()
            self._open = []
        with self.turn:
            commit = commit and not (self.is_forked or self.is_closed)
            if commit:
                self.wait_to_write()
                self._refuse_in_a_transaction()  # which leaves the store open
            else:
                self._wait_for_others(may_refuse=False)
            try:
                if commit:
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
            if partition in changed or self._open:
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
