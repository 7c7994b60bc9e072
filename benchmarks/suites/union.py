"""Adding a day's edges to a saved graph with text ids, against loading all the edges with integer ids."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect
from benchmarks.report import resources

#: The edges for each vertex.
DEGREE = 10
#: The saved graph has this many times a day's edges.
DAYS = 100
#: The share of a day's ends that have new ids.
NEW_SHARE = 0.05
MEMORY = "256MB"


def run(bench: Bench) -> dict[str, list[Row]]:
    edges = bench.pick(20_000, 20_000_000)
    saved = data.made(bench.data / f"union{edges}-old.kvg", lambda path: save(path, edges), 20 * edges)
    day = data.made(bench.data / f"union{edges}-day.parquet", lambda path: _write_day(path, edges))
    whole = data.made(bench.data / f"union{edges}-all.parquet", lambda path: _write_all(path, edges))
    integers = bench.must(load, repeats=3, paths=[whole], edges=edges)
    added = bench.must(load, repeats=3, paths=[saved, day], edges=edges)
    bounded = bench.must(load, paths=[saved, day], edges=edges, memory=MEMORY)
    bench.within_budget("Adding a day's edges", bounded, MEMORY)
    ratio = added["seconds"] / integers["seconds"]
    bench.at_most("Adding a day's edges to a saved graph, against an integer load of the whole", ratio, 1.2)
    rows = {
        "All edges, with integer ids": integers,
        "The saved graph and the day's edges, with text ids": added,
        f"The same at {MEMORY}": bounded,
    }
    return {
        "union": [{"Input": name, "Seconds": row["seconds"], **resources(row)} for name, row in rows.items()]
    }


def _ends(edges: int) -> np.ndarray:
    """Return the sources and targets of the old edges, followed by the day's. Only new ids are odd."""
    random = np.random.default_rng(1)
    ends = 2 * random.integers(0, edges // DEGREE, (2, edges + edges // DAYS))
    ends[:, edges:] += random.random((2, edges // DAYS)) < NEW_SHARE
    return ends


def _names(edges: int) -> np.ndarray:
    """Return 36 random hexadecimal digits for each integer id. They ascend as the integers do."""
    digits = np.random.default_rng(2).bytes(2 * (edges // DEGREE) * 18).hex().encode()
    return np.sort(np.frombuffer(digits, "S36"))


def _text_table(ends: np.ndarray, edges: int) -> Any:
    import pyarrow as pa

    names = pa.chunked_array([pa.array(_names(edges), pa.binary(36))]).combine_chunks().cast(pa.string())
    return pa.table([pa.DictionaryArray.from_arrays(end, names) for end in ends], ["source", "target"])


def save(path: Path, edges: int) -> None:
    import kvgraph as kg

    kg.read(_text_table(_ends(edges)[:, :edges], edges)).save(path)


def _write_day(path: Path, edges: int) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    table = _text_table(_ends(edges)[:, edges:], edges)
    parquet.write_table(table.cast(pa.schema({"source": pa.string(), "target": pa.string()})), path)


def _write_all(path: Path, edges: int) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    parquet.write_table(pa.table(list(_ends(edges)), ["source", "target"]), path)


def load(meter: Meter, paths: list[str], edges: int, memory: str | None = None) -> Row:
    """Time the second of two reads, and check the ids and every edge's place."""
    import kvgraph as kg

    kg.read(paths, memory=memory, threads=2, scratch=meter.scratch).close()
    with meter.phase("load"):
        graph = kg.read(paths, memory=memory, threads=2, scratch=meter.scratch)
    meter.stop()
    ends = _ends(edges)
    is_present = np.bincount(ends.reshape(-1)) > 0
    ids = np.flatnonzero(is_present)
    if graph.contents.has_text_ids:
        expect(np.array_equal(graph.ids.astype("S36"), _names(edges)[ids]), "the ids")
    else:
        expect(np.array_equal(graph.ids, ids), "the ids")
    sources, targets = (np.cumsum(is_present) - 1)[ends]
    order = np.sort(sources << 32 | np.arange(len(sources))) & 0xFFFFFFFF
    found = graph.edges(indexes=True).read_all()
    expect(np.array_equal(found["source"], sources[order]), "the sources")
    expect(np.array_equal(found["target"], targets[order]), "the targets")
    return {}
