"""Gephi's GEXF, read whole. A graph that changes over time has every node and edge that it ever had."""

from __future__ import annotations

from typing import Any
from xml.etree.ElementTree import Element

from kvgraph.errors import KvgraphWarning, warn_caller
from kvgraph.io import documents
from kvgraph.io.documents import Document, DocumentEdge
from kvgraph.io.formats.base import Format
from kvgraph.io.ids import is_number
from kvgraph.io.markup import Declared, chosen, only_graph, parse_xml, required
from kvgraph.io.networks import Attributes
from kvgraph.io.settings import Batches, ReadContext, ReadSettings
from kvgraph.io.text.files import InputFiles

#: In a mixed graph, each edge that has a direction says so.
_DIRECTIONS = {"directed": True, "undirected": False, "mutual": None, "mixed": False}
#: The XML attributes of a node or an edge that are kept, with their types.
_BUILT_IN = {"weight": "double"} | dict.fromkeys(
    ["label", "kind", "pid", "timestamps", "intervals"], "string"
)
#: These are kept too, in the graph's `timeformat`.
_TIMES = ("start", "end", "startopen", "endopen", "timestamp")
#: The elements that say how a node is drawn.
_VIZ = ("color", "position", "size", "shape")
#: NetworkX numbers parallel edges in this attribute.
_EDGE_KEY = "networkx_key"


def read_gexf(files: InputFiles, ctx: ReadContext) -> Batches:
    text = next(files.texts)
    with documents.parsing(text, "GEXF"):
        document = _document(only_graph(parse_xml(text, ctx)), ctx.settings)
    return documents.read_document(document, documents.as_written(list(document.nodes)), text, ctx)


def _document(graph: Element, settings: ReadSettings) -> Document:
    usual = chosen(graph, "defaultedgetype", _DIRECTIONS, False)
    document = Document(directed=usual is not False)
    for parent in graph.iter("node"):
        for child in parent.iterfind("nodes/node"):
            child.set("pid", required(parent, "id"))

    of_nodes = _AttributeReader(graph, "node")
    for node in graph.iter("node"):
        attributes = document.nodes.setdefault(required(node, "id"), {})
        attributes.update(of_nodes.read(node))
        if viz := {child.tag: _drawing(child) for child in node if child.tag in _VIZ}:
            attributes.setdefault("viz", viz)
    of_nodes.leave_out_changing(list(document.nodes.values()))

    of_edges = _AttributeReader(graph, "edge")
    for edge in graph.iter("edge"):
        attributes = of_edges.read(edge)
        attributes.pop(_EDGE_KEY, None)
        directed = chosen(edge, "type", _DIRECTIONS, usual)
        document.add_edge(
            DocumentEdge(required(edge, "source"), required(edge, "target"), attributes, directed)
        )
    if any(documents.is_weight(name, settings) for name in of_edges.changing):
        raise ValueError("its weights change over time. Pass weight=False (--no-weight) to leave them out.")
    of_edges.changing.discard("weight")  # it was not asked for
    of_edges.leave_out_changing([edge.attributes for edge in document.edges])
    return document


class _AttributeReader:
    """Reads the attributes of a graph's nodes, or of its edges."""

    def __init__(self, graph: Element, tag: str) -> None:
        self._tag = tag
        types = _BUILT_IN | dict.fromkeys(_TIMES, _time_type(graph))
        used = {name for element in graph.iter(tag) for name in element.attrib}
        self._built_in = {name: Declared(name, kind) for name, kind in types.items() if name in used}
        self._declared: dict[str, Declared] = {}
        self._defaults: Attributes = {}
        #: The names of the attributes that have several values in one element.
        self.changing: set[str] = set()
        for attribute in graph.iterfind(f"attributes[@class='{tag}']/attribute"):
            key = required(attribute, "id")
            declared = self._declare(key, attribute.get("title") or key, attribute.get("type", "string"))
            if (default := attribute.findtext("default")) is not None:
                self._defaults[declared.name] = declared.value(default, attribute)

    def _declare(self, key: str, title: str, kind: str) -> Declared:
        if key == "weight" and self._tag == "edge":  # Gephi's key for the edge's own weight
            self._declared[key] = Declared("weight", "double")
        else:
            self._declared[key] = Declared(documents.free_name(title, self._tag, self._built_in), kind)
        return self._declared[key]

    def read(self, element: Element) -> Attributes:
        attributes = dict(self._defaults)
        for name, declared in self._built_in.items():
            if name in element.attrib:
                attributes[name] = declared.value(element.attrib[name], element)
        if spells := [_spell(spell) for spell in element.iterfind("spells/spell")]:
            attributes["spells"] = "; ".join(spells)

        first_written: dict[str, str] = {}
        for attvalue in element.iterfind("attvalues/attvalue"):
            key = attvalue.get("for") or required(attvalue, "id")  # version 1.0 has the latter
            declared = self._declared.get(key) or self._declare(key, key, "string")
            written = attvalue.get("value", "")
            if first_written.setdefault(declared.name, written) != written:
                self.changing.add(declared.name)
            attributes[declared.name] = declared.value(written, element)
        return attributes

    def leave_out_changing(self, items: list[Attributes]) -> None:
        """Remove the attributes that change over time, with a warning."""
        for name in sorted(self.changing):
            warn_caller(
                f"the {self._tag} attribute {name!r} is left out: it changes over time", KvgraphWarning
            )
            for attributes in items:
                attributes.pop(name, None)


def _time_type(graph: Element) -> str:
    """Return the type of the graph's times. Writers often leave out or misstate its `timeformat`."""
    times = (element.get(name) for element in graph.iter() for name in _TIMES)
    if not all(is_number(time) or time.lstrip("-") == "Infinity" for time in times if time):
        return "string"
    return "long" if graph.get("timeformat") in ("integer", "long") else "double"


def _spell(spell: Element) -> str:
    """Return a moment, or an interval such as [2001, 2005]. An end that is not given is empty."""
    start = spell.get("start") or spell.get("startopen", "")
    end = spell.get("end") or spell.get("endopen", "")
    return spell.get("timestamp") or f"[{start}, {end}]"


def _drawing(element: Element) -> Any:
    """Return the one value of a size or a shape, or the parts of a colour or a position."""
    parts: dict[str, Any] = dict(element.attrib)
    for name, written in element.attrib.items():
        if is_number(written) and name != "hex" and "," not in written:
            parts[name] = int(written) if name in ("r", "g", "b") and written.isdecimal() else float(written)
    return parts.get("value", parts or None)


FORMAT = Format(
    "gexf",
    read_gexf,
    documents.DOCUMENT_SETTINGS,
    one_file=True,
    extensions=(".gexf",),
    sniff=lambda lines: lines[0].lstrip().startswith("<") and "<gexf" in "".join(lines[:30]),
)
