"""Formats that are read whole into a NetworkX graph, within a limit of size."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

from kvgraph.arrays.arrow import is_text
from kvgraph.errors import InputError, KvgraphError, KvgraphWarning, warn_caller
from kvgraph.graph.edge_types import MAX_TEXT_BYTES
from kvgraph.io.frames import optional_module
from kvgraph.io.ids import is_number, written_ids
from kvgraph.io.networks import read_networkx
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.text.files import TextFile

DOCUMENT_SETTINGS = "weight edge_attributes where drop_missing ids encoding"
MIXED = "has both directed and undirected edges. Choose with directed= (--directed or --undirected)."


@contextmanager
def parsing(text: TextFile, format: str) -> Iterator[Any]:
    """Give the NetworkX module, and turn whatever its readers raise into an `InputError`."""
    networkx = optional_module("networkx", f"{text.name} is {format}, which")
    try:
        with warnings.catch_warnings(action="ignore"):
            yield networkx
    except (KvgraphError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"{text.name} cannot be read as {format}: {error} ({type(error).__name__})"
        ) from None


def whole_text(text: TextFile, ctx: ReadContext) -> str:
    return text.decode(text.whole(ctx.longest_document), text.line)


def parse_xml(text: TextFile, ctx: ReadContext) -> ElementTree.Element:
    data = text.whole(ctx.longest_document)
    return ElementTree.fromstring(text.decode(data, text.line) if ctx.settings.encoding else data)


def plain_xml(
    root: ElementTree.Element, text: TextFile, ctx: ReadContext, default: str, own: str
) -> tuple[bytes, int, int]:
    """Return GraphML or GEXF in a form that NetworkX reads without loss, and its counts of nodes and edges.

    `default` is the graph's attribute for the direction, and `own` an edge's. NetworkX wants one direction
    for all, and would merge parallel edges that have the same id or key.
    """
    if len(graphs := root.findall("{*}graph")) != 1:
        raise InputError(f"{text.name} holds {len(graphs)} graphs, and a file must hold one")
    usual = graphs[0].get(default, "undirected")
    edges = [
        (parent, edge, _DIRECTIONS[edge.attrib.pop(own, parent.get(default, usual))])
        for parent in graphs[0].iter()
        for edge in parent.findall("{*}edge")
    ]
    found = {direction for *_, direction in edges} or {_DIRECTIONS[usual]}
    if {True, False} <= found and ctx.settings.directed is None:
        raise InputError(f"{text.name} {MIXED}")
    directed = found != {False} and ctx.settings.directed is not False
    graphs[0].set(default, "directed" if directed else "undirected")
    for parent, edge, direction in list(edges):
        source, target = edge.attrib["source"], edge.attrib["target"]
        if directed and not direction and source != target:
            back = ElementTree.SubElement(parent, edge.tag, edge.attrib, source=target, target=source)
            back.extend(edge)
            edges.append((parent, back, True))
    for number, (_, edge, _) in enumerate(edges):
        edge.set("id", f"e{number}")
    nodes = {node.attrib["id"] for node in graphs[0].iterfind(".//{*}node")}
    nodes.update(edge.attrib[end] for _, edge, _ in edges for end in ("source", "target"))
    return ElementTree.tostring(root, "utf-8"), len(nodes), len(edges)


#: None is GEXF's edge that points both ways.
_DIRECTIONS = {"directed": True, "true": True, "undirected": False, "false": False, "mutual": None}


def check_whole(network: Any, text: TextFile, nodes: int, edges: int) -> None:
    """Refuse a graph of which NetworkX has passed over a part."""
    if (len(network), network.number_of_edges()) != (nodes, edges):
        raise InputError(
            f"{text.name} has {nodes} nodes and {edges} edges, of which only {len(network)} and "
            f"{network.number_of_edges()} can be read. Nested graphs are not supported."
        )


def labels_or_numbers(network: Any) -> list[Any]:
    """Return the nodes' ids: their labels, which are then no attribute, if each has one of its own."""
    labels = [data.get("label") for data in network.nodes.values()]
    if not all(isinstance(label, str | int) for label in labels) or len(set(map(str, labels))) < len(labels):
        return as_written(list(map(str, network)))
    return as_written([str(data.pop("label")) for data in network.nodes.values()])


def as_written(names: Sequence[str]) -> list[Any]:
    """Return ids from a text file: integers if every one is a plain decimal."""
    ids = written_ids(names)
    return list(names) if is_text(ids.type) else ids.to_pylist()


def read_document(network: Any, ids: list[Any], text: TextFile, ctx: ReadContext) -> Batches:
    """Yield a graph with these ids for its nodes. Unless some are named, every edge attribute is kept."""
    settings = ctx.settings
    edges = [data for *_, data in network.edges(data=True)]
    for what, items in (("node", network.nodes.values()), ("edge", edges)):
        defaults = network.graph.get(f"{what}_default")
        for data in items:
            for key in [key for key, value in data.items() if value in (None, "") or key == "id"]:
                del data[key]
            data.update((defaults if isinstance(defaults, dict) else {}) | data)
    kinds: dict[str, set[Any]] = {}
    for data in edges:
        for key, value in data.items():
            if (
                (key == settings.weight or key.lower() == "weight")
                and isinstance(value, str)
                and is_number(value)
            ):
                data[key] = value = float(value) if "," not in value else value
            kinds.setdefault(key, set()).add(_kind(value))
    if not settings.edge_attributes:
        others = [
            key
            for key in kinds
            if key.lower() not in ("weight", "source", "target") and key != settings.weight
        ]
        kept = [key for key in others if len(kinds[key]) == 1 and None not in kinds[key]]
        if left := [key for key in others if key not in kept]:
            cause = "their values are not all numbers, or all short text"
            warn_caller(f"the edge attributes {left} are left out: {cause}", KvgraphWarning)
        ctx = replace(ctx, settings=replace(settings, edge_attributes=tuple(kept)))
    return read_networkx(network, ctx, text.name, ids)


def _kind(value: Any) -> type | None:
    """Return the kind of column that holds a value, if an edge can have one."""
    if isinstance(value, str):
        return str if len(value.encode(errors="backslashreplace")) <= MAX_TEXT_BYTES else None
    if isinstance(value, bool):
        return bool
    return float if isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63) else None
