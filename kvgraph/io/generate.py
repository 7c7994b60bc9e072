"""Seeded random graphs of any size, as streams.

Edge number i is a function of the seed and i alone. So the output does not depend on the threads or
the budget, and nothing has to be remembered.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Unpack

import numpy as np

from kvgraph.arrays.splitmix import splitmix64
from kvgraph.compiler.kernels import inlined, kernel
from kvgraph.errors import InputError
from kvgraph.graph.build.source import EdgeBatch, Source
from kvgraph.graph.partitioning import MAX_VERTICES
from kvgraph.io.settings import ReadContext, ReadSettings
from kvgraph.options import Options, RunOptions, whole_number
from kvgraph.runtime.threads import ordered_map

#: R-MAT leaves many of its ids unused, so the graph of this scale is still within the limit on vertices.
MAX_SCALE = MAX_VERTICES.bit_length()

# Graph500's chances for the four quadrants are 0.57, 0.19, 0.19 and 0.05. These are their running
# sums, as limits on 16 random bits.
_A, _AB, _ABC = (np.uint64(round(total * 65536)) for total in (0.57, 0.76, 0.95))
_ONE = np.uint64(1)
#: Beyond this, the count of random words that the edges use would pass int64.
_MAX_EDGES = 1 << 58
#: What an edge takes in a batch: two ids and a weight.
_EDGE_BYTES = 24
#: The most edges in a batch.
_BATCH_EDGES = 1 << 18


def rmat(
    scale: int,
    edge_factor: int = 16,
    *,
    seed: int = 0,
    weights: bool = False,
    directed: bool = True,
    **run_options: Unpack[RunOptions],
) -> Source:
    """Return an R-MAT graph with Graph500's parameters: `edge_factor * 2**scale` edges in random order.

    Ids are below `2**scale`, shuffled so that they say nothing of the degree. Loops and parallel edges
    are kept, and an id that no edge has is no vertex. Weights are uniform in (0, 1].
    """
    scale = whole_number(scale, "scale", 1)
    edge_factor = whole_number(edge_factor, "edge_factor", 1)
    if scale > MAX_SCALE:
        raise InputError(
            f"scale is the logarithm of the number of ids and at most {MAX_SCALE}, not {scale}: "
            f"the limit is {MAX_VERTICES:,} vertices"
        )
    details = {"format": "rmat", "scale": scale, "edge_factor": edge_factor, "seed": seed}
    return _generated(
        edge_factor << scale, partial(_rmat_edges, scale), weights, directed, details, run_options
    )


def uniform(
    vertices: int,
    degree: int = 16,
    *,
    seed: int = 0,
    weights: bool = False,
    directed: bool = True,
    **run_options: Unpack[RunOptions],
) -> Source:
    """Return a graph whose vertices 0 to `vertices - 1` each have `degree` edges, to random targets.

    >>> next(iter(uniform(3, 2).batches)).sources.tolist()
    [0, 0, 1, 1, 2, 2]
    """
    vertices = whole_number(vertices, "vertices", 1)
    degree = whole_number(degree, "degree", 1)
    if vertices > MAX_VERTICES:
        raise InputError(f"cannot generate {vertices:,} vertices: the limit is {MAX_VERTICES:,}")
    details = {"format": "uniform", "vertices": vertices, "degree": degree, "seed": seed}
    return _generated(
        vertices * degree, partial(_uniform_edges, vertices, degree), weights, directed, details, run_options
    )


def _generated(
    edges: int,
    fill: Callable[[np.ndarray, int, np.ndarray, np.ndarray], None],
    weights: bool,
    directed: bool,
    details: dict[str, Any],
    run_options: RunOptions,
) -> Source:
    if edges >= _MAX_EDGES:
        raise InputError(f"cannot generate {edges:,} edges")
    details["seed"] = whole_number(details["seed"], "seed", 0)
    # One key for the edges, one for the weights, and three to shuffle the ids.
    keys = np.random.SeedSequence(details["seed"]).generate_state(5, np.uint64)
    ctx = ReadContext(ReadSettings(), Options().updated(**run_options))
    step = min(ctx.batch_bytes // _EDGE_BYTES, _BATCH_EDGES)

    def batch(start: int) -> EdgeBatch:
        sources, targets = np.empty((2, min(step, edges - start)), np.int64)
        fill(keys, start, sources, targets)
        attributes = {"weight": np.empty(len(sources))} if weights else {}
        if weights:
            _weights(keys, start, attributes["weight"])
        return EdgeBatch(sources, targets, attributes)

    return Source(
        ordered_map(batch, range(0, edges, step), ctx.options.workers), directed, details, least_edges=edges
    )


@inlined
def _shuffled(vertex: Any, scale: int, keys: np.ndarray) -> Any:
    """Return a bijection of `scale` bits, made of sums, products with odd numbers and shifted xors."""
    mask = (_ONE << np.uint64(scale)) - _ONE
    for turn in range(2, 5):
        vertex = ((vertex + (keys[turn] >> np.uint64(20))) * (keys[turn] | _ONE)) & mask
        vertex ^= vertex >> np.uint64((scale + 1) // 2)
    return vertex


@kernel
def _rmat_edges(scale: int, keys: np.ndarray, start: int, sources: np.ndarray, targets: np.ndarray) -> None:
    words = (scale + 3) // 4  # a random word decides four bits of each id; those to spare are masked off
    for i in range(len(sources)):
        source = target = np.uint64(0)
        for word in range(words):
            bits = splitmix64(keys[0], (start + i) * words + word)
            for quarter in range(4):
                draw = (bits >> np.uint64(16 * quarter)) & np.uint64(0xFFFF)
                # The source's bit is set in quadrants C and D, and the target's in B and D. No branch is
                # used, since random draws would defeat its prediction.
                lower = np.uint64(draw >= _AB)
                source = (source << _ONE) | lower
                target = (target << _ONE) | (np.uint64(draw >= _A) ^ lower ^ np.uint64(draw >= _ABC))
        sources[i] = _shuffled(source, scale, keys)
        targets[i] = _shuffled(target, scale, keys)


@kernel
def _uniform_edges(
    vertices: int, degree: int, keys: np.ndarray, start: int, sources: np.ndarray, targets: np.ndarray
) -> None:
    for i in range(len(sources)):
        sources[i] = (start + i) // degree
        targets[i] = splitmix64(keys[0], start + i) % np.uint64(vertices)


@kernel
def _weights(keys: np.ndarray, start: int, weights: np.ndarray) -> None:
    for i in range(len(weights)):
        weights[i] = ((splitmix64(keys[1], start + i) >> np.uint64(11)) + _ONE) * 2.0**-53
