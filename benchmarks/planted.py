"""A graph with planted communities of 30 to 5,000 vertices, skewed degrees and shuffled ids."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.data import made
from benchmarks.meter import expect

#: The share of the edges that lead to a vertex anywhere, and the edges drawn for each vertex.
MIXING, DRAWS = 0.27, 10
_STRETCH = 1 << 20


def batches(count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield sources and targets, without loops. Repeats are dropped, which raises the mixing to about 30%."""
    random = np.random.default_rng(1)
    sizes = (random.uniform(5000**-0.5, 30**-0.5, count // 30 + 1) ** -2).astype(int)
    bounds = np.unique(np.minimum(np.cumsum([0, *sizes]), count))
    pull = np.cumsum([0, *np.minimum(1 + random.pareto(2, count), 100)])
    ids = random.permutation(count).astype(np.int32)

    def draw(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return pull.searchsorted(random.uniform(pull[low], pull[high]), "right") - 1

    cuts = np.unique(bounds[bounds.searchsorted([*range(0, count, _STRETCH), count])])
    for first, stop in itertools.pairwise(cuts):
        sources = np.sort(draw(np.full((stop - first) * DRAWS, first), np.array(stop)))
        home, away = bounds.searchsorted(sources, "right"), random.random(len(sources)) < MIXING
        targets = draw(np.where(away, 0, bounds[home - 1]), np.where(away, count, bounds[home]))
        pairs = np.minimum(sources, targets) << 32 | np.maximum(sources, targets)
        pairs = np.sort(pairs[sources != targets])
        pairs = random.permutation(pairs[np.diff(pairs, prepend=-1) != 0])
        yield ids[pairs >> 32], ids[pairs & 0xFFFFFFFF]


def arrays(folder: Path | str, count: int) -> dict[str, np.ndarray]:
    """Return the sources, the targets, and a score from 0 to 1 for each edge. The ids are 0 to `count`."""

    def make(path: Path) -> None:
        sources, targets = map(np.concatenate, zip(*batches(count), strict=True))
        np.savez(path, sources=sources, targets=targets, scores=np.random.default_rng(2).random(len(sources)))

    return dict(np.load(made(Path(folder, f"planted{count}.npz"), make, 160 * count)))


def saved(folder: Path | str, count: int, weighted: bool = False) -> Path:
    """Return a saved graph of those edges, undirected. Without weights it is built from a stream."""
    import pyarrow as pa

    import kvgraph as kg

    def make(path: Path) -> None:
        schema = pa.schema({"source": pa.int32(), "target": pa.int32()})
        edges = pa.RecordBatchReader.from_batches(
            schema, (pa.record_batch(list(b), schema) for b in batches(count))
        )
        if weighted:
            edges = pa.table(list(arrays(folder, count).values()), ["source", "target", "weight"])
        kg.read(edges, directed=False, vertices=np.arange(count), memory="2GB").save(path)

    return made(Path(folder, f"planted{count}{'w' * weighted}.kvg"), make, 400 * count)


def checked_modularity(graph: Any, result: Any) -> float:
    """Return the modularity of a result by NumPy, which must be what the result says."""
    labels, inner, volumes = result.values, 0, np.zeros(graph.num_vertices)
    for batch in graph.edges(indexes=True):
        ends = [labels[column.to_numpy()] for column in batch.columns]
        inner += np.count_nonzero(ends[0] == ends[1])
        np.add.at(volumes, np.concatenate(ends), 0.5 / graph.num_edges)
    score = float(inner / graph.num_edges - volumes @ volumes)
    expect(abs(score - result.aggregated["modularity"]) < 1e-9, "the modularity")
    return score
