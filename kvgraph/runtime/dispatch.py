"""Sends a public function to a cluster's workers when the call, or its graph, names a cluster."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from kvgraph import wiring
from kvgraph.options import Options

P = ParamSpec("P")
R = TypeVar("R")


def clustered(function: Callable[P, R]) -> Callable[P, R]:
    """Let a function that makes a graph, or takes one first, run on a cluster.

    Every worker then calls it with its own share of each graph and result among the arguments.
    """

    @functools.wraps(function)
    def dispatched(*args: P.args, **kwargs: P.kwargs) -> R:
        client = kwargs.get("cluster") or _cluster_of(args[0] if args else kwargs.get("graph"))
        if client is None:
            return function(*args, **kwargs)
        kwargs.pop("cluster", None)
        result: R = wiring.call_on_cluster(client, dispatched, args, kwargs)
        return result

    return dispatched


def _cluster_of(graph: Any) -> Any:
    options = getattr(graph, "__dict__", {}).get("options")
    return options.cluster if isinstance(options, Options) else None
