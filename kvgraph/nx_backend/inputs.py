"""A call's graph, whether NetworkX's or kvgraph's, behind one interface.

The functions work on arrays by index. A NetworkX graph's nodes may be anything hashable, so their positions
serve as ids, and as indexes too. A kvgraph graph stands for the one that `kg.to_networkx` would make of it.
"""

from __future__ import annotations

import contextlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import xxhash

import kvgraph as kg
from kvgraph.nx_backend.weights import NUMBERS, Weighted, from_attribute, from_networkx


class Input(ABC):
    """The graph of one call. Those that it gives carry the call's run options."""

    def __init__(self, source: Any) -> None:
        #: The graph as the caller gave it.
        self.source = source

    @property
    @abstractmethod
    def graph(self) -> kg.Graph:
        """The graph, for algorithms that ignore any weights."""

    @property
    @abstractmethod
    def nodes(self) -> np.ndarray:
        """The nodes by index."""

    @abstractmethod
    def weighted(self, weight: Any) -> Weighted:
        """Return the graph with an attribute as its weights, or with none. A missing weight is 1."""

    @abstractmethod
    def id_of(self, node: Any) -> Any:
        """Return a node's id in `graph`, or None if it is not there."""

    @abstractmethod
    def subgraph(self, kept: np.ndarray | set[Any]) -> Any:
        """Return some nodes and their edges, in a graph like the caller's.

        `kept` is an array with a boolean for each index, or a set of ids.
        """

    def __len__(self) -> int:
        return self.graph.num_vertices

    def require(self, node: Any, error: type[Exception] = nx.NodeNotFound, role: str = "Node") -> Any:
        """Return the id of a node that has to be there."""
        found = self.id_of(node)
        if found is None:
            raise error(f"{role} {node} is not in G")
        return found

    def by_node(self, values: np.ndarray, indexes: Any = slice(None)) -> dict[Any, Any]:
        """Return an array by index as a dict of Python's values, for all nodes or for some."""
        return dict(zip(self.nodes[indexes].tolist(), values[indexes].tolist(), strict=True))

    def chosen(self, values: np.ndarray, nodes: Any) -> Any:
        """Return the value of `nodes` if that is one node. Otherwise return a dict of values by node.

        None stands for all nodes. Those that are not in the graph are left out.
        """
        if nodes is None:
            return self.by_node(values)
        found = self.id_of(nodes)
        if found is not None:
            return values[self.graph.index_of(found)].item()
        everyone = self.by_node(values)
        try:
            return {node: everyone[node] for node in nodes if node in everyone}
        except TypeError as error:
            raise nx.NetworkXError(f"{nodes} is not in the graph, nor a collection of nodes") from error

    def groups(self, labels: np.ndarray) -> Iterator[set[Any]]:
        """Yield a set of nodes for each label, ascending."""
        if not len(labels):
            return
        order = np.argsort(labels, kind="stable")
        ascending = labels[order]
        starts = np.flatnonzero(ascending[1:] != ascending[:-1]) + 1
        for start, stop in itertools.pairwise([0, *starts, len(order)]):
            yield set(self.nodes[order[start:stop]].tolist())

    def loops(self) -> np.ndarray:
        """Return how many loops each node has."""
        only = kg.subgraph(self.graph, edges=lambda e: e.source_index == e.target_index)
        return kg.degrees(only, "out").values


class _Copy(NamedTuple):
    graph: kg.Graph
    #: A digest of the weights that it was made with, if it has any.
    digest: bytes | None


class Converted:
    """A NetworkX graph's copies in kvgraph.

    NetworkX keeps this in the graph's cache until nodes or edges come or go. It does not see a changed
    attribute, so each call reads the weights again.
    """

    __networkx_backend__ = "kvgraph"

    def __init__(self, source: Any) -> None:
        self.source = source
        #: The copies by the name of their weight, and the run options that they were made with.
        self.copies: dict[Any, _Copy] = {}
        self.options: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """The cache goes along when the graph is pickled or copied, and scratch space cannot."""
        return Converted, (self.source,)

    @cached_property
    def nodes(self) -> np.ndarray:
        return np.fromiter(self.source, object, len(self.source))

    @cached_property
    def positions(self) -> dict[Any, int]:
        return {node: position for position, node in enumerate(self.source)}


class ConvertedInput(Input):
    """A NetworkX graph."""

    def __init__(self, converted: Converted, options: dict[str, Any]) -> None:
        super().__init__(converted.source)
        self._converted = converted
        self._options = options
        if options != converted.options:
            converted.copies = {}
            converted.options = options
        self._copies = converted.copies

    @property
    def graph(self) -> kg.Graph:
        if self._copies:
            return next(iter(self._copies.values())).graph
        return self.weighted(None).graph

    @property
    def nodes(self) -> np.ndarray:
        return self._converted.nodes

    def __len__(self) -> int:
        return len(self.source)

    def weighted(self, weight: Any) -> Weighted:
        values = None
        digest = None
        whole = True
        if weight is not None:
            values, whole = from_networkx(self.source, weight)
            digest = xxhash.xxh3_128_digest(values.data)
        if weight not in self._copies or self._copies[weight].digest != digest:
            graph = Weighted(self.copy(values)).checked().graph
            self._copies[weight] = _Copy(graph, digest)
        return Weighted(self._copies[weight].graph, whole)

    def copy(self, weights: np.ndarray | None) -> kg.Graph:
        """Return a new graph of the nodes' positions, with these weights in the order of the edges."""
        nodes = itertools.chain.from_iterable(self.source.edges())
        ends = np.fromiter(map(self._converted.positions.__getitem__, nodes), np.int64)
        directed = self.source.is_directed()
        everyone = np.arange(len(self))
        return kg.Graph.from_edges(
            ends[::2], ends[1::2], weights, directed, vertices=everyone, **self._options
        )

    def id_of(self, node: Any) -> Any:
        return self._converted.positions[node] if node in self.source else None

    def subgraph(self, kept: np.ndarray | set[Any]) -> Any:
        selection = list(kept) if isinstance(kept, set) else kept  # here an id is an index
        return self.source.subgraph(list(self.nodes[selection])).copy()


class NativeInput(Input):
    """A kvgraph graph."""

    def __init__(self, source: kg.Graph, options: dict[str, Any]) -> None:
        super().__init__(source)
        self._graph = kg.map_vertices(source, {}, **options) if options else source

    @property
    def graph(self) -> kg.Graph:
        return self._graph

    @cached_property
    def nodes(self) -> np.ndarray:
        return self.graph.ids

    def weighted(self, weight: Any) -> Weighted:
        return from_attribute(self.graph, weight, {}).checked()

    def id_of(self, node: Any) -> Any:
        if isinstance(node, NUMBERS) and node % 1 == 0:  # as a key of a dict, 2.0 is 2
            node = int(node)
        with contextlib.suppress(kg.InputError):
            self.graph.index_of(node)
            return node
        return None

    def subgraph(self, kept: np.ndarray | set[Any]) -> Any:
        return kg.subgraph(self.graph, vertices=kept)
