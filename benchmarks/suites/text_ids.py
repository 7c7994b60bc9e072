"""Loading edges whose ids are UUIDs as text, against the same edges with integer ids and against DuckDB."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect
from benchmarks.report import resources
from benchmarks.suites import peers
from kvgraph.options import parse_size

#: The small budget.
MEMORY = "256MB"
#: The budget for going from the file to ranks, as in `peers`.
RANKING_MEMORY = "512MB"
#: The edges for each id, where ids repeat.
DEGREE = 10
#: The bytes of a UUID's text.
WIDTH = 36
#: The rows that are written at a time, as a row group.
GROUP_ROWS = 1 << 20


def run(bench: Bench) -> dict[str, list[Row]]:
    edges = bench.pick(10_000, 20_000_000)
    repeating = {"edges": edges, "vertices": edges // DEGREE}
    distinct = {"edges": edges // 2, "vertices": edges}
    text = _task(bench, "text.parquet", **repeating)
    integers = _task(bench, "integers.parquet", **repeating)
    csv = _task(bench, "text.csv", **repeating)
    uuids = _task(bench, "text.parquet", **distinct)
    bench.must(ranks, **_task(bench, "text.csv", 10_000, 1000))  # compiles
    rows = {
        "Integer ids": (plain := bench.must(load, repeats=3, **integers)),
        "Text ids": (ours := bench.must(load, repeats=3, **text)),
        "Text ids, DuckDB": (peer := bench.measure(number_in_duckdb, needs=["duckdb"], **text)),
        f"Text ids, {MEMORY}": (bounded := bench.must(load, memory=MEMORY, **text)),
        "Text ids, from CSV": (from_csv := bench.must(load, **csv)),
        f"Distinct ids, {MEMORY}": (spilling := bench.must(load, memory=MEMORY, **uuids)),
        f"Distinct ids, DuckDB, {MEMORY}": (
            spilling_peer := bench.measure(number_in_duckdb, needs=["duckdb"], memory=MEMORY, **uuids)
        ),
        f"Text ids to ranks, {RANKING_MEMORY}": (ranked := bench.must(ranks, **text)),
        f"Text ids to ranks, DuckDB, {RANKING_MEMORY}": bench.measure(
            rank_in_duckdb, needs=["duckdb"], **text
        ),
    }
    bench.within_budget("Text ids", bounded, MEMORY)
    bench.within_budget("Distinct ids", spilling, MEMORY)
    bench.within_budget("Text ids to ranks", ranked, RANKING_MEMORY)
    bench.at_most("Loading text ids, against integer ids", ours["seconds"] / plain["seconds"], 3)
    bench.faster("Loading text ids, against DuckDB numbering and joining them", ours, peer, 2)
    bench.at_most(f"Loading text ids in {MEMORY}, against unbounded", bounded["seconds"] / ours["seconds"], 2)
    bench.at_most("Loading text ids from CSV, against Parquet", from_csv["seconds"] / ours["seconds"], 1.5)
    bench.faster(f"Loading distinct UUIDs in {MEMORY}, against DuckDB", spilling, spilling_peer, 1)
    return {
        "text_ids": [
            {"Input": name, "Seconds": row["seconds"], **resources(row)} for name, row in rows.items() if row
        ]
    }


def _task(bench: Bench, form: str, edges: int, vertices: int) -> Row:
    """Make a file, and return the arguments of a case that reads it."""
    path = bench.data / f"ids{edges}x{vertices}-{form}"
    data.made(path, partial(_write, edges=edges, vertices=vertices), 2 * (WIDTH + 4) * edges)
    return {"path": path, "edges": edges, "vertices": vertices}


def _ends(edges: int, vertices: int) -> np.ndarray:
    """Return the sources and the targets, by rank. Every vertex is among them."""
    random = np.random.default_rng(1)
    further = random.integers(0, vertices, 2 * edges - vertices, np.int32)
    return random.permutation(np.concatenate([np.arange(vertices, dtype=np.int32), further])).reshape(2, -1)


def _uuids(vertices: int) -> Any:
    """Return random UUIDs as Arrow's text, in ascending order."""
    import pyarrow as pa

    halves = np.random.default_rng(2).integers(0, 2**64, (vertices, 2), np.uint64)
    halves[:, 0].sort()
    digits = np.frombuffer(halves.astype(">u8").tobytes().hex().encode(), np.uint8).reshape(vertices, -1)
    text = np.full((vertices, WIDTH), ord("-"), np.uint8)
    for hyphens, (start, stop) in enumerate([(0, 8), (8, 12), (12, 16), (16, 20), (20, 32)]):
        text[:, start + hyphens : stop + hyphens] = digits[:, start:stop]
    offsets = np.arange(vertices + 1, dtype=np.int32) * WIDTH
    return pa.StringArray.from_buffers(vertices, pa.py_buffer(offsets), pa.py_buffer(text))


def _write(path: Path, edges: int, vertices: int) -> None:
    import pyarrow as pa
    from pyarrow import csv, parquet

    ends = _ends(edges, vertices)
    ids = pa.array(np.arange(vertices)) if path.stem.endswith("integers") else _uuids(vertices)
    schema = pa.schema({"source": ids.type, "target": ids.type})
    if path.suffix == ".csv":
        writer = csv.CSVWriter(path, schema, write_options=csv.WriteOptions(quoting_style="none"))
    else:
        writer = parquet.ParquetWriter(path, schema)
    with writer:
        for start in range(0, edges, GROUP_ROWS):
            writer.write_table(
                pa.table([ids.take(end[start : start + GROUP_ROWS]) for end in ends], schema=schema)
            )


def load(meter: Meter, path: str, edges: int, vertices: int, memory: str | None = None) -> Row:
    import pyarrow as pa

    import kvgraph as kg

    with meter.phase("load"):
        graph = kg.read(path, memory=memory, threads=peers.THREADS, scratch=meter.scratch)
    meter.stop()
    degrees = kg.degrees(graph).to_arrow()
    ids = pa.array(np.arange(vertices)) if "integers" in Path(path).name else _uuids(vertices)
    expect(degrees[0].equals(pa.chunked_array([ids])), "the ids")
    expect(np.array_equal(degrees[1], np.bincount(_ends(edges, vertices).ravel())), "the degrees")
    return {}


def _numbered(meter: Meter, path: str, memory: str | None) -> Any:
    """Return a DuckDB database with the tables `ids` and `edges`, in which the ids are numbered in order.

    If DuckDB runs out of memory it gets twice as much, and only the attempt that finishes is timed.
    """
    import duckdb

    settings: Any = {"threads": peers.THREADS, "preserve_insertion_order": False}
    if memory is None:
        database = duckdb.connect(config=settings)
    else:
        database = duckdb.connect(meter.scratch / f"{memory}.db", config=settings | {"memory_limit": memory})
    try:
        with meter.phase("load"):
            _number(database, path)
    except duckdb.OutOfMemoryException:
        if memory is None:
            raise
        database.close()
        return _numbered(meter, path, f"{2 * parse_size(memory)}B")
    return database


def _number(database: Any, path: str) -> None:
    database.execute("SET enable_progress_bar = false")
    database.read_parquet(path).create_view("given")
    database.execute(
        """CREATE TABLE ids AS SELECT name, (row_number() OVER (ORDER BY name) - 1)::INTEGER AS id
           FROM (SELECT source AS name FROM given UNION SELECT target FROM given)"""
    )
    database.execute(
        """CREATE TABLE edges AS SELECT a.id AS s, b.id AS t
           FROM given JOIN ids a ON source = a.name JOIN ids b ON target = b.name"""
    )


def number_in_duckdb(meter: Meter, path: str, edges: int, vertices: int, memory: str | None = None) -> Row:
    database = _numbered(meter, path, memory)
    meter.stop()
    found = np.concatenate([*database.execute("FROM edges").fetchnumpy().values()])
    expect(np.array_equal(np.bincount(found), np.bincount(_ends(edges, vertices).ravel())), "the degrees")
    return {}


def ranks(meter: Meter, path: str, edges: int, vertices: int) -> Row:
    import kvgraph as kg

    with meter.phase("load"):
        graph = kg.read(path, memory=RANKING_MEMORY, threads=peers.THREADS, scratch=meter.scratch)
    with meter.phase("rank"):
        table = kg.pagerank(graph, iterations=peers.ITERATIONS).to_arrow()
    return _check_ranks(meter, table, edges, vertices)


def rank_in_duckdb(meter: Meter, path: str, edges: int, vertices: int) -> Row:
    """The ids are numbered first, so that the iterations join integers."""
    database = _numbered(meter, path, RANKING_MEMORY)
    with meter.phase("rank"):
        peers.count_degrees(database)
        peers.iterate_ranks(database)
        table = database.sql("SELECT name, rank FROM ranks JOIN ids USING (id)").to_arrow_table()
    return _check_ranks(meter, table, edges, vertices)


def _check_ranks(meter: Meter, table: Any, edges: int, vertices: int) -> Row:
    import pyarrow as pa

    meter.stop()
    table = table.sort_by(table.column_names[0])
    expected = data.ranks_of(*_ends(edges, vertices), vertices, peers.ITERATIONS)
    expect(table[0].equals(pa.chunked_array([_uuids(vertices)])), "the ids")
    expect(np.allclose(table[1], expected, rtol=1e-9, atol=0), "the ranks")
    return {}
