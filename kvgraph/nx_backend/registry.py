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
from kvgraph.nx_backend.signatures import arguments_of, differs

F = TypeVar("F", bound=Callable[..., Any])
#: The registered functions, by NetworkX's name for them.
FUNCTIONS: dict[str, Function] = {}
#: NetworkX's own classes of graph.
_CLASSES = (nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph)
#: The ways in which NetworkX's algorithms read edges. A copy is right only if they all agree.
_VIEWS = {"__getitem__", "adj", "adjacency", "degree", "edges", "neighbors", "pred", "succ"}


@dataclass(frozen=True)
class Function:
    """A function whose `G` is an `Input`. It has the parameters of every known release of NetworkX.

    The default of one that an earlier release lacks is what that release does.
    """

    answer: Callable[..., Any]
    #: Why it declines a "directed" graph, or a parameter that does not have its default.
    reasons: dict[str, str]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arguments = arguments_of(self.answer.__name__, args, kwargs)
        graph = arguments.pop("G")
        source = graph.source if isinstance(graph, Converted) else graph
        if reason := self._objection(source, arguments):
            raise NotImplementedError(reason)
        options = _run_options(kwargs)
        if isinstance(graph, kg.Graph):
            return self.answer(NativeInput(graph, options), **arguments)
        if not isinstance(graph, Converted):
            graph = Converted(graph)
        elif nx.is_frozen(graph.source):  # a view's cache is not cleared when the graph under it changes
            graph = Converted(graph.source)
        return self.answer(ConvertedInput(graph, options), **arguments)

    def _objection(self, graph: Any, arguments: dict[str, Any]) -> str | None:
        """Return the reason to decline a call, if its arguments show one before any edge is read."""
        parameters = inspect.signature(self.answer).parameters
        # Even at its default, a new parameter can change the answer: Leiden's `metric` did.
        if unknown := [name for name in arguments if name not in parameters]:
            return f"kvgraph does not know the parameter {unknown[0]!r} of NetworkX {nx.__version__}"
        if _redefines_edges(type(graph)):
            return "this subclass has its own view of its edges"
        if callable(arguments.get("weight")):
            return "kvgraph takes weights from an attribute, not from a function"
        for name, reason in self.reasons.items():
            if name == "directed":
                if graph.is_directed():
                    return reason
            elif name in arguments and differs(arguments[name], parameters[name].default):
                return reason
        return None


def register(**reasons: str) -> Callable[[F], F]:
    """Register a function under its name. See `Function.reasons`.

    What only the edges can show, the function declines itself by raising NotImplementedError.
    """

    def add(answer: F) -> F:
        FUNCTIONS[answer.__name__] = Function(answer, reasons)
        return answer

    return add


def _run_options(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return the run options that are set, by the call's keywords or else by NetworkX's configuration."""
    config = nx.config.backends["kvgraph"]
    options = {}
    for name in OPTIONS:
        if kwargs.get(name) is not None:
            options[name] = kwargs[name]
        elif config[name] is not None:
            options[name] = config[name]
    return options


def _redefines_edges(kind: type) -> bool:
    subclasses = (each for each in kind.__mro__ if issubclass(each, nx.Graph) and each not in _CLASSES)
    return any(_VIEWS & vars(each).keys() for each in subclasses)
