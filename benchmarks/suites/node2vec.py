"""node2vec's walks, against plain ones on the same graph."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect
from benchmarks.suites.analysis import simple_pairs

_LENGTH = 40
#: p and q. The first are the plain walks, and the last is the slowest corner of the paper's grid.
_BIASES = [(1, 1), (0.5, 2), (2, 0.5), (4, 0.25), (0.25, 4)]
#: The walks in which one step is checked.
_CHECKED = 3000


def run(bench: Bench) -> dict[str, list[Row]]:
    edges = simple_pairs(bench.data, "rmat", bench.pick(9, 20))
    found = bench.must(walks, edges=edges, rounds=bench.pick(1, 3))["times"]
    rows = []
    for (p, q), seconds in zip(_BIASES, found, strict=True):
        ratio = seconds / found[0]
        if (p, q) != _BIASES[0]:
            bench.at_most(f"Walks with p={p} and q={q}, against plain ones", ratio, 4)
        rows.append({"p": p, "q": q, "Seconds": seconds, "Against plain walks": ratio})
    return {"node2vec": rows}


def walks(meter: Meter, edges: str, rounds: int) -> Row:
    import kvgraph as kg

    def walked(graph: kg.Graph, p: float, q: float) -> Any:
        return kg.random_walks(graph, _LENGTH, p=p, q=q).emitted.to_arrow()

    ends = np.load(edges)
    graph = kg.Graph.from_edges(*ends, directed=False, threads=2, scratch=meter.scratch)
    for p, q in _BIASES[:2]:  # to load the kernels
        walked(kg.Graph.from_edges(*ends[:, :1000], directed=False), p, q)
    times = []
    samples = []
    for p, q in _BIASES:
        table = meter.median_of(rounds, partial(walked, graph, p, q))
        times.append(meter.row["seconds"])
        paths = table["walk"].combine_chunks().flatten().to_numpy().reshape(-1, _LENGTH)
        samples.append(paths[:: max(len(paths) // _CHECKED, 1), -3:].copy())
    meter.stop()
    keys = np.sort(np.concatenate([ends[0] << 32 | ends[1], ends[1] << 32 | ends[0]]))
    for (p, q), steps in zip(_BIASES, samples, strict=True):
        _check(keys, steps, p, q)
    return {"times": times}


def _check(keys: np.ndarray, steps: np.ndarray, p: float, q: float) -> None:
    """Compare how many steps go back, stay near and go further with what the exact rule expects."""

    def neighbors(vertex: int) -> np.ndarray:
        return keys[keys.searchsorted(vertex << 32) : keys.searchsorted((vertex + 1) << 32)] & 0xFFFFFFFF

    found = np.zeros(3)
    expected = np.zeros(3)
    for previous, current, following in steps.tolist():
        targets = neighbors(current)
        expect(following in targets, "every step is an edge")
        kinds = np.where(targets == previous, 0, np.where(np.isin(targets, neighbors(previous)), 1, 2))
        masses = np.bincount(kinds, minlength=3) * [1 / p, 1, 1 / q]
        expected += masses / masses.sum()
        found[kinds[targets.searchsorted(following)]] += 1
    for count, mean in zip(found, expected, strict=True):
        expect(abs(count - mean) <= 4 * math.sqrt(mean) + 2, f"the steps' frequencies with p={p} and q={q}")
