"""SplitMix64, the stateless random numbers behind `v.random()` and the graph generators."""

from __future__ import annotations

from typing import Any

import numpy as np

from kvgraph.compiler.kernels import inlined


@inlined
def splitmix64(seed: Any, counter: Any) -> Any:
    """Return output number `counter` for a uint64 seed, as a uint64. It overflows on purpose."""
    bits = seed + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inlined
def uniform(seed: int, index: int, superstep: int, draw: int) -> float:
    """Return the float in [0, 1) for `v.random()`: a hash of its arguments, so that it needs no state."""
    bits = np.uint64(0)
    for word in (seed, index, superstep, draw):
        bits = splitmix64(bits + np.uint64(word), 1)
    return float(bits >> np.uint64(11)) / 9007199254740992.0
