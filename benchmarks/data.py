"""The benchmarks' graphs, made once, and their right answers, worked out without kvgraph's engine."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from benchmarks.meter import expect

DAMPING = 0.85


def made(path: Path, make: Callable[[Path], Any], size: float = 0) -> Path:
    """Make a file of about `size` bytes, unless it is there."""
    if not path.exists():
        if shutil.disk_usage(path.parent).free < size:
            raise SystemExit(f"{path} needs {size / 1e9:.1f} GB of free disk")
        make(path)
    return path


def rmat(folder: Path, scale: int, weights: bool = False) -> Path:
    """A text file of R-MAT edges with edge factor 16, ids shuffled and edges in random order."""
    from kvgraph.io import export, generate

    path = folder / f"rmat{scale}{'w' if weights else ''}.txt"
    source = generate.rmat(scale, seed=1, weights=weights)
    return made(path, lambda path: export.write_source(source, path), (40 if weights else 18) << scale << 4)


def uniform(folder: Path, vertices: int, degree: int, **how: bool) -> Path:
    """A saved graph whose vertices each have `degree` edges, to random targets."""
    import kvgraph as kg
    from kvgraph.io import generate

    path, source = (
        folder / f"uniform{vertices}x{degree}.kvg",
        generate.uniform(vertices, degree, seed=1, **how),
    )
    return made(path, lambda path: kg.read(source).save(path), 20 * vertices * degree)


def uniform_text(folder: Path, vertices: int) -> Path:
    """The same as a text file, with 16 edges for each vertex."""
    from kvgraph.io import export, generate

    path, source = folder / f"uniform{16 * vertices}.txt", generate.uniform(vertices, 16, seed=1)
    return made(path, lambda path: export.write_source(source, path), 30 * 16 * vertices)


def saved(text: Path) -> Path:
    import kvgraph as kg

    return made(text.with_suffix(".kvg"), lambda path: kg.read(text, memory="2GB").save(path))


def read_text(text: Path) -> Any:
    from pyarrow import csv

    with open(text) as file:
        separator = "\t" if "\t" in file.readline() else " "
    return csv.read_csv(
        text, csv.ReadOptions(autogenerate_column_names=True), csv.ParseOptions(delimiter=separator)
    )


def arrays(text: str | Path) -> dict[str, np.ndarray]:
    """Ascending ids, and sources, targets and any weights by index. The generated ids are small numbers."""

    def make(path: Path) -> None:
        sources, targets, *weights = (column.to_numpy() for column in read_text(Path(text)).columns)
        present = np.zeros(max(sources.max(), targets.max()) + 1, bool)
        present[sources] = present[targets] = True
        index = (np.cumsum(present) - 1).astype(np.int32)
        columns = dict(zip(["weights"], weights, strict=False))
        np.savez(path, ids=np.flatnonzero(present), sources=index[sources], targets=index[targets], **columns)

    return dict(np.load(made(Path(text).with_suffix(".npz"), make)))


def reference(text: str | Path, name: str, work: Callable[[dict[str, np.ndarray]], np.ndarray]) -> np.ndarray:
    """An answer by index, kept beside the graph."""
    path = Path(text).with_suffix(f".{name}.npy")
    answer: np.ndarray = np.load(made(path, lambda path: np.save(path, work(arrays(text)))))
    return answer


def busiest(text: str | Path) -> int:
    """The index of the vertex with the most out-edges."""
    return int(reference(text, "busiest", lambda graph: np.bincount(graph["sources"]).argmax()))


def busiest_id(text: str | Path) -> int:
    return int(reference(text, "busiest-id", lambda graph: graph["ids"][busiest(text)]))


def ranks(text: str | Path, iterations: int, share_sinks: bool = True) -> np.ndarray:
    """PageRank by LDBC's definition. GraphX instead lets the sinks' rank leak, and scales at the end."""

    def work(graph: dict[str, np.ndarray]) -> np.ndarray:
        return ranks_of(graph["sources"], graph["targets"], len(graph["ids"]), iterations, share_sinks)

    return reference(text, f"ranks{iterations}{'' if share_sinks else '-leaking'}", work)


def ranks_of(sources: Any, targets: Any, count: int, iterations: int, share_sinks: bool = True) -> np.ndarray:
    """`ranks`, for edges by index among `count` vertices."""
    degrees = np.bincount(sources, minlength=count)
    rank = np.full(count, 1 / count)
    for _ in range(iterations):
        received = np.bincount(targets, (rank / np.maximum(degrees, 1))[sources], count)
        sinks = rank[degrees == 0].sum() * share_sinks
        rank = (1 - DAMPING) / count + DAMPING * (received + sinks / count)
    return rank / rank.sum()


def check(text: str | Path, ids: Any, values: Any, expected: np.ndarray, tolerance: float = 1e-9) -> None:
    """Hold values by id, in any order, against an answer by index."""
    order = np.argsort(ids)
    expect(
        np.array_equal(np.asarray(ids)[order], reference(text, "ids", lambda graph: graph["ids"])), "the ids"
    )
    expect(np.allclose(np.asarray(values)[order], expected, rtol=tolerance, atol=0), "the values")


def digest(answer: Any) -> str:
    """Sum up a graph's edges, a result's rows or any other answer, without holding it all."""
    import kvgraph as kg

    found = xxhash.xxh3_64()
    if not isinstance(answer, kg.Graph | kg.Table):
        return repr(answer)
    if isinstance(answer, kg.Result):
        answer = answer.emitted or answer
    for batch in answer.edges() if isinstance(answer, kg.Graph) else answer.batches():
        found.update(batch.serialize())
    return found.hexdigest()
