"""The command that fills the code cache, by running each built-in algorithm on small graphs."""

from __future__ import annotations

import multiprocessing
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import kvgraph as kg
from kvgraph.cli import summary
from kvgraph.clock import Stopwatch
from kvgraph.errors import StorageError
from kvgraph.machine import default_threads
from kvgraph.options import Options
from kvgraph.progress import progress

#: The calls for one process to make, given a graph and one of its ids. Calls that share kernels are together,
#: and the slowest to compile come first.
_CALLS: dict[str, Callable[[Any, Any], Any]] = {
    "leiden": lambda graph, start: _review(graph, kg.leiden(graph)),
    "communities": lambda graph, start: [kg.communities(graph), kg.communities(graph, iterations=2)],
    "paths": lambda graph, start: [
        kg.bfs(graph, start),
        kg.bfs(graph, start, predecessors=True),
        kg.sssp(graph, start),
        kg.sssp(graph, start, predecessors=True),
        kg.reachable(kg.map_edges(graph, {"time": 0}), start),
        kg.neighborhood(graph, [start], max_supersteps=2),  # as for a large one
        kg.diameter(graph),
    ],
    "components": lambda graph, start: [
        kg.components(graph),
        kg.components(graph, threshold=0.5) if _is_weighted(graph) else None,
        kg.largest_component(graph),
        kg.spanning_forest(graph),
        kg.bridges(graph),
    ],
    "ranks": lambda graph, start: [
        kg.pagerank(graph, iterations=3),
        kg.pagerank(graph, iterations=3, weighted=_is_weighted(graph)),
        kg.pagerank(graph, iterations=3, personalize=[start]),
        kg.eigenvector(graph, iterations=3),
        kg.hits(graph, iterations=3),
    ],
    "local": lambda graph, start: [
        kg.neighborhood(graph, [start]),
        kg.sample_neighbors(graph, [start], [2, 2]),
        kg.local_pagerank(graph, [start], tolerance=0.01),
    ],
    "betweenness": lambda graph, start: [
        kg.betweenness(graph, samples=3),
        kg.betweenness(graph, samples=3, weighted=_is_weighted(graph)),
    ],
    "harmonic": lambda graph, start: [kg.harmonic(graph), kg.harmonic(graph, approximate=True)],
    "triangles": lambda graph, start: [kg.triangles(graph), kg.lcc(graph), kg.assortativity(graph)],
    "patterns": lambda graph, start: kg.find(graph, "(a)-[x]->(b); (b)-[y]->(c); (c)-[z]->(a)"),
    "cores": lambda graph, start: [kg.kcore(graph), kg.scc(graph)],
    "likeness": lambda graph, start: [
        kg.similar(graph),
        kg.similar(graph, measure="adamic_adar", pairs=graph.edges()),
    ],
    "walks": lambda graph, start: [
        kg.random_walks(graph, 3, weighted=weighted, q=q, sources=sources)
        for weighted in (False, _is_weighted(graph))
        for q in (1, 2)
        for sources in (None, [start])
    ],
}
#: The vertices of a sample graph's dense core.
_CORE = 60
#: The vertices of the chain that hangs from it, which makes it deep.
_CHAIN = 20


def compile() -> None:
    """Compile the built-in algorithms now, on all cores, so that no later run has to.

    Example: kvgraph compile
    """
    from kvgraph.compiler.cache import writable_folder

    folder = writable_folder()
    if folder is None:
        raise StorageError("the code cache has no folder that can be written: name one in NUMBA_CACHE_DIR")
    watch = Stopwatch()
    processes = min(default_threads(), len(_CALLS))
    with (
        tempfile.TemporaryDirectory() as samples,
        ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool,
        progress(Options(), "compiling", len(_CALLS) + 2) as update,
    ):
        paths = _write_samples(Path(samples))
        # Loading comes first and by itself, or every process would compile it.
        pool.submit(_load_and_write, paths).result()
        tasks = [pool.submit(_call, name, paths) for name in _CALLS]
        tasks.append(pool.submit(_call_past_the_budget))
        tasks.append(pool.submit(_call_by_depth))
        try:
            for done, task in enumerate(as_completed(tasks), 1):
                task.result()
                update(done)
        finally:
            pool.shutdown(cancel_futures=True)
    summary.show_facts({"code cache": str(folder), "time": str(watch.read())})


def _write_samples(folder: Path) -> list[Path]:
    """Write a graph for each kind of id that is numbered in its own way, with and without weights."""
    pairs = [(a, b) for a in range(_CORE) for b in range(_CORE) if (a + 2 * b) % 5 == 0]
    pairs += [(vertex, vertex + 1) for vertex in range(_CORE - 1, _CORE + _CHAIN)]
    samples = {
        "small.txt": [f"{a} {b}" for a, b in pairs],
        "large.csv": ["source,target,weight", *(f"{a << 40},{b << 40},0.{a + b + 1}" for a, b in pairs)],
        "text.csv": ["source,target,weight", *(f"v{a},v{b},0.{a + b + 1}" for a, b in pairs)],
        # In a triangle every vertex sends in most supersteps, and other kernels deliver such messages.
        "triangle.csv": ["source,target", "a,b", "b,c", "c,a"],
    }
    for name, lines in samples.items():
        (folder / name).write_text("\n".join(lines))
    return [folder / name for name in samples]


def _load_and_write(paths: list[Path]) -> None:
    for path in paths:
        graph = kg.read(path, progress=False)
        graph.describe()
        kg.read(path, directed=False, message_memory=0, progress=False)
        degrees = kg.degrees(graph)
        degrees.top()
        graph.neighbors(graph.id_at(0))
        graph.edges(sources=graph.id_at(0)).read_all()
        degrees.write(path.with_suffix(".out.csv"))


def _call(name: str, paths: list[Path]) -> None:
    """Make a group of calls on each sample: directed and in memory, then undirected and spilling."""
    warnings.simplefilter("ignore", kg.KvgraphWarning)
    for path in paths:
        directed = kg.read(path, progress=False)
        undirected = kg.read(path, directed=False, message_memory=0, progress=False)
        for graph in (directed, undirected):
            _CALLS[name](graph, graph.ids[0])


def _call_past_the_budget() -> None:
    """Run the algorithms that have other kernels for a graph of several partitions, which does not fit."""
    from kvgraph.engine.delivery.plan import FrontierLimits, Plan, Route
    from kvgraph.engine.delivery.planner import asking_for
    from kvgraph.io.generate import uniform

    with asking_for(Plan(Route.SMALL_FRONTIER, frontier=FrontierLimits(block_bytes=0))):  # all by pages
        kg.bfs(kg.Graph.from_edges([0], [1], progress=False), 0)
    graph = kg.read(uniform(100_000, 4, weights=True), memory="1MB", progress=False)
    for name in ("ranks", "cores"):
        _CALLS[name](graph, 0)
    kg.sssp(graph, 0)
    kg.components(graph)
    kg.communities(graph, iterations=2)
    wide = kg.read(uniform(20_000, 16), directed=False, progress=False)
    kg.bfs(wide, 0, predecessors=True)


def _call_by_depth() -> None:
    """Run the algorithms that have other kernels for a large graph that is shallow, or deep."""
    from kvgraph.io.generate import uniform

    kg.betweenness(kg.read(uniform(100_000, 6), progress=False), samples=3)
    pairs = kg.Graph.from_edges(range(50_000), range(50_000, 100_000), [1.0] * 50_000, progress=False)
    kg.harmonic(pairs)
    kg.leiden(pairs)
    kg.sssp(pairs, 0)
    # A float for each of these vertices is more than the least budget holds, so the searches go by pages.
    sparse = kg.Graph.from_edges([0], [1], [1.0], vertices=range(1_100_000), memory="1MB", progress=False)
    kg.betweenness(sparse)
    kg.harmonic(sparse)
    kg.sssp(sparse, 0)


def _review(graph: Any, clusters: Any) -> None:
    kg.modularity(graph, clusters)
    kg.cluster_metrics(graph, clusters)
    kg.contract(graph, clusters)


def _is_weighted(graph: Any) -> bool:
    return "weight" in graph.edge_attributes
