"""Leiden against GVE-Leiden, whose program is given with --gve, and on a graph without communities."""

from __future__ import annotations

import re
import subprocess
from pathlib import Path

import numpy as np

from benchmarks import data, planted
from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect
from benchmarks.suites.clusters import igraph_of


def run(bench: Bench) -> dict[str, list[Row]]:
    return {"leiden": [*_against_gve(bench), *_against_igraph(bench)]}


def _against_gve(bench: Bench) -> list[Row]:
    count = bench.pick(3000, 1_000_000)
    row = bench.must(ours, path=planted.saved(bench.data, count), rounds=bench.pick(1, 3))
    theirs = ratio = shortfall = None
    if bench.gve:
        theirs = bench.must(gve, path=_matrix_market(bench.data, count), program=bench.gve.absolute())
        ratio = row["seconds"] / theirs["seconds"]
        shortfall = theirs["modularity"] - row["modularity"]
    bench.at_most("leiden, against GVE-Leiden", ratio, 1.3)
    bench.at_most("leiden's modularity below GVE-Leiden's", shortfall, 0, "")
    return [_row("planted", "kvgraph", row), _row("planted", "GVE-Leiden", theirs)]


def _against_igraph(bench: Bench) -> list[Row]:
    count = bench.pick(3000, 500_000)
    row = bench.must(ours, path=_saved_random(bench.data, count), rounds=bench.pick(1, 3))
    theirs = bench.measure(igraph, needs=["igraph"], count=count)
    shortfall = theirs["modularity"] - row["modularity"] if theirs else None
    bench.faster("leiden on random edges, against igraph", row, theirs, 2)
    bench.at_most("leiden's modularity on random edges below igraph's", shortfall, 0.005, "")
    return [_row("random", "kvgraph", row), _row("random", "igraph", theirs)]


def _row(graph: str, tool: str, row: Row | None) -> Row:
    if row is None:
        return {"Graph": graph, "Tool": tool, "Seconds": "skipped"}
    return {"Graph": graph, "Tool": tool, "Seconds": row["seconds"], "Modularity": f"{row['modularity']:.5f}"}


def _random_edges(count: int) -> np.ndarray:
    """Return the sources and the targets of two random edges for each vertex."""
    return np.random.default_rng(0).integers(0, count, (2, 2 * count))


def _saved_random(folder: Path, count: int) -> Path:
    import kvgraph as kg

    def make(path: Path) -> None:
        sources, targets = _random_edges(count)
        kg.Graph.from_edges(sources, targets, directed=False, vertices=np.arange(count)).save(path)

    return data.made(folder / f"random{count}.kvg", make)


def _matrix_market(folder: Path, count: int) -> Path:
    """Return a file of the planted graph for GVE-Leiden, which numbers vertices from 1."""
    import pyarrow as pa
    from pyarrow import csv

    def make(path: Path) -> None:
        edges = planted.arrays(folder, count)
        table = pa.table({name: edges[name] + 1 for name in ("sources", "targets")})
        header = f"%%MatrixMarket matrix coordinate pattern symmetric\n{count} {count} {len(table)}\n"
        with open(path, "wb") as file:
            file.write(header.encode())
            csv.write_csv(table, file, csv.WriteOptions(include_header=False, delimiter=" "))

    return data.made(folder / f"planted{count}.mtx", make, 150 * count)


def ours(meter: Meter, path: str, rounds: int) -> Row:
    import kvgraph as kg

    kg.leiden(kg.read(planted.saved(Path(path).parent, 20_000)))  # loads the kernels
    graph = kg.read(path, threads=2, scratch=meter.scratch)
    graph.describe()
    found = meter.median_of(rounds, lambda: kg.leiden(graph))
    meter.stop()
    return {"modularity": planted.checked_modularity(graph, found)}


def gve(meter: Meter, path: str, program: str) -> Row:
    """The program times its own runs, without the loading, and scores their communities."""
    is_symmetric = "1"
    said = subprocess.run([program, path, is_symmetric], capture_output=True, text=True, check=True).stdout
    meter.stop()
    found = re.search(r"\{([\d.]+)ms,.* ([\d.]+) modularity,.*leidenStaticOmp", said)
    expect(found, "GVE-Leiden's report")
    assert found is not None
    return {"seconds": float(found[1]) / 1000, "modularity": float(found[2])}


def igraph(meter: Meter, count: int) -> Row:
    graph = igraph_of(count, *_random_edges(count))
    found = meter.median_of(1, lambda: graph.community_leiden("modularity", n_iterations=2))
    meter.stop()
    return {"modularity": found.modularity}
