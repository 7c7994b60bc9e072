"""The parameters of NetworkX's functions, as the installed release has them."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import networkx as nx

from kvgraph.nx_backend import OPTIONS

#: The installed release of NetworkX, such as (3, 7).
RELEASE = tuple(map(int, nx.__version__.split(".")[:2]))
#: What NetworkX's dispatcher adds to every signature.
_DISPATCHING = ("backend", "backend_kwargs")


@functools.cache
def signature_of(name: str) -> inspect.Signature:
    """Return the signature of one of NetworkX's functions, without the dispatcher's parameters."""
    function = getattr(nx if hasattr(nx, name) else nx.community, name)
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([each for each in parameters if each.name not in _DISPATCHING])


def arguments_of(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return a call's value for each of NetworkX's parameters. The defaults are NetworkX's too."""
    keywords = {keyword: value for keyword, value in kwargs.items() if keyword not in OPTIONS}
    bound = signature_of(name).bind(*args, **keywords)
    bound.apply_defaults()
    return bound.arguments


def differs(given: Any, default: Any) -> bool:
    """Return whether an argument, which may be an array, is not its parameter's default."""
    if default is None:
        return given is not None
    return bool(given != default)
