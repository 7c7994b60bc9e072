"""Pregel programs in plain Python, on graphs and message volumes larger than memory."""

from __future__ import annotations

import importlib
from typing import Any

from kvgraph import wiring

__version__ = "0.1.0"

# The names are imported on first use, so that `kvgraph --help` loads neither Numba nor PyArrow.
_MODULES = {
    "errors": "BudgetError CheckpointError ClusterError CompileError ConvergenceWarning CorruptionError "
    "InputError KvgraphError KvgraphWarning ProgramError StorageError SumError",
    "storage.backend": "Backend",
    "arrays.items": "Batch Piece",
    "arrays.ragged": "Ragged",
    "stores.store": "MessageStore open_store",
    "graph.graph": "Graph",
    "io": "read to_networkx to_scipy write",
    "engine.aggregators": "Aggregator",
    "engine.program": "program",
    "graph.result": "Result",
    "engine.job": "run",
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


def _late(module: str, name: str) -> Any:
    """Return a stand-in for a function, which imports the function's module when it is called."""
    return lambda *args, **kwargs: getattr(importlib.import_module(module), name)(*args, **kwargs)


wiring.call_on_cluster = _late("kvgraph.cluster.client.entry", "dispatch")
wiring.write_table = _late("kvgraph.io.export", "write_table")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
