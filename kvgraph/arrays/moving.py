"""The kernels of `Ragged` and `Repeats`. They live apart, so that a store can be read without Numba."""

from __future__ import annotations

import numpy as np

from kvgraph.compiler.kernels import kernel, prefetch, raw_rows

_AHEAD = 8  # items that a gather prefetches


def gather(data: np.ndarray, starts: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    """Fill each `out[offsets[i]:offsets[i + 1]]` with the elements of `data` from `starts[i]` on."""
    _gather(raw_rows(data), starts, offsets, raw_rows(out))


@kernel
def _gather(data: np.ndarray, starts: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    for item in range(len(starts)):
        if item + _AHEAD < len(starts):
            prefetch(np.int64(data.ctypes.data) + starts[item + _AHEAD] * data.itemsize)
        to = offsets[item]
        start = starts[item]
        for position in range(offsets[item + 1] - to):
            out[np.uint64(to + position)] = data[np.uint64(start + position)]


@kernel
def expand(ids: np.ndarray, ends: np.ndarray, out: np.ndarray) -> None:
    """Mark the steps between ids, then add them up: a loop for each id would mispredict its end."""
    for group in range(1, len(ids)):
        out[ends[group - 1]] = ids[group] - ids[group - 1]
    current = np.int64(ids[0]) if len(ids) else np.int64(0)
    for position in range(len(out)):
        current += out[position]
        out[position] = current
