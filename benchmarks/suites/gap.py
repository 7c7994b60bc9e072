"""Traversals and PageRank against the GAP benchmark suite's C++ programs, whose folder is given with --gap.

Both get the same simple graph, with the same indexes.
"""

from __future__ import annotations

import os
import re
import statistics
import struct
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect

#: For each algorithm, GAP's program and the most times as long as that which it may take.
RACES = {"bfs": ("bfs", 1.5), "components": ("cc", 1), "pagerank": ("pr_spmv", 0.33)}
ITERATIONS, ROUNDS, STARTS = 20, 5, 8


def run(bench: Bench) -> dict[str, list[Row]]:
    text, rows = data.rmat(bench.data, bench.pick(10, 22)), []
    for name, (program, limit) in RACES.items():
        what = f"{'A PageRank iteration' if name == 'pagerank' else name}, against GAP's {program}"
        if not bench.gap:
            bench.at_most(what, None, limit)
            rows.append({"Algorithm": name, "GAP, s": "skipped"})
            continue
        graph = simple_graph(text, directed=name == "pagerank")
        theirs = bench.must(peer, graph=graph, program=bench.gap / program)
        row = bench.must(ours, graph=graph, name=name, starts=theirs["starts"])
        expect(row["answer"] == theirs["answer"], f"{name}: {row['answer']}, and GAP has {theirs['answer']}")
        bench.at_most(what, row["seconds"] / theirs["seconds"], limit)
        rows.append({"Algorithm": name, "kvgraph, s": row["seconds"], "GAP, s": theirs["seconds"]})
    return {"gap": rows}


def simple_graph(text: Path, directed: bool) -> Path:
    """Save the graph for kvgraph, and beside it in GAP's serialized form: counts, then CSR arrays."""
    import kvgraph as kg

    def make(path: Path) -> None:
        edges = data.arrays(text)
        count, ends = len(edges["ids"]), (edges["sources"], edges["targets"])
        forward, backward = (a.astype(np.int64) << 32 | b for a, b in (ends, ends[::-1]))
        sides = [
            _distinct(each) for each in ((forward, backward) if directed else [np.append(forward, backward)])
        ]
        with open(path.with_suffix(".sg"), "wb") as file:
            file.write(struct.pack("<?qq", directed, len(sides[0]), count))
            for pairs in sides:
                pairs.searchsorted(np.arange(count + 1) << 32).tofile(file)
                pairs.astype(np.int32).tofile(file)
        sources, targets = (sides[0] >> 32).astype(np.int32), sides[0].astype(np.int32)
        once = slice(None) if directed else sources < targets
        kg.Graph.from_edges(sources[once], targets[once], directed=directed, vertices=np.arange(count)).save(
            path
        )

    return data.made(
        text.with_name(f"{text.stem}-simple-{'directed' if directed else 'undirected'}.kvg"), make
    )


def _distinct(pairs: np.ndarray) -> np.ndarray:
    pairs = np.sort(pairs[pairs >> 32 != pairs & 0xFFFFFFFF])
    return pairs[np.diff(pairs, prepend=-1) != 0]


def peer(meter: Meter, graph: str, program: str) -> Row:
    """GAP times its own kernels, and picks the starts of its searches."""
    name = Path(program).name
    words = {
        "bfs": ["-n", STARTS, "-l"],
        "cc": ["-n", ROUNDS],
        "pr_spmv": ["-n", 3, "-i", ITERATIONS, "-t", 0],
    }[name]
    line = list(map(str, [program, "-f", Path(graph).with_suffix(".sg"), "-a", *words]))
    said = subprocess.run(
        line, env=os.environ | {"OMP_NUM_THREADS": "2"}, capture_output=True, text=True, check=True
    ).stdout
    meter.stop()
    answers = {
        "bfs": r"Tree has (\d+) nodes",
        "cc": r"There are (\d+) components",
        "pr_spmv": r"(?m)^(\d+):[\d.e-]+$",
    }
    seconds = statistics.median(map(float, re.findall(r"Trial Time: +([\d.]+)", said)))
    return {
        "seconds": seconds / (ITERATIONS if name == "pr_spmv" else 1),
        "answer": list(map(int, re.findall(answers[name], said))),
        "starts": list(map(int, re.findall(r"Source: +(\d+)", said))),
    }


def ours(meter: Meter, graph: str, name: str, starts: list[int]) -> Row:
    """The answer is what GAP prints: the last search's reach, the count of components or the top ranks."""
    import kvgraph as kg

    opened, answer = kg.read(graph, threads=2, scratch=meter.scratch), list[Any]()
    if name == "pagerank":
        result = kg.pagerank(opened, iterations=ITERATIONS)
        meter.row["seconds"] = statistics.median(step["seconds"] for step in result.stats.steps[2:-1])
        answer = np.argsort(-result.values)[:5].tolist()
    elif name == "bfs":
        kg.bfs(opened, starts[0])  # loads the kernels and the edges
        turns = iter(starts)
        answer = [int((meter.median_of(len(starts), lambda: kg.bfs(opened, next(turns))).values >= 0).sum())]
    else:
        kg.components(opened)
        answer = [len(np.unique(meter.median_of(ROUNDS, lambda: kg.components(opened)).values))]
    meter.stop()
    return {"answer": answer}
