"""The functions that kvgraph answers for NetworkX, each with the arguments for which it declines."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import networkx as nx

import kvgraph as kg
from kvgraph.nx_backend import OPTIONS
from kvgraph.nx_backend.inputs import Converted, ConvertedInput, NativeInput

F = TypeVar("F", bound=Callable[..., Any])
FUNCTIONS: dict[str, Function] = {}
_CLASSES = (nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph)
#: The ways in which NetworkX's algorithms read edges. A copy is right only if they all agree.
_VIEWS = {"__getitem__", "adj", "adjacency", "degree", "edges", "neighbors", "pred", "succ"}


@dataclass(frozen=True)
class Function:
    """A function with NetworkX's parameters, whose `G` is an `Input`."""

    answer: Callable[..., Any]
    #: Why it declines a "directed" graph, or a parameter that does not have its default.
    reasons: dict[str, str]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arguments = self._arguments(args, kwargs)
        config, graph = nx.config.backends["kvgraph"], arguments.pop("G")
        options = {name: config[name] if kwargs.get(name) is None else kwargs[name] for name in OPTIONS}
        options = {name: value for name, value in options.items() if value is not None}
        if isinstance(graph, kg.Graph):
            return self.answer(NativeInput(graph, options), **arguments)
        if not isinstance(graph, Converted):
            graph = Converted(graph)
        elif nx.is_frozen(graph.source):  # a view's cache is not cleared when the graph under it changes
            graph = Converted(graph.source)
        return self.answer(ConvertedInput(graph, options), **arguments)

    def objection(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
        """Return the reason to decline a call, if its arguments show one before any edge is read."""
        arguments, parameters = self._arguments(args, kwargs), inspect.signature(self.answer).parameters
        if _redefines_edges(type(arguments["G"])):
            return "this subclass has its own view of its edges"
        if callable(arguments.get("weight")):
            return "kvgraph takes weights from an attribute, not from a function"
        for name, reason in self.reasons.items():
            if name == "directed":
                if arguments["G"].is_directed():
                    return reason
            elif name in arguments and _differs(arguments[name], parameters[name].default):
                return reason
        return None

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        own = {name: value for name, value in kwargs.items() if name not in OPTIONS}
        return inspect.signature(self.answer).bind(*args, **own).arguments


def register(**reasons: str) -> Callable[[F], F]:
    """Register a function under its name. See `Function.reasons`.

    What only the edges can show, the function declines itself by raising NotImplementedError.
    """

    def add(answer: F) -> F:
        FUNCTIONS[answer.__name__] = Function(answer, reasons)
        return answer

    return add


def _redefines_edges(kind: type) -> bool:
    subclasses = (each for each in kind.__mro__ if issubclass(each, nx.Graph) and each not in _CLASSES)
    return any(_VIEWS & vars(each).keys() for each in subclasses)


def _differs(given: Any, default: Any) -> bool:
    return given is not None if default is None else bool(given != default)
