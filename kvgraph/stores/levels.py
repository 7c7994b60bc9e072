"""A durable partition as a stack of levels, oldest first: a log-structured merge tree (O'Neil et al., 1996).

A commit adds a level, and merges into it the newest levels that are less than twice its size. So a
partition has a logarithmic number of levels, and a message is rewritten a logarithmic number of times.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kvgraph.arrays.items import Batch, ItemType
from kvgraph.stores.merging import selected
from kvgraph.stores.runs import Ids
from kvgraph.stores.tables import DurableRun

#: A run of tombstones has one such message for each id.
TOMBSTONE = ItemType(np.dtype(np.uint8))
_SIZE_RATIO = 2


class Level(NamedTuple):
    """Tombstones, which clear their vertices in older levels; then messages. Either may be missing."""

    tombstones: DurableRun | None
    messages: DurableRun | None

    @property
    def nbytes(self) -> int:
        return sum(run.facts.nbytes for run in self if run)


@dataclass
class Stack:
    """A partition's levels, and what has happened to them since the last commit."""

    levels: tuple[Level, ...] = ()
    #: How many messages the levels stand for, and how many in them have been cleared.
    count: int = 0
    dead: int = 0
    #: The ascending ids that have been cleared since the last commit.
    cleared: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    #: The ordering key of the first add since the last commit.
    key: int | None = None
    #: Whether the next commit is to merge all levels.
    compacting: bool = False

    @property
    def runs(self) -> list[DurableRun]:
        return [run for level in self.levels for run in level if run]

    def kept_levels(self, size: int, least: int) -> int:
        """Return how many levels stay when one of `size` bytes comes. None under `least` bytes does."""
        stored = sum(level.messages.facts.messages for level in self.levels if level.messages)
        kept = 0 if self.compacting or 2 * self.dead >= stored else len(self.levels)
        while kept and self.levels[kept - 1].nbytes <= max(_SIZE_RATIO * size, least):
            kept -= 1
            size += self.levels[kept].nbytes
        return kept

    def surviving(self, ids: Ids, size: int, first: int = 0) -> list[tuple[int | None, Iterator[Batch]]]:
        """Return each level's key and messages for some ids, from `first` on, less what was cleared later."""
        return [
            (run.facts.key, _without(run.read(ids, size), self.levels[number + 1 :], self.cleared, size))
            for number, (_, run) in enumerate(self.levels)
            if run and number >= first
        ]


def tombstones(ids: np.ndarray) -> Batch:
    return Batch(ids, np.arange(len(ids) + 1), np.zeros(len(ids), TOMBSTONE.dtype))


def _without(
    batches: Iterator[Batch], newer: Sequence[Level], cleared: np.ndarray, size: int
) -> Iterator[Batch]:
    for batch in batches:
        dead = [cleared[cleared.searchsorted(batch.ids[0]) : cleared.searchsorted(batch.ids[-1], "right")]]
        dead += [found.ids for run, _ in newer if run for found in run.read(batch.ids, size)]
        if any(map(len, dead)):
            batch = selected(batch, ~np.isin(batch.ids, np.concatenate(dead)))
        yield from [batch] if len(batch.ids) else []
