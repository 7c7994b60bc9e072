"""Searches that follow only some of the edges: to stop at a limit, or to estimate the size of a whole one."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.patterns.lists import Spans
from kvgraph.algorithms.patterns.matches import Matches
from kvgraph.algorithms.patterns.steps import Intersect, Step

#: The column that says how many matches a walk stands for.
_WEIGHT = "weight()"


class Thinning:
    """The whole search, which follows every edge."""

    #: The columns that it adds to the matches, with their types.
    fields: tuple[tuple[str, np.dtype[Any]], ...] = ()

    def thin(self, partition: int, step: Step, matches: Matches, spans: Spans) -> tuple[Matches, Spans]:
        """Return the matches, and the part of each span to follow. `partition` is its first index."""
        return matches, spans

    def note(self, step: Step, matches: Matches, row_bytes: int) -> None:
        """Take note of matches that a `Move` or a `Finish` stores."""


class FirstEdges(Thinning):
    """Each step follows only its first `count` edges in each partition. No budget changes which those are."""

    def __init__(self, count: int) -> None:
        self._count = count
        #: The edges that each step has had before it, by partition.
        self._offered: Counter[tuple[int, Step]] = Counter()

    def thin(self, partition: int, step: Step, matches: Matches, spans: Spans) -> tuple[Matches, Spans]:
        lengths = spans.stops - spans.starts
        key = partition, step
        if isinstance(step, Intersect):
            # Which matches get here depends on the size of the sketch, so each has an allowance of its own.
            followed = np.minimum(lengths, self._count)
            self._offered[key] = max(self._offered[key], int(lengths.max()))
        else:
            before = self._offered[key] + lengths.cumsum() - lengths
            followed = np.clip(self._count - before, 0, lengths)
            self._offered[key] += int(lengths.sum())
        return matches, Spans(spans.starts, spans.starts + followed)

    def has_left_out(self, job: kg.Job) -> bool:
        """Return whether any worker has left out an edge."""
        most = np.array([max(self._offered.values(), default=0)])
        job.merge_across_workers(most, np.maximum)
        return bool(most[0] > self._count)


class RandomWalks(Thinning):
    """The first step follows a `share` of its edges, and each later one follows one for each match.

    A walk stands for the product of the choices that it had (Knuth, 1975).
    """

    fields = ((_WEIGHT, np.dtype(np.float64)),)

    def __init__(self, share: float, seed: int) -> None:
        self._share = share
        self._random = np.random.default_rng(seed)
        self._stored: list[tuple[Step, float]] = []

    def thin(self, partition: int, step: Step, matches: Matches, spans: Spans) -> tuple[Matches, Spans]:
        lengths = spans.stops - spans.starts
        if matches.has(_WEIGHT):
            followed = np.minimum(lengths, 1)
            weights = matches[_WEIGHT] * lengths
        else:
            followed = (lengths * self._share + self._random.random(matches.count)).astype(np.int64)
            followed = np.minimum(followed, lengths)
            weights = np.full(matches.count, 1 / self._share)
        starts = spans.starts + self._random.integers(lengths - followed + 1)
        return matches.with_columns({_WEIGHT: weights}), Spans(starts, starts + followed)

    def note(self, step: Step, matches: Matches, row_bytes: int) -> None:
        if matches.has(_WEIGHT):
            self._stored.append((step, matches[_WEIGHT].sum() * row_bytes))

    def most_bytes(self, job: kg.Job, steps: list[Step]) -> int:
        """Return the most bytes that any of the steps would store in the whole search, by this estimate."""
        sizes = np.zeros(len(steps))
        for step, size in self._stored:
            sizes[steps.index(step)] += size
        job.merge_across_workers(sizes, np.add)
        return int(sizes.max())
