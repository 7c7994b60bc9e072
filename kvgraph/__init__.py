"""Pregel programs in plain Python, on graphs and message volumes larger than memory."""

from __future__ import annotations

import importlib
from typing import Any

__version__ = "0.1.0"

# The names are imported on first use, so that `kvgraph --help` loads neither Numba nor PyArrow.
_MODULES = {
    "errors": "BudgetError CheckpointError ClusterError CompileError ConvergenceWarning CorruptionError "
    "InputError KvgraphError KvgraphWarning ProgramError StorageError SumError",
    "stores.backend": "Backend",
    "stores.messages": "Batch Piece",
    "stores.ragged": "Ragged",
    "stores.store": "MessageStore open_store",
    "graph.graph": "Graph",
    "io": "read to_networkx to_scipy write",
    "engine.aggregators": "Aggregator",
    "engine.program": "program",
    "engine.result": "Result",
    "engine.session": "run",
    "operators.aggregate": "aggregate_messages",
    "operators.direction": "degrees reverse",
    "operators.joining": "join",
    "operators.mapping": "map_edges map_vertices",
    "operators.merging": "merge_edges order_pairs",
    "operators.subgraph": "subgraph",
    "operators.triplets": "triplets",
    "algorithms.bfs": "bfs",
    "algorithms.communities": "communities",
    "algorithms.components": "components",
    "algorithms.kcore": "core_subgraph kcore",
    "algorithms.lcc": "lcc",
    "algorithms.pagerank": "pagerank",
    "algorithms.scc": "scc",
    "algorithms.sssp": "sssp",
    "algorithms.triangles": "triangles",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kvgraph' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"kvgraph.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
