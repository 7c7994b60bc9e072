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
    """A search of the first edges alone. No budget changes which those are.

    Each `Propose` follows `proposals` edges in each partition. Which matches get to an `Intersect` depends on
    the size of the sketch, so there each match has an allowance of its own, of `repeats` parallel edges.
    """

    def __init__(self, proposals: int, repeats: int) -> None:
        self._proposals = proposals
        self._repeats = repeats
        #: The edges that each `Propose` has had before it, by partition.
        self._offered: Counter[tuple[int, Step]] = Counter()
        self._has_left_out = False

    def thin(self, partition: int, step: Step, matches: Matches, spans: Spans) -> tuple[Matches, Spans]:
        lengths = spans.stops - spans.starts
        if isinstance(step, Intersect):
            followed = np.minimum(lengths, self._repeats)
        else:
            before = self._offered[partition, step] + lengths.cumsum() - lengths
            followed = np.clip(self._proposals - before, 0, lengths)
            self._offered[partition, step] += int(lengths.sum())
        if (followed < lengths).any():
            self._has_left_out = True
        return matches, Spans(spans.starts, spans.starts + followed)

    def has_left_out(self, job: kg.Job) -> bool:
        """Return whether any worker has left out an edge."""
        return on_any_worker(job, self._has_left_out)


class RandomWalks(Thinning):
    """The first step follows a `share` of its edges, and each later one follows one for each match.

    A walk stands for the product of the choices that it had (Knuth, 1975).
    """

    fields = ((_WEIGHT, np.dtype(np.float64)),)

    def __init__(self, share: float, seed: int) -> None:
        self._share = share
        self._random = np.random.default_rng(seed)
        #: The bytes that the walks stand for, each time that a step stored some.
        self._stored: list[tuple[Step, float]] = []
        #: The partial matches that they stand for, each time that a step extended some.
        self._extended: list[float] = []

    def thin(self, partition: int, step: Step, matches: Matches, spans: Spans) -> tuple[Matches, Spans]:
        lengths = spans.stops - spans.starts
        if matches.has(_WEIGHT):
            self._extended.append(matches[_WEIGHT].sum())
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

    def partial_matches(self, job: kg.Job) -> float:
        """Return how many partial matches the whole search would extend, by this estimate."""
        total = np.array([sum(self._extended)], np.float64)
        job.merge_across_workers(total, np.add)
        return float(total[0])


def on_any_worker(job: kg.Job, holds: bool) -> bool:
    """Return whether any worker says that something holds. All must ask."""
    answer = np.array([holds])
    job.merge_across_workers(answer, np.logical_or)
    return bool(answer[0])
