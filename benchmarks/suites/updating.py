"""Mending distances after 1,000 new edges on a mesh, against a full run and against one pass."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect
from benchmarks.suites.deep import saved

NEW_EDGES = 1000
#: The distances that a bucket of the search spans.
BUCKET = 4000.0
#: A vertex's distance, and whether it has yet to pass that on.
STATE = [("distance", "float64"), ("has_news", "bool")]
UNREACHED = (math.inf, False)
#: Each case's share of the vertices, farthest first, that new edges may start at, and if a vertex is new.
CASES = {
    "Far from the start": (0.05, False),
    "Anywhere": (1.0, False),
    "Far, with a new vertex": (0.05, True),
}


def run(bench: Bench) -> dict[str, list[Row]]:
    path = saved(bench.data, "mesh", bench.pick(10_000, 4_000_000))
    rows = []
    for name, (share, grows) in CASES.items():
        row = bench.must(mend, path=path, share=share, grows=grows)
        allowed = row["pass_seconds"] + row["changed"] / row["vertices"] * row["full_seconds"]
        what = f"Mending distances ({name.lower()}), against a pass and the changed share of a full run"
        bench.at_most(what, row["seconds"] / allowed, 2)
        rows.append(
            {
                "New edges": name,
                "Changed vertices": row["changed"],
                "Mending, seconds": row["seconds"],
                "One pass": row["pass_seconds"],
                "Full run": row["full_seconds"],
                "`kg.sssp`": row["sssp_seconds"],
            }
        )
    return {"updating": rows}


def nearer(v: Any, messages: Any) -> None:
    """Pass on a shorter distance, once the run has reached its bucket."""
    if len(messages) and (messages[0] < v.value.distance or v.superstep == 0):
        v.value.distance = min(v.value.distance, messages[0])
        v.value.has_news = v.value.distance < math.inf
    if v.value.has_news:
        bucket = np.floor(v.value.distance / BUCKET)
        if bucket > v.priority:
            v.sleep_until(bucket)
        else:
            v.send_to_neighbors(v.value.distance, weighted="add")
            v.value.has_news = False
    v.vote_to_halt()


def halt(v: Any, messages: Any) -> None:
    v.vote_to_halt()


def _new_edges(arrays: Any, distances: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the sources, targets and weights of edges between vertices that share a neighbour."""
    random = np.random.default_rng(2)
    sources = arrays["sources"]
    targets = arrays["targets"]
    onward = np.full(len(distances), -1)
    onward[sources] = targets
    is_reached = distances < math.inf
    is_far = is_reached & (distances >= np.quantile(distances[is_reached], 1 - share))
    chosen = random.choice(np.flatnonzero(is_far[sources] & (onward[targets] >= 0)), NEW_EDGES)
    return sources[chosen], onward[targets[chosen]], random.integers(1, 1001, NEW_EDGES).astype(float)


def mend(meter: Meter, path: str, share: float, grows: bool) -> Row:
    import kvgraph as kg

    arrays = np.load(path.removesuffix(".kvg") + ".npz")
    start = int(arrays["start"])
    old = kg.read(path, threads=2, scratch=meter.scratch)
    yesterday = kg.sssp(old, start)
    sources, targets, weights = _new_edges(arrays, yesterday.values, share)
    if grows:
        targets[0] = -1  # the least id, so that every index moves
    day = kg.Graph.from_edges(sources, targets, weights=weights, directed=False)
    graph = kg.union(old, day)
    search = kg.program(nearer, value=STATE, message="float64", combiner="min")
    halting = kg.program(halt, value=STATE, message="float64")
    earlier = {"initial": {"distance": yesterday}, "default": UNREACHED}
    calls = {
        "sssp": lambda: kg.sssp(graph, start),
        "full": lambda: kg.run(graph, search, initial=UNREACHED, messages={start: 0.0}),
        "pass": lambda: kg.run(graph, halting, **earlier),
        "mend": lambda: kg.run(graph, search, messages=dict.fromkeys(day.ids.tolist(), math.inf), **earlier),
    }
    results = {}
    row: Row = {}
    for name, call in calls.items():
        results[name] = meter.median_of(3, call)
        row[f"{name}_seconds"] = meter.row["seconds"]
    meter.stop()
    expected = results["sssp"].values
    expect(np.array_equal(results["full"].values["distance"], expected), "the full run's distances")
    expect(np.array_equal(results["mend"].values["distance"], expected), "the mended distances")
    changed = int(np.count_nonzero(results["pass"].values["distance"] != expected))
    return row | {"changed": changed, "vertices": graph.num_vertices}
