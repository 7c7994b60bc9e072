"""Whether time jumps as the budget shrinks, where each thread does one search at a time."""

from __future__ import annotations

import itertools
from typing import Any

from benchmarks import data
from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect
from benchmarks.suites import deep
from benchmarks.suites.cliffs import BUDGETS

#: The shape, its vertices, and the arguments of `betweenness`.
_CASES: list[tuple[str, int, dict[str, Any]]] = [
    ("mesh", 2_000_000, {"samples": 16}),
    ("triangles", 750_000, {}),
]


def run(bench: Bench) -> dict[str, list[Row]]:
    rows = []
    for shape, size, arguments in bench.pick([("mesh", 10_000, {"samples": 16})], _CASES):
        what = f"betweenness on the {shape} of {size:,} vertices"
        graph = deep.saved(bench.data, shape, size)
        found = {
            memory: bench.must(betweenness, graph=graph, memory=memory, arguments=arguments)
            for memory in bench.pick(BUDGETS[::6], BUDGETS)
        }
        for memory, row in found.items():
            expect(
                row["digest"] == found[BUDGETS[0]]["digest"], f"{what} in {memory}: the bits of {BUDGETS[0]}"
            )
            bench.within_budget(what, row, memory)
        seconds = {memory: row["seconds"] for memory, row in found.items()}
        worst = max(after / before for before, after in itertools.pairwise(seconds.values()))
        bench.at_most(f"{what}, at the worst halving of the budget", worst, 5)
        rows.append({"Graph": shape, "Vertices": size, **seconds})
    return {"searches": rows}


def betweenness(meter: Meter, graph: str, memory: str, arguments: dict[str, Any]) -> Row:
    """One call on a saved graph, after calls that load the kernels for memory and for pages."""
    import kvgraph as kg

    for count, tight in (200_000, memory), (1_500_000, "1MB"):
        pair = kg.Graph.from_edges([0], [1], vertices=range(count), scratch=meter.scratch, memory=tight)
        kg.betweenness(pair, samples=8)
    del pair
    opened = kg.read(graph, memory=memory, threads=2, scratch=meter.scratch)
    with meter.phase("call"):
        result = kg.betweenness(opened, **arguments)
    meter.stop()
    return {"digest": data.digest(result)}
