"""What NetworkX's dispatcher calls: its hooks, and each registered function as an attribute."""

from __future__ import annotations

from typing import Any

import networkx as nx

import kvgraph as kg
from kvgraph.nx_backend import centrality, cohesion, communities, components, paths, spectral, trees  # noqa: F401
from kvgraph.nx_backend.inputs import Converted
from kvgraph.nx_backend.registry import FUNCTIONS

#: Earlier releases scale some results differently, and return other types.
_OLDEST = (3, 6)
#: NetworkX finishes a smaller graph in about the time that it takes to start a job.
_FEW_NODES = 1000


def __getattr__(name: str) -> Any:
    if name not in FUNCTIONS:
        raise AttributeError(f"kvgraph does not implement {name!r} for NetworkX")
    return FUNCTIONS[name]


def can_run(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool | str:
    """Return True, or why kvgraph would not answer this call as NetworkX does."""
    if tuple(map(int, nx.__version__.split(".")[:2])) < _OLDEST:
        return "kvgraph follows the definitions of NetworkX 3.6 and later"
    return FUNCTIONS[name].objection(args, kwargs) or True


def should_run(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool | str:
    """Return True, or why a NetworkX graph is not worth converting unless the call names the backend."""
    return len(args[0] if args else kwargs["G"]) >= _FEW_NODES or "the graph is small"


def convert_from_nx(graph: Any, *_: Any, **__: Any) -> Converted:
    """Wrap a NetworkX graph. Its edges are copied by the first call that needs them, under its options."""
    return Converted(graph)


def convert_to_nx(found: Any, **_: Any) -> Any:
    """Return a graph as NetworkX's own, and anything else as it is."""
    if isinstance(found, Converted):
        return found.source
    return kg.to_networkx(found) if isinstance(found, kg.Graph) else found
