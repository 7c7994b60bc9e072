"""The commands that measure how the vertices are knit together."""

from __future__ import annotations

import math
from enum import StrEnum
from functools import partial
from typing import Any

import kvgraph as kg
from kvgraph.cli.computation import Computation
from kvgraph.cli.flags import flag, skip_unknown_flag
from kvgraph.cli.summary import present_values
from kvgraph.errors import InputError


class Measure(StrEnum):
    JACCARD = "jaccard"
    COSINE = "cosine"
    OVERLAP = "overlap"
    COMMON = "common"
    ADAMIC_ADAR = "adamic_adar"


def kcore(task: Computation) -> None:
    """Find each vertex's core number.

    Example: kvgraph kcore friends.csv --top 20
    """
    task.perform(kg.kcore)


def triangles(task: Computation) -> None:
    """Count the triangles at each vertex.

    Example: kvgraph triangles friends.csv --memory 256MB
    """
    task.perform(kg.triangles, _triangle_count)


def lcc(task: Computation) -> None:
    """Find each vertex's local clustering coefficient.

    Example: kvgraph lcc friends.csv --undirected -o clustering.csv
    """
    task.perform(kg.lcc, _mean)


def similar(
    task: Computation,
    measure: Measure = flag(
        Measure.JACCARD, metavar="NAME", help="jaccard, cosine, overlap, common or adamic_adar."
    ),
    every: bool = flag(False, "--all", help="Give every pair that shares one, in place of --top."),
    pairs: str | None = flag(None, metavar="FILE", help="Score the pair of ids in each row, in their order."),
    skip_unknown: bool = skip_unknown_flag(),
) -> None:
    """List for each vertex the --top others whose out-neighbours are most like its own.

    Example: kvgraph similar purchases.csv --bipartite --top 5 -o pairs.csv
    """
    if every and pairs is not None:
        raise InputError("give --all or --pairs, not both")
    top = None if every or pairs is not None else task.output.top
    compute = partial(kg.similar, top=top, measure=measure.value, pairs=pairs, skip_unknown=skip_unknown)
    task.perform(compute, write_emitted=kg.Table.write, also_read=[pairs] if pairs else [])


def assortativity(task: Computation) -> None:
    """Print the correlation between the degrees at the two ends of the edges.

    Example: kvgraph assortativity friends.csv --undirected
    """
    task.measure("assortativity", kg.assortativity)


def _triangle_count(_: kg.Graph, result: kg.Result) -> dict[str, Any]:
    return {"triangles": sum(int(values.sum()) for values in present_values(result)) // 3}


def _mean(_: kg.Graph, result: kg.Result) -> dict[str, Any]:
    total = math.fsum(values.sum() for values in present_values(result))
    return {"mean": total / len(result)} if len(result) else {}
