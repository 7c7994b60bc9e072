"""Graph formats that are read whole, within a limit of size. Each parses its file into a `Document`."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from kvgraph.arrays.arrow import is_text
from kvgraph.errors import InputError, KvgraphError, KvgraphWarning, warn_caller
from kvgraph.graph.edge_types import MAX_TEXT_BYTES
from kvgraph.io.ids import written_ids
from kvgraph.io.networks import Attributes, read_network
from kvgraph.io.settings import Batches, ReadContext, ReadSettings
from kvgraph.io.text.files import TextFile

DOCUMENT_SETTINGS = "weight edge_attributes where drop_missing ids encoding"


class DocumentEdge(NamedTuple):
    source: Any
    target: Any
    attributes: Attributes
    #: None for an edge that points both ways, and so suits a graph of either kind.
    directed: bool | None


@dataclass
class Document:
    """A graph as its file has it. An attribute that is None was written as a null."""

    #: The direction of the graph if it has no edges.
    directed: bool
    #: Each node's attributes, under the name by which the edges know it.
    nodes: dict[Any, Attributes] = field(default_factory=dict)
    edges: list[DocumentEdge] = field(default_factory=list)

    def add_edge(self, edge: DocumentEdge) -> None:
        """Add an edge, and those of its ends that are no nodes yet."""
        self.nodes.setdefault(edge.source, {})
        self.nodes.setdefault(edge.target, {})
        self.edges.append(edge)


@contextmanager
def parsing(text: TextFile, format: str) -> Iterator[None]:
    """Turn a parser's `ValueError` into an `InputError` that names the file."""
    try:
        yield
    except KvgraphError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{text.name} cannot be read as {format}: {error}") from None


def whole_text(text: TextFile, ctx: ReadContext) -> str:
    return text.decode(text.whole(ctx.longest_document), text.line)


def labels_or_numbers(document: Document) -> list[Any]:
    """Return the nodes' ids: their labels, which are then no attribute, if each has one of its own."""
    labels = [attributes.get("label") for attributes in document.nodes.values()]
    usable = {str(label) for label in labels if isinstance(label, str | int) and label != ""}
    if len(usable) < len(labels):
        return as_written(list(map(str, document.nodes)))
    return as_written([str(attributes.pop("label")) for attributes in document.nodes.values()])


def as_written(names: Sequence[str]) -> list[Any]:
    """Return ids from a text file: integers if every one is a plain decimal."""
    ids = written_ids(names)
    return list(names) if is_text(ids.type) else ids.to_pylist()


def free_name(name: str, owner: str, taken: Container[str]) -> str:
    """Return a name for an attribute of a "node" or an "edge" that is not taken.

    >>> free_name("id", "node", ["id"]), free_name("age", "node", ["id"])
    ('node_id', 'age')
    """
    while name in taken:
        name = f"{owner}_{name}"
    return name


def is_weight(name: str, settings: ReadSettings) -> bool:
    """Whether the settings take the edge attribute of this name for the weight."""
    if settings.weight is None or settings.weight is True:
        return name.lower() == "weight"
    return name == settings.weight


def read_document(document: Document, ids: list[Any], text: TextFile, ctx: ReadContext) -> Batches:
    """Yield a graph with these ids for its nodes. Unless some are named, every edge attribute is kept."""
    settings = ctx.settings
    of_nodes = document.nodes.values()
    of_edges = [edge.attributes for edge in document.edges]
    _rename(of_nodes, "node", ["id"])
    _rename(of_edges, "edge", ["id", "source", "target"])
    _drop_nulls(of_nodes, [])
    # A weight that is left out is 1, but one that is null is missing.
    _drop_nulls(of_edges, [name for name in _names(of_edges) if is_weight(name, settings)])

    directed = _is_directed(document, text, settings)
    edges = []
    for source, target, attributes, one_way in document.edges:
        edges.append((source, target, attributes))
        if directed and not one_way and source != target:
            edges.append((target, source, attributes))
    if not settings.edge_attributes:
        ctx = replace(ctx, settings=replace(settings, edge_attributes=_storable(of_edges, settings)))
    ctx.suggest_direction(directed)
    return read_network(document.nodes, edges, ctx, text.name, ids)


def _is_directed(document: Document, text: TextFile, settings: ReadSettings) -> bool:
    if settings.directed is not None:
        return bool(settings.directed)
    found = {edge.directed for edge in document.edges} or {document.directed}
    if {True, False} <= found:
        raise InputError(
            f"{text.name} has both directed and undirected edges. Choose with directed= (--directed or "
            "--undirected)."
        )
    return found != {False}


def _names(items: Collection[Attributes]) -> list[str]:
    return list(dict.fromkeys(name for attributes in items for name in attributes))


def _rename(items: Collection[Attributes], owner: str, reserved: Sequence[str]) -> None:
    """Give other names to the attributes that have reserved ones."""
    names = _names(items)
    for name in reserved:
        if name in names:
            new_name = free_name(name, owner, names)
            for attributes in items:
                if name in attributes:
                    attributes[new_name] = attributes.pop(name)


def _drop_nulls(items: Collection[Attributes], spared: Container[str]) -> None:
    """Remove the nulls, except under the `spared` names. Empty text among other types is a null too."""
    not_text = {
        name
        for attributes in items
        for name, value in attributes.items()
        if not isinstance(value, str | None)
    }
    for attributes in items:
        for name, value in list(attributes.items()):
            is_null = value is None or (value == "" and name in not_text)
            if is_null and name not in spared:
                del attributes[name]


def _storable(items: Collection[Attributes], settings: ReadSettings) -> tuple[str, ...]:
    """Return the names of the edge attributes that make columns, and warn of the others."""
    kinds: dict[str, set[type | None]] = {}
    for attributes in items:
        for name, value in attributes.items():
            kinds.setdefault(name, set()).add(_kind(value))
    names = [name for name in kinds if name.lower() != "weight" and name != settings.weight]
    kept = tuple(name for name in names if len(kinds[name]) == 1 and None not in kinds[name])
    if left := [name for name in names if name not in kept]:
        cause = "their values are not all numbers, or all short text"
        warn_caller(f"the edge attributes {left} are left out: {cause}", KvgraphWarning)
    return kept


def _kind(value: Any) -> type | None:
    """Return the kind of column that holds a value, if an edge can have one."""
    if isinstance(value, str):
        return str if len(value.encode(errors="backslashreplace")) <= MAX_TEXT_BYTES else None
    if isinstance(value, bool):
        return bool
    return float if isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63) else None
