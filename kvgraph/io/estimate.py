"""Tells from a look at large files how many edges they clearly hold, so that a full disk is foreseen."""

from __future__ import annotations

import os
from collections.abc import Callable

from kvgraph.io.parts import extension
from kvgraph.options import KIB, MIB

#: Smaller inputs are read as soon as they are estimated.
_LARGE = 16 * MIB
#: The places at which a text file is sampled, and the bytes that are read at each.
_SAMPLES = 8
_SAMPLE_BYTES = 64 * KIB
#: The rest of the input may have longer rows than the part that was looked at.
_MARGIN = 0.75


def least_edges(parts: list[str], count_rows: Callable[[str], int]) -> int:
    """Return a low estimate of the rows in some files, given a way to count those of the largest."""
    sizes = {part: os.path.getsize(part) for part in parts if os.path.isfile(part) and not extension(part)[1]}
    total = sum(sizes.values())
    if total < _LARGE:
        return 0
    largest = max(sizes, key=sizes.__getitem__)
    return int(count_rows(largest) * total / sizes[largest] * _MARGIN)


def estimate_lines(path: str) -> int:
    """Estimate a text file's lines from samples throughout it, as if all were like the longest."""
    size = os.path.getsize(path)
    with open(path, "rb") as file:
        samples = (
            os.pread(file.fileno(), _SAMPLE_BYTES, size * number // _SAMPLES) for number in range(_SAMPLES)
        )
        return int(size * min(sample.count(b"\n") / len(sample) for sample in samples))
