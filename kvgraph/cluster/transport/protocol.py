"""How a client, or a worker, asks the kvgraph agent on a worker for something."""

from __future__ import annotations

import pickle
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kvgraph.errors import ClusterError

#: The name of the handler that takes requests on a worker.
REQUEST = "kvgraph_request"
#: Names something that workers hold: a client's id, and then numbers. Freeing it frees what it prefixes.
Key = tuple[Hashable, ...]


class WorkerLost(ClusterError):
    """A worker has died or cannot be reached. Its argument is the worker's address."""

    def __str__(self) -> str:
        return f"the worker at {self.args[0]} has died or cannot be reached"


class Member(NamedTuple):
    """A worker process. One that is started again at the same address has another token."""

    address: str
    token: str
    host: str
    scratch: str | None
    #: The bytes at which Dask stops the worker, if it has a limit.
    memory_limit: int | None


class BlockRef(NamedTuple):
    """Where a block can be fetched."""

    member: Member
    server: Key
    number: int
    layout: Any


@dataclass
class Outcome:
    """How a call ended on one worker."""

    #: The pickled value, or the pickled error.
    value: bytes = b""
    error: bytes | None = None
    #: Whether the run was suspended, to migrate to another set of workers.
    suspended: bool = False
    #: For each graph and result in the value: its header, and the weight of each partition held here.
    shards: list[tuple[dict[str, Any], dict[int, int]]] = field(default_factory=list)
    usage: dict[str, Any] = field(default_factory=dict)


class Report(NamedTuple):
    """A worker's log output and progress since the last poll, and its outcome once the call has ended."""

    notices: list[str]
    logged: list[str]
    warnings: list[tuple[type[Warning], str]]
    #: The open progress lines by number: title, total, done, note.
    lines: dict[int, tuple[str, int | None, int, str]]
    #: The stage and superstep reached.
    position: tuple[int, int]
    outcome: Outcome | None


def request(member: Member, operation: str, *args: Any) -> dict[str, Any]:
    """Return the Dask message that calls one of the agent's methods."""
    return {"op": REQUEST, "token": member.token, "body": pickle.dumps((operation, args), 5)}


def answer(member: Member, reply: Any) -> Any:
    """Return the method's value, or raise its error. A reply with no body is from another process."""
    if not isinstance(reply, dict) or "body" not in reply:
        raise WorkerLost(member.address)
    value, error = pickle.loads(reply["body"])
    if error:
        raise error
    return value
