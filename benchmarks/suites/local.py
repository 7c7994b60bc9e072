"""Questions about the surroundings of a few vertices: a neighbourhood, a sample and a local PageRank."""

from __future__ import annotations

import os
import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect
from benchmarks.suites import union

#: The saved graph is this many times the budget.
TIMES_THE_BUDGET = 5
#: The ids in a mini-batch, and its fanouts.
BATCH = 1024
FANOUTS = [15, 10]
#: The ids in a small mini-batch, which touches little of even the smaller graph.
SMALL_BATCH = 4
#: By question: how many are timed, each about other vertices. As many go before, to warm up.
ASKED = {"neighborhood": 200, "inwards": 200, "sample": 200, "local_pagerank": 15}
#: The least number of the best 100 ranks that are among the best 100 local scores.
AGREEING = 90


def run(bench: Bench) -> dict[str, list[Row]]:
    edges = bench.pick(100_000, 20_000_000)
    memory = f"{max(_saved(bench, edges).stat().st_size // TIMES_THE_BUDGET, 16 << 20)}B"
    small = bench.must(ask, path=_saved(bench, edges // 10), memory=memory)
    large = bench.must(ask, path=_saved(bench, edges), memory=memory)
    whole = bench.must(ask_the_whole_graph, path=_saved(bench, edges), memory=memory)
    batches = bench.must(sample_in_memory, edges=edges)
    huge_path = data.made(
        bench.data / f"local{10 * edges}-integers.kvg", lambda path: _save(path, 10 * edges), 100 * edges
    )
    huge = bench.must(rank_locally, path=huge_path, memory=memory)
    bench.within_budget("Local questions", large, memory)
    bench.at_least("One hop by pages, against supersteps", whole["neighborhood"] / large["neighborhood"], 10)
    bench.at_least("local_pagerank, against pagerank", whole["pagerank"] / large["local_pagerank"], 20)
    bench.at_most("sample_neighbors in memory, against NumPy", batches["ours"] / batches["numpy"], 3)
    names = {
        "neighborhood": "neighborhood, one hop",
        "inwards": 'neighborhood, one hop with direction="in"',
        "sample": f"sample_neighbors of {SMALL_BATCH} ids",
        "local_pagerank": "local_pagerank of one seed",
    }
    rows = []
    ratio = huge["local_pagerank"] / large["local_pagerank"]
    bench.at_most(f"local_pagerank on {10 * edges:,} edges, against {edges:,}", ratio, 2)
    for key, name in names.items():
        bench.at_most(f"{name}, on {edges:,} edges against {edges // 10:,}", large[key] / small[key], 2)
        rows.append({"Question": name, "ms": 1e3 * large[key], "ms at a tenth": 1e3 * small[key]})
    others = {
        'The first call with direction="in"': large["first inwards"],
        "neighborhood by supersteps": whole["neighborhood"],
        "local_pagerank on ten times the graph, with integer ids": huge["local_pagerank"],
        "pagerank(personalize=)": whole["pagerank"],
        f"sample_neighbors of {BATCH:,} ids, in memory": batches["ours"],
        "The same in NumPy": batches["numpy"],
    }
    rows += [{"Question": name, "ms": 1e3 * seconds, "ms at a tenth": ""} for name, seconds in others.items()]
    return {"local": rows}


def _saved(bench: Bench, edges: int) -> Path:
    return data.made(bench.data / f"local{edges}.kvg", lambda path: union.save(path, edges), 20 * edges)


def _save(path: Path, edges: int) -> None:
    """Save a random graph with integer ids, which is made a hundredth at a time."""
    import pyarrow as pa

    import kvgraph as kg

    random = np.random.default_rng(5)
    count = edges // union.DEGREE

    def part(number: int) -> Any:
        sources = random.integers(number * count // 100, (number + 1) * count // 100, edges // 100)
        return pa.record_batch(
            {"source": np.sort(sources), "target": random.integers(0, count, edges // 100)}
        )

    schema = pa.schema({"source": pa.int64(), "target": pa.int64()})
    kg.read(pa.RecordBatchReader.from_batches(schema, map(part, range(100))), memory="1GB").save(path)


def _opened(meter: Meter, path: str, memory: str) -> Any:
    """Return a saved graph, whose file has first been read into the system's page cache."""
    import kvgraph as kg

    with open(path, "rb") as file, open(os.devnull, "wb") as nowhere:
        shutil.copyfileobj(file, nowhere)
    return kg.read(path, memory=memory, threads=2, scratch=meter.scratch)


def _seconds(call: Callable[[Any], Any], argument: Any) -> float:
    started = time.perf_counter()
    call(argument)
    return time.perf_counter() - started


def _median_seconds(call: Callable[[Any], Any], arguments: Any) -> float:
    """Return the median time of a call, over the second half of its arguments."""
    times = [_seconds(call, argument) for argument in arguments]
    return statistics.median(times[len(times) // 2 :])


def _random_ids(graph: Any, count: int, random: np.random.Generator) -> list[Any]:
    return [graph.id_at(index) for index in random.integers(0, graph.num_vertices, count)]


def ask(meter: Meter, path: str, memory: str) -> Row:
    """Time each question, and check a neighbourhood in each direction."""
    import kvgraph as kg

    graph = _opened(meter, path, memory)
    calls: dict[str, Callable[[Any], Any]] = {
        "neighborhood": lambda ids: kg.neighborhood(graph, ids[0]),
        "sample": lambda ids: kg.sample_neighbors(graph, ids, FANOUTS),
        "local_pagerank": lambda ids: kg.local_pagerank(graph, ids[0]),
        "inwards": lambda ids: kg.neighborhood(graph, ids[0], direction="in"),
    }
    random = np.random.default_rng(3)
    row = {}
    for name, call in calls.items():
        asked = [_random_ids(graph, SMALL_BATCH, random) for _ in range(2 * ASKED[name])]
        row[f"first {name}"] = _seconds(call, asked[0])
        row[name] = _median_seconds(call, asked)
    meter.stop()
    graph = kg.read(path)
    ends = graph.edges(indexes=True).read_all()
    sources, targets = ends["source"].to_numpy(), ends["target"].to_numpy()
    centre = sources[len(sources) // 2]
    for name, near in ("neighborhood", targets[sources == centre]), ("inwards", sources[targets == centre]):
        kept = np.union1d(near, [centre])
        found = calls[name]([graph.id_at(centre)])
        expect(found.ids.tolist() == list(map(graph.id_at, kept)), "a neighbourhood's ids")
        among = np.isin(targets[np.isin(sources, kept)], kept)
        expect(found.num_edges == among.sum(), "a neighbourhood's edges")
    return row


def rank_locally(meter: Meter, path: str, memory: str) -> Row:
    import kvgraph as kg

    graph = _opened(meter, path, memory)
    seeds = _random_ids(graph, 2 * ASKED["local_pagerank"], np.random.default_rng(3))
    seconds = _median_seconds(lambda seed: kg.local_pagerank(graph, seed), seeds)
    meter.stop()
    expect(kg.local_pagerank(graph, seeds[0], top=1)["id"].to_pylist() == seeds[:1], "the best vertex")
    return {"local_pagerank": seconds}


def ask_the_whole_graph(meter: Meter, path: str, memory: str) -> Row:
    """Time the methods that take supersteps, and check the local scores against the ranks."""
    import kvgraph as kg

    graph = _opened(meter, path, memory)
    ids = _random_ids(graph, 40, np.random.default_rng(3))
    hop = _median_seconds(lambda each: kg.neighborhood(graph, each, max_supersteps=2), ids)
    kg.pagerank(graph, personalize=ids[0], iterations=2)  # it compiles, and makes the routing tables
    with meter.phase("rank"):
        ranks = kg.pagerank(graph, personalize=ids[0])
    meter.stop()
    local = kg.local_pagerank(graph, ids[0])
    exact = ranks.values[graph.indexes_of(local["id"])]
    expect(np.allclose(local["score"].to_numpy(), exact, rtol=0, atol=1e-4), "the local scores")
    expect((exact >= np.sort(ranks.values)[-100]).sum() >= AGREEING, "the best vertices")
    return {"neighborhood": hop, "pagerank": meter.row["seconds"]}


def sample_in_memory(meter: Meter, edges: int) -> Row:
    """Both take integer ids, and give them."""
    import kvgraph as kg

    random = np.random.default_rng(4)
    count = edges // 40  # so that nearly every vertex has more edges than a fanout
    ids = 3 * np.arange(count)
    sources = np.sort(random.integers(0, count, edges, np.int32))
    targets = random.integers(0, count, edges, np.int32)
    offsets = sources.searchsorted(np.arange(count + 1, dtype=np.int32))
    graph = kg.Graph.from_edges(ids[sources], ids[targets], vertices=ids, threads=2)
    batches = random.choice(ids, (20, BATCH))
    row = {
        "ours": _median_seconds(lambda batch: kg.sample_neighbors(graph, batch, FANOUTS), batches),
        "numpy": _median_seconds(lambda batch: _sample_in_numpy(ids, offsets, targets, batch), batches),
    }
    meter.stop()
    table = kg.sample_neighbors(graph, batches[0], FANOUTS)
    hops, tails, heads = (column.to_numpy() for column in table.columns)
    their_hops, their_tails, _ = _sample_in_numpy(ids, offsets, targets, batches[0])
    expect(np.array_equal(tails[hops == 1], their_tails[their_hops == 1]), "the first hop's sources")
    for tail, head in zip(tails[::100] // 3, heads[::100] // 3, strict=True):
        expect(head in targets[offsets[tail] : offsets[tail + 1]], "a sampled edge")
    return row


def _sample_in_numpy(
    ids: np.ndarray, offsets: np.ndarray, targets: np.ndarray, batch: np.ndarray
) -> list[np.ndarray]:
    """Return hops, sources and targets. It is Floyd's method, a step at a time for all vertices at once."""
    random = np.random.default_rng(0)
    reached = ids.searchsorted(batch)
    parts = []
    for hop, fanout in enumerate(FANOUTS, 1):
        ascending = np.sort(reached)
        frontier = ascending[np.diff(ascending, prepend=-1) > 0]
        starts = offsets[frontier]
        degrees = offsets[frontier + 1] - starts
        drawn = np.empty((fanout, len(frontier)), np.int32)
        for step in range(fanout):
            last = np.maximum(degrees - fanout, 0) + step
            position = (random.random(len(frontier)) * (last + 1)).astype(np.int32)
            drawn[step] = np.where((drawn[:step] == position).any(axis=0), last, position)
        drawn[:, degrees < fanout] = np.arange(fanout)[:, None]
        reached = targets[(starts + drawn).T[(drawn < degrees).T]]
        parts.append(
            (np.full(len(reached), hop), ids[frontier].repeat(degrees.clip(0, fanout)), ids[reached])
        )
    return [np.concatenate(column) for column in zip(*parts, strict=True)]
