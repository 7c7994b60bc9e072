"""Sends a public function to a cluster's workers when the call, or its graph, names a cluster."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar, overload

from kvgraph import wiring
from kvgraph.errors import InputError
from kvgraph.options import Options

P = ParamSpec("P")
R = TypeVar("R")
#: Takes a call's arguments by name, and returns the data to read and the `ReadSettings` for it.
FindInput = Callable[[Mapping[str, Any]], tuple[Any, Any]]


class Declaration(NamedTuple):
    """What a function has declared to `clustered`."""

    tables: tuple[str, ...]
    loads: bool | FindInput


@overload
def clustered(function: Callable[P, R], /) -> Callable[P, R]: ...
@overload
def clustered(
    *, tables: Sequence[str] = (), loads: bool | FindInput = False
) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def clustered(
    function: Callable[..., Any] | None = None,
    /,
    *,
    tables: Sequence[str] = (),
    loads: bool | FindInput = False,
) -> Any:
    """Let a function whose first argument is a graph run on a cluster.

    Every worker then calls it with its own shard of each graph and result among the arguments.

    Args:
        tables: The parameters that may be a path or an Arrow stream. The workers get the path made
            absolute, and the stream read into a table.
        loads: True for a function that makes a graph from the caller's data: it runs on the client, and
            the graph is sent to the workers. With a `FindInput`, workers read the files that they can see.
    """
    if function is None:
        return functools.partial(clustered, tables=tables, loads=loads)
    declared = Declaration((tables,) if isinstance(tables, str) else tuple(tables), loads)
    parameters = list(inspect.signature(function).parameters)
    if unknown := [name for name in declared.tables if name not in parameters]:
        raise InputError(f"tables= names {unknown[0]!r}, and the function's parameters are {parameters}")
    first = parameters[0] if parameters else ""

    @functools.wraps(function)
    def dispatched(*args: Any, **kwargs: Any) -> Any:
        client = kwargs.get("cluster") or _cluster_of(args[0] if args else kwargs.get(first))
        if client is None:
            return function(*args, **kwargs)
        kwargs.pop("cluster", None)
        return wiring.call_on_cluster(client, dispatched, declared, args, kwargs)

    return dispatched


def _cluster_of(graph: Any) -> Any:
    """Return the Dask client of a graph or a result. A user's table may answer to any attribute's name."""
    options = inspect.getattr_static(graph, "options", None)
    return options.cluster if isinstance(options, Options) else None
