"""Modularity and Leiden communities."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import networkx as nx
import numpy as np

import kvgraph as kg
from kvgraph.nx_backend.inputs import Input
from kvgraph.nx_backend.registry import register
from kvgraph.nx_backend.signatures import RELEASE

#: The greatest resolution that kvgraph takes.
_MAX_RESOLUTION = 1e20
#: What both Leiden functions decline, and why.
_LEIDEN = {
    "directed": "kvgraph's Leiden ignores direction",
    "theta": "kvgraph's refinement has no setting for its randomness",
}


@register(directed="kvgraph's modularity ignores direction")
def modularity(G: Input, communities: Any, weight: Any = "weight", resolution: float = 1) -> float:
    # Declining comes first, since NetworkX could not read an iterator of communities again.
    graph = G.weighted(weight).graph
    resolution = _checked(resolution)
    communities = list(communities)
    label_of = {node: label for label, members in enumerate(communities) for node in members}
    labels = np.array([label_of.get(node, -1) for node in G.nodes.tolist()], np.int64)
    if sum(map(len, communities)) != len(labels) or (labels < 0).any():
        raise nx.community.quality.NotAPartition(G.source, communities)
    score = kg.modularity(graph, labels, resolution=resolution)
    if np.isnan(score):
        if RELEASE >= (3, 7):
            return 0
        raise ZeroDivisionError("the edges weigh nothing, so there is no modularity")
    return float(score)


@register(**_LEIDEN)
def leiden_communities(
    G: Input,
    weight: Any = "weight",
    resolution: float = 1,
    max_level: int | None = None,
    seed: Any = None,
    metric: str = "modularity",
    theta: float = 0.01,
) -> list[set[Any]]:
    if max_level is not None and max_level <= 0:
        raise ValueError(f"max_level argument must be a positive integer, not {max_level}")
    found, levels = _leiden(G, weight, resolution, seed, metric)
    return list(G.groups(found.to_numpy(levels[:max_level][-1])))


@register(**_LEIDEN)
def leiden_partitions(
    G: Input,
    weight: Any = "weight",
    resolution: float = 1,
    seed: Any = None,
    metric: str = "modularity",
    theta: float = 0.01,
) -> Iterator[list[set[Any]]]:
    found, levels = _leiden(G, weight, resolution, seed, metric)
    return (list(G.groups(found.to_numpy(level))) for level in levels)


def _leiden(
    G: Input, weight: Any, resolution: float, random: Any, metric: str
) -> tuple[kg.Result, list[str]]:
    """Return the result and its levels' columns. NetworkX has made a random generator of the seed."""
    if metric not in ("modularity", "cpm"):
        raise NotImplementedError(f"kvgraph does not know the metric {metric!r}")
    graph = G.weighted(weight).graph
    resolution = _checked(resolution)
    seed = int(random.random() * 2**31)
    found = kg.leiden(graph, resolution, objective=metric, seed=seed, levels=True, keep=[])
    return found, [name for name in found.columns if name.startswith("level_")]


def _checked(resolution: float) -> float:
    if not 0 <= resolution <= _MAX_RESOLUTION:
        raise NotImplementedError(f"kvgraph needs a resolution from 0 to {_MAX_RESOLUTION}")
    return float(resolution)
