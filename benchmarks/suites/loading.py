"""The time and the memory that loading takes, for each kind of id, attribute and table."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect
from benchmarks.report import resources

MEMORY, DEGREE, DATASETS = "256MB", 10, ("north", "south")
JOINED, PAIRED = "Text ids, joined beforehand", "The same ids in two columns each"
#: What is read: its file, the library that opens it, and the settings.
CASES: dict[str, tuple[str, str | None, dict[str, Any]]] = {
    "Integer ids": ("integers.csv", None, {}),
    JOINED: ("joined.csv", None, {}),
    PAIRED: ("paired.csv", None, {}),
    "Integer ids, a text and a date attribute": ("facts.csv", None, {"edge_attributes": ["type", "day"]}),
    "Parquet": ("facts.parquet", None, {}),
    "Parquet, a tenth of the rows by `where`": ("facts.parquet", None, {"where": "day<2024-01-02"}),
    "An Arrow dataset": ("facts.parquet", "pyarrow", {}),
    "A Polars LazyFrame": ("facts.parquet", "polars", {}),
}


def run(bench: Bench) -> dict[str, list[Row]]:
    edges, rows = bench.pick(10_000, 20_000_000), {}
    for name, (file, library, settings) in CASES.items():
        path = data.made(bench.data / f"loading{edges}-{file}", lambda p: _write(p, edges), 40 * edges)
        kept = edges // 10 if "where" in settings else edges
        arguments = {"path": path, "library": library, "settings": settings, "edges": kept}
        if row := bench.measure(load, needs=[library] if library else [], **arguments):
            rows[name] = row
            if library != "polars":  # a query's own memory is the caller's
                bench.within_budget(name, row, MEMORY)
    ratio = rows[PAIRED]["seconds"] / rows[JOINED]["seconds"]
    bench.at_most("Loading two-column ids, against the same ids joined beforehand", ratio, 1.5)
    return {
        "loading": [
            {"Input": name, "Seconds": row["seconds"], **resources(row)} for name, row in rows.items()
        ]
    }


def _ends(edges: int) -> np.ndarray:
    return np.random.default_rng(1).integers(0, edges // DEGREE, (2, edges), np.int32)


def _write(path: Path, edges: int) -> None:
    """Write one graph in the form that the name says. As text, vertex v is record v // 2 of a data set."""
    import pyarrow as pa
    import pyarrow.compute as pc
    from pyarrow import csv, parquet

    ends, form = _ends(edges), path.stem.partition("-")[2]
    datasets, records = (
        [pa.array(DATASETS).take(end % 2) for end in ends],
        [pa.array(end // 2) for end in ends],
    )
    if form == "paired":
        table = pa.table(
            [*datasets, *records], ["source_dataset_l", "source_dataset_r", "unique_id_l", "unique_id_r"]
        )
    elif form == "joined":
        parts = zip(datasets, records, strict=True)
        table = pa.table(
            [pc.binary_join_element_wise(x, y.cast("string"), ":") for x, y in parts], ["source", "target"]
        )
    else:
        table = pa.table(list(ends), ["source", "target"])
    if form == "facts":
        days = np.datetime64("2024-01-01") + np.arange(edges) * 10 // edges
        table = table.append_column("type", datasets[0]).append_column("day", pa.array(days))
    if path.suffix == ".parquet":
        parquet.write_table(table, path)
    else:
        csv.write_csv(table, path, csv.WriteOptions(quoting_style="none"))


def load(meter: Meter, path: str, library: str | None, settings: dict[str, Any], edges: int) -> Row:
    import kvgraph as kg

    given: Any = path
    if library == "pyarrow":
        from pyarrow import dataset

        given = dataset.dataset(path)
    elif library == "polars":
        import polars

        given = polars.scan_parquet(path)
    with meter.phase("load"):
        graph = kg.read(given, **settings, memory=MEMORY, threads=2, scratch=meter.scratch)
    meter.stop()
    sources, targets = _ends(edges * 10 if "where" in settings else edges)[:, :edges]
    ids = graph.ids
    if ids.dtype.hasobject:
        ids = np.array([int(x[6:]) * 2 + DATASETS.index(x[:5]) for x in ids])
    size = max(sources.max(), targets.max()) + 1
    expected = np.bincount(sources, minlength=size) + np.bincount(targets, minlength=size)
    expect(len(ids) == np.count_nonzero(expected), "the vertices")
    expect(np.array_equal(kg.degrees(graph).values, expected[ids]), "the degrees")
    return {}
