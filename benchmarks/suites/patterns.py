"""Rings of edges with random directions and times, against DuckDB's joins."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data, planted
from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect
from benchmarks.report import resources

MEMORY = "128MB"
THREADS = 2
#: The first edge's time. The others follow at steps of a second.
START = np.datetime64("2026-01-01", "us")
SECOND = np.timedelta64(1, "s")


def run(bench: Bench) -> dict[str, list[Row]]:
    hubs = _edges(bench.data, "rmat", bench.pick(10, 20))
    communities = _edges(bench.data, "planted", bench.pick(3000, 1_000_000))
    jobs = {
        "Rings of 3 on R-MAT, counted": ({"path": hubs, "length": 3, "in_order": False}, 10),
        "Rings of 3 in time order, listed": ({"path": communities, "length": 3, "in_order": True}, 3),
        "Rings of 4 in time order, listed": ({"path": communities, "length": 4, "in_order": True}, 3),
    }
    table = []
    for name, (job, goal) in jobs.items():
        repeats = 3 if job["length"] == 3 else 1
        ours = bench.must(rings, repeats=repeats, **job)
        bounded = bench.must(rings, repeats=repeats, **job, memory=MEMORY)
        peer = bench.measure(duckdb, needs=["duckdb"], **job)
        expect(bounded["digest"] == ours["digest"], "the rows at another budget")
        expect(not peer or peer["rings"] == ours["rings"], "the number of rings")
        bench.within_budget(name, bounded, MEMORY)
        bench.faster(f"{name}, against DuckDB's count", ours, peer, goal)
        bench.at_most(f"{name}, at {MEMORY} against unbounded", bounded["seconds"] / ours["seconds"], 3)
        times = {
            "kvgraph, s": ours["seconds"],
            "DuckDB, s": peer["seconds"] if peer else "skipped",
            f"At {MEMORY}, s": bounded["seconds"],
        }
        table.append({"Job": name, "Rings": ours["rings"], **times, **resources(bounded)})
    return {"patterns": table}


def _edges(folder: Path, kind: str, size: int) -> Path:
    """Return a Parquet file of edges, each with a random direction and its own time. A .kvg is beside it."""
    import pyarrow as pa
    from pyarrow import parquet

    import kvgraph as kg
    from kvgraph.io import generate

    def write(path: Path) -> None:
        if kind == "rmat":
            ends = np.array(kg.read(generate.rmat(size, 3, seed=1)).edges().read_all().columns)
        else:
            ends = np.array([planted.arrays(folder, size)[name] for name in ("sources", "targets")])
        random = np.random.default_rng(3)
        count = ends.shape[1]
        ends = np.where(random.random(count) < 0.5, ends, ends[::-1]).astype(np.int32)
        sources, targets = ends[:, random.permutation(count)]
        times = START + np.arange(count) * SECOND
        parquet.write_table(pa.table({"source": sources, "target": targets, "time": times}), path)

    path = data.made(folder / f"timed-{kind}{size}.parquet", write)
    data.made(path.with_suffix(".kvg"), lambda saved: kg.read(path, edge_attributes=["time"]).save(saved))
    return path


def rings(meter: Meter, path: str, length: int, in_order: bool, memory: str | None = None) -> Row:
    """Time the first search of a saved graph, so with the sorting of its in-edges."""
    import kvgraph as kg

    pattern = "; ".join(f"(v{edge})-[e{edge}]->(v{(edge + 1) % length})" for edge in range(length))
    where = [lambda m, e=edge: m[f"e{e}_time"] < m[f"e{e + 1}_time"] for edge in range(length - 1)]

    def search(graph: kg.Graph) -> Any:
        return kg.find(graph, pattern, where=where) if in_order else kg.count(graph, pattern)

    options: Any = {"memory": memory, "threads": THREADS, "scratch": meter.scratch}
    small = _edges(Path(path).parent, "rmat", 10).with_suffix(".kvg")
    search(kg.read(small, **options, message_memory=0))  # loads the kernels
    graph = kg.read(Path(path).with_suffix(".kvg"), **options)
    with meter.phase("search"):
        found = search(graph)
    meter.stop()
    if not in_order:
        return {"rings": found, "digest": found}
    _check(found.to_arrow(), path, length)
    return {"rings": len(found), "digest": data.digest(found)}


def _check(rows: Any, path: str, length: int) -> None:
    """Check that the rows are distinct rings in time order. A time tells which edge of the file it is."""
    from pyarrow import parquet

    sources, targets, _ = (column.to_numpy() for column in parquet.read_table(path).columns)
    edges = np.array([(rows[f"e{edge}_time"].to_numpy() - START) // SECOND for edge in range(length)])
    vertices = np.array([rows[f"v{vertex}"].to_numpy() for vertex in range(length)])
    expect(np.array_equal(sources[edges], vertices), "the rings' sources")
    expect(np.array_equal(targets[edges], np.roll(vertices, -1, axis=0)), "the rings' targets")
    expect((np.diff(edges, axis=0) > 0).all(), "the order of the times")
    expect(np.unique(edges, axis=1).shape == edges.shape, "distinct rings")


def duckdb(meter: Meter, path: str, length: int, in_order: bool) -> Row:
    """Time the count alone, on a table that is in memory."""
    import duckdb

    settings: Any = {"threads": THREADS, "temp_directory": str(meter.scratch)}
    database = duckdb.connect(config=settings)
    database.execute("SET enable_progress_bar = false")
    database.execute("CREATE TABLE edges AS FROM read_parquet(?)", [path])
    names = [f"e{edge}" for edge in range(length)]
    conditions = [f"{one}.target = {other}.source" for one, other in itertools.pairwise([*names, names[0]])]
    if in_order:
        conditions += [f"{one}.time < {other}.time" for one, other in itertools.pairwise(names)]
    tables = ", ".join(f"edges {name}" for name in names)
    with meter.phase("count"):
        ((count,),) = database.execute(
            f"SELECT count(*) FROM {tables} WHERE {' AND '.join(conditions)}"
        ).fetchall()
    meter.stop()
    return {"rings": count}
