"""What every route does for the superstep loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Set

from kvgraph.engine.delivery.channels import DIRECT, ROUTED
from kvgraph.engine.delivery.inbox import Inbox
from kvgraph.engine.delivery.mail import Mail
from kvgraph.engine.delivery.plan import Plan
from kvgraph.storage.allocator import Block


class Delivery:
    """One superstep's delivery. This class serves a superstep without broadcasts, and each route extends it.

    After `send`, the loop shares `tasks` out among threads. Each turns its range of them into `inboxes`.
    """

    def __init__(self, mail: Mail, plan: Plan) -> None:
        self._mail = mail
        self._plan = plan

    def send(self) -> None:
        """Take the broadcasts out of the PENDING channels. All workers do so together."""

    def tasks(self, awake: Set[int]) -> list[int]:
        """Return the first partition of each task, ascending. `awake` are those with an awake vertex."""
        return sorted(awake | self._mail.channels.waiting(DIRECT, ROUTED))

    def inboxes(self, tasks: Iterator[int]) -> Iterator[Inbox]:
        """Yield an inbox for each partition of some tasks that has a message or an awake vertex."""
        for partition in tasks:
            yield Inbox(self._mail, self._plan, partition)

    def read_ahead(self, partition: int, blocks_of: Callable[[int], Iterable[Block]]) -> None:
        """Start reading for the partitions after this one, if the route knows that they will be computed.

        `blocks_of(partition)` are the blocks that the program will read there.
        """
