"""`v.random()`: a hash of the seed, vertex, superstep and draw, so that it needs no state."""

from __future__ import annotations

import numpy as np

from kvgraph.compiler.kernels import inlined


@inlined
def uniform(seed: int, index: int, superstep: int, draw: int) -> float:
    """A float in [0, 1), by rounds of SplitMix64's finaliser. It overflows on purpose."""
    bits = np.uint64(0)
    for word in (seed, index, superstep, draw):
        bits += np.uint64(word) + np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
    return float(bits >> np.uint64(11)) / 9007199254740992.0
