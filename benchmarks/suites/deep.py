"""Traversals of deep graphs, which take up to millions of supersteps, against a queue in one process."""

from __future__ import annotations

import math
import os
import re
import statistics
import struct
import subprocess
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect

ROADS = Path(__file__).parents[3] / "shared" / "data" / "luxembourg_osm.mtx"
#: The algorithm, the shape and its vertices; and the most times as long as the peer that it may take.
RACES = [
    ("sssp", "mesh", 1_000_000, 1.5),
    ("bfs", "mesh", 1_000_000, 1.5),
    ("bfs", "roads", 114_599, 5),
    ("hops", "mesh", 1_000_000, 3),
    ("bfs", "path", 1_000_000, 10),
    ("sssp", "dag", 100_000, 10),
    ("kcore", "path", 100_000, 10),
]
#: The bucket widths that GAP's sssp is tried with. Its best time counts.
_DELTAS = (250, 500, 1000, 2000, 4000, 8000, 16_000, 32_000)


def run(bench: Bench) -> dict[str, list[Row]]:
    rows, seconds = [], {}

    def timed(name: str, shape: str, size: int, **how: Any) -> Row:
        size = size if bench.full else size // 1000
        return bench.must(ours, graph=saved(bench.data, shape, size), name=name, **how)

    for name, shape, size, limit in bench.pick(RACES[:1], RACES):
        what, library = f"{name} on the {shape}", "igraph" if name == "kcore" else "scipy"
        if shape == "roads" and not ROADS.exists():
            bench.at_most(f"{what}, against {library}", None, limit)
            continue
        graph = saved(bench.data, shape, size if bench.full else size // 1000)
        theirs, row = bench.measure(peer, needs=[library], graph=graph, name=name), timed(name, shape, size)
        bench.at_most(f"{what}, against {library}", theirs and row["seconds"] / theirs["seconds"], limit)
        found = {"Algorithm": name, "Graph": shape, "Vertices": size, "Supersteps": row["supersteps"]}
        found |= {"kvgraph, s": row["seconds"], "Peer, s": theirs["seconds"] if theirs else "skipped"}
        if bench.full and shape != "roads":
            other = size * 10 if size < 1_000_000 else size // 10
            bench.measure(peer, needs=[library], graph=saved(bench.data, shape, other), name=name, rounds=1)
            growth = (timed(name, shape, other)["seconds"] / row["seconds"]) ** (1 if other > size else -1)
            bench.at_most(f"{what} of {max(size, other):,} vertices, against a tenth of it", growth, 15)
        rows.append(found)
        seconds[name, shape] = row["seconds"]
    mesh = saved(bench.data, "mesh", bench.pick(1000, 1_000_000))
    gap = bench.must(gap_sssp, graph=mesh, program=bench.gap / "sssp") if bench.gap else None
    bench.at_most("sssp on the mesh, against GAP's sssp", gap and seconds["sssp", "mesh"] / gap["seconds"], 3)
    if gap:
        found = {"Algorithm": "sssp", "Graph": f"mesh, against GAP with a delta of {gap['delta']:,}"}
        rows.append(rows[0] | found | {"Peer, s": gap["seconds"]})
    for name in bench.pick([], ["sssp", "bfs"]):
        bounded = timed(name, "mesh", 1_000_000, memory="32MB")
        bench.within_budget(f"{name} on the mesh", bounded, "32MB")
        bench.at_most(
            f"{name} on the mesh in 32MB, against unbounded", bounded["seconds"] / seconds[name, "mesh"], 5
        )
        for where, row in ("32MB", bounded), ("2 workers", timed(name, "mesh", 1_000_000, workers=2)):
            found = {"Algorithm": name, "Graph": f"mesh, {where}", "Vertices": 1_000_000}
            rows.append(found | {"Supersteps": row["supersteps"], "kvgraph, s": row["seconds"]})
    return {"deep": rows}


def saved(folder: Path, shape: str, size: int) -> Path:
    """Save a graph with shuffled ids from 0, and beside it its edges and the vertex to start from."""
    import kvgraph as kg

    def make(path: Path) -> None:
        random = np.random.default_rng(1)
        sources, targets = _SHAPES[shape](size, random)
        ids = np.arange(size) if shape == "roads" else random.permutation(size)
        weights = random.integers(1, 1001, len(sources)).astype(float) if shape in ("mesh", "dag") else None
        sources, targets, start = ids[sources], ids[targets], ids[sources[len(sources) // 10_000]]
        start = ids[0] if shape in ("path", "dag") else start
        kg.Graph.from_edges(
            sources, targets, weights=weights, directed=shape == "dag", vertices=np.arange(size)
        ).save(path)
        weights = np.ones(len(sources)) if weights is None else weights
        np.savez(
            path.with_suffix(".npz"),
            sources=sources,
            targets=targets,
            weights=weights,
            start=start,
            size=size,
        )

    return data.made(folder / f"{shape}{size}.kvg", make)


def _mesh(size: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A square grid with a fifth of its edges missing."""
    grid = np.arange(math.isqrt(size) ** 2).reshape(math.isqrt(size), -1)
    sources, targets = np.append(grid[:, :-1], grid[:-1]), np.append(grid[:, 1:], grid[1:])
    kept = random.random(len(sources)) >= 0.2
    return sources[kept], targets[kept]


def _dag(size: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each vertex has edges to 4 of the next 20."""
    sources = np.arange(size).repeat(4)
    targets = sources + 1 + random.random((size, 20), np.float32).argsort(axis=1)[:, :4].ravel()
    return sources[targets < size], targets[targets < size]


def _triangles(size: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    corners = np.arange(size).reshape(-1, 3)
    return corners.ravel(), np.roll(corners, 1, axis=1).ravel()


def _roads(size: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    pairs = np.loadtxt(ROADS, np.int64, comments="%", usecols=(0, 1))[1:] - 1
    return pairs[:, 0], pairs[:, 1]


_SHAPES = {
    "mesh": _mesh,
    "dag": _dag,
    "roads": _roads,
    "triangles": _triangles,
    "path": lambda size, _: (np.arange(size - 1), np.arange(1, size)),
}


def hops(v: Any, messages: Any, start: int) -> None:
    best = 0.0 if v.index == start else min(messages, default=math.inf)
    if best < v.value:
        v.value = best
        v.send_to_neighbors(best + 1)
    v.vote_to_halt()


def ours(meter: Meter, graph: str, name: str, memory: str | None = None, workers: int = 0) -> Row:
    import kvgraph as kg

    if workers:
        from kvgraph.cluster.clients import local_cluster
    start = int(np.load(Path(graph).with_suffix(".npz"))["start"])
    with local_cluster(workers) if workers else nullcontext() as client:
        opened = kg.read(
            graph, memory=memory, threads=1 if workers else 2, scratch=meter.scratch, cluster=client
        )

        def work(**options: Any) -> Any:
            if name == "hops":
                return kg.run(
                    opened, kg.program(hops, combiner="min"), params={"start": start}, initial=math.inf
                )
            return kg.kcore(opened) if name == "kcore" else getattr(kg, name)(opened, start, **options)

        work(max_supersteps=3 if workers else None)  # loads the kernels and the edges
        result = meter.median_of(1 if workers else 5, work)
        meter.stop()
        if (answer := Path(graph).with_suffix(f".{name}.npy")).exists():
            expect(np.array_equal(np.where(result.values < 0, np.inf, result.values), np.load(answer)), name)
        return {"supersteps": result.stats.supersteps, "checked": answer.exists()}


def peer(meter: Meter, graph: str, name: str, rounds: int = 5) -> Row:
    """Its answer is kept, and kvgraph's must equal it. SciPy gets an undirected edge both ways."""
    edges = dict(np.load(Path(graph).with_suffix(".npz")))
    size, ends = int(edges["size"]), (edges["sources"].astype(np.int32), edges["targets"].astype(np.int32))
    if name == "kcore":
        import igraph

        answer = meter.median_of(rounds, igraph.Graph(size, np.stack(ends, axis=1)).coreness)
    else:
        from scipy import sparse

        matrix = sparse.csr_array((edges["weights"], ends), (size, size))
        matrix = matrix if Path(graph).name.startswith("dag") else (matrix + matrix.T).tocsr()
        how = {"indices": int(edges["start"]), "unweighted": name != "sssp"}
        answer = meter.median_of(rounds, lambda: sparse.csgraph.dijkstra(matrix, **how))
    meter.stop()
    np.save(Path(graph).with_suffix(f".{name}.npy"), answer)
    return {}


def gap_sssp(meter: Meter, graph: str, program: str) -> Row:
    """GAP gets the same edges, weights and start in its serialized form, and times its own kernel."""
    edges = dict(np.load(Path(graph).with_suffix(".npz")))
    sources = np.append(edges["sources"], edges["targets"])
    targets = np.append(edges["targets"], edges["sources"])
    order = np.lexsort((targets, sources))
    path = Path(graph).with_suffix(".wsg")
    with open(path, "wb") as file:
        file.write(struct.pack("<?qq", False, len(order), edges["size"]))
        sources[order].searchsorted(np.arange(edges["size"] + 1)).tofile(file)
        np.stack([targets, np.tile(edges["weights"], 2)], axis=1)[order].astype(np.int32).tofile(file)
    seconds = {}
    for delta in _DELTAS:
        line = list(map(str, [program, "-f", path, "-r", edges["start"], "-d", delta, "-n", 5, "-a"]))
        said = subprocess.run(
            line, env=os.environ | {"OMP_NUM_THREADS": "2"}, capture_output=True, text=True, check=True
        ).stdout
        seconds[delta] = statistics.median(map(float, re.findall(r"Trial Time: +([\d.]+)", said)))
    meter.stop()
    path.unlink()
    if (answer := Path(graph).with_suffix(".sssp.npy")).exists():
        reached = np.isfinite(np.load(answer)).sum()
        expect(f"reaches {reached} nodes" in said, "GAP reaches as many vertices")
    best = min(seconds, key=seconds.__getitem__)
    return {"seconds": seconds[best], "delta": best}
