"""Working memory: what a thread holds while it sorts, parses or sends, as reservations that are added up.

The budget sets aside one and a half workspaces for each thread. Each use has its share of a workspace, in
the one table here. Where the reservations of all threads add up to more than was set aside, the excess is
taken from the buffer pool, and messages and blocks spill to make way.
"""

from __future__ import annotations

import enum
import sys
from collections.abc import Callable
from typing import Self


class Use(enum.Enum):
    """What working memory is for, and its share of a thread's workspace."""

    SEND = 1 / 2, "a thread's send buffers"
    POST = 1 / 16, "the send buffer for the broadcasts of the partition being computed"
    LOG = 1 / 4, "the send buffers of the mutation logs"
    SORT = 1 / 2, "a window of messages, with the copies that sorting it takes"
    MERGE = 1 / 2, "a block of each run that is being merged"
    FOLD = 1 / 3, "one message for each vertex of a partition"
    WAVE = 3 / 4, "the copies or folds of broadcasts for a wave of partitions"
    PROGRAM = 1 / 2, "a partition program's own arrays"
    STEP = 1, "the own arrays of a job's step"
    PARSE = 1 / 2, "chunks of the input on their way through the parser"
    ENCODE = 1, "a thread's share of the table of ids, or a bucket of ids that is being ranked"
    GATHER = 1 / 2, "edges that wait for their targets' values"
    ARRANGE = 1 / 4, "rows that are being put in order of their vertices"

    def __init__(self, share: float, holds: str) -> None:
        self.share = share


class Reservation:
    """The right to `size` bytes of working memory, until it is released or collected."""

    def __init__(self, size: int, count: Callable[[int], None]) -> None:
        self.size = size
        #: Called with each change in the bytes that are in use.
        self._count = count
        self._in_use = 0
        self.hold(size)

    def hold(self, size: int) -> None:
        """Say how much is in use, for a holder whose buffers come and go."""
        change = size - self._in_use
        self._in_use = size
        if change:
            self._count(change)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.hold(0)

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not exiting():
            self.hold(0)
