"""How a client, or a worker, asks the kvgraph agent on a worker for something."""

from __future__ import annotations

import pickle
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kvgraph.cluster.transport.communicator import WorkerLost

#: The name of the handler that takes requests on a worker.
REQUEST = "kvgraph_request"
#: Names something that workers hold: a client's id, and then numbers. Freeing it frees what it prefixes.
Key = tuple[Hashable, ...]


class Member(NamedTuple):
    """A worker process. One that is started again at the same address has another token."""

    address: str
    token: str
    host: str
    scratch: str | None
    #: The bytes at which Dask stops the worker, if it has a limit.
    memory_limit: int | None


class Entry(NamedTuple):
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
    #: Whether the run was parked for another team.
    parked: bool = False
    #: For each graph and result in the value: its header, and the weight of each partition held here.
    shards: list[tuple[dict[str, Any], dict[int, int]]] = field(default_factory=list)
    usage: dict[str, int] = field(default_factory=dict)


class Report(NamedTuple):
    """What a worker has to tell of a call."""

    notices: list[str]
    warnings: list[tuple[type[Warning], str]]
    #: The open progress lines by number: title, total, done, note.
    lines: dict[int, tuple[str, int | None, int, str]]
    #: The stage and superstep reached.
    position: tuple[int, int]
    outcome: Outcome | None


def request(member: Member, operation: str, *args: Any) -> dict[str, Any]:
    """The Dask message that calls one of the agent's methods."""
    return {"op": REQUEST, "token": member.token, "body": pickle.dumps((operation, args), 5)}


def answer(member: Member, reply: Any) -> Any:
    """What the method returned. Any other reply comes from a process that is not this member."""
    if not isinstance(reply, dict) or "body" not in reply:
        raise WorkerLost(member.address)
    value, error = pickle.loads(reply["body"])
    if error:
        raise error
    return value
