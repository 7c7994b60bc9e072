"""`v.random()`: a hash of the seed, vertex, superstep and draw, so that it needs no state."""

from __future__ import annotations

import numpy as np

from kvgraph.arrays.splitmix import splitmix64
from kvgraph.compiler.kernels import inlined


@inlined
def uniform(seed: int, index: int, superstep: int, draw: int) -> float:
    """Return a float in [0, 1), by rounds of SplitMix64's finaliser. It overflows on purpose."""
    bits = np.uint64(0)
    for word in (seed, index, superstep, draw):
        bits = splitmix64(bits + np.uint64(word), 1)
    return float(bits >> np.uint64(11)) / 9007199254740992.0
