"""The part of `cliffs` on deep graphs: whether the time of a search jumps as the budget is halved."""

from __future__ import annotations

import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect
from benchmarks.suites import deep
from benchmarks.suites.cliffs import BUDGETS

#: The algorithm, the shape and its vertices. "hops" is a user's own program.
_CASES = [
    ("bfs", "mesh", 4_000_000),
    ("sssp", "mesh", 4_000_000),
    ("hops", "mesh", 4_000_000),
    ("scc", "dag", 1_000_000),
]
#: The supersteps of the call that loads the kernels. By then a search has begun to read pages.
_WARMING_SUPERSTEPS = 60
#: Once a call takes more seconds than this, the smaller budgets skip that one: it would hardly show.
_SLOW = 5


def run(bench: Bench) -> dict[str, list[Row]]:
    rows = []
    for name, shape, size in bench.pick([("bfs", "mesh", 10_000)], _CASES):
        what = f"{name} on the {shape} of {size:,} vertices"
        graph = deep.saved(bench.data, shape, size)
        if shape == "mesh":
            bench.measure(deep.peer, needs=["scipy"], graph=graph, name=name, rounds=1)  # saves the answer
        seconds: dict[str, float] = {}
        for memory in bench.pick(BUDGETS[::6], BUDGETS):
            warms = max(seconds.values(), default=0) < _SLOW
            row = bench.must(search, graph=graph, name=name, memory=memory, warms=warms)
            bench.within_budget(what, row, memory)
            seconds[memory] = row["seconds"]
        worst = max(after / before for before, after in itertools.pairwise(seconds.values()))
        bench.at_most(f"{what}, at the worst halving of the budget", worst, 5)
        if bench.full and shape == "mesh":
            bench.at_most(f"{what} in 128MB, against unbounded", seconds["128MB"] / seconds[BUDGETS[0]], 5)
        rows.append({"Algorithm": name, "Graph": shape, "Vertices": size, **seconds})
    return {"deep_cliffs": rows}


def search(meter: Meter, graph: str, name: str, memory: str, warms: bool) -> Row:
    """One call on a saved graph that has just been opened."""
    import kvgraph as kg

    start = int(np.load(Path(graph).with_suffix(".npz"))["start"])
    hops = kg.program(deep.hops, combiner="min")

    def call(**options: Any) -> Any:
        opened = kg.read(graph, memory=memory, threads=2, scratch=meter.scratch)
        if name == "hops":
            return kg.run(opened, hops, params={"start": start}, initial=math.inf, **options)
        return kg.scc(opened, **options) if name == "scc" else getattr(kg, name)(opened, start, **options)

    if warms:
        call(max_supersteps=_WARMING_SUPERSTEPS)
    with meter.phase("call"):
        result = call()
    meter.stop()
    answer = Path(graph).with_suffix(f".{name}.npy")
    if name == "scc":
        expect(np.array_equal(result.values, result.ids), "a component for each vertex")
    elif answer.exists():
        expect(np.array_equal(np.where(result.values < 0, np.inf, result.values), np.load(answer)), name)
    return {"checked": name == "scc" or answer.exists()}
