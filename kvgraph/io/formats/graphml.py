"""GraphML, read whole and written as a stream."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any
from xml.etree.ElementTree import Element

import pyarrow as pa

from kvgraph.arrays.cutting import python_items
from kvgraph.arrays.strings import quoted
from kvgraph.errors import InputError
from kvgraph.graph.graph import Graph
from kvgraph.io import documents
from kvgraph.io.documents import Document, DocumentEdge
from kvgraph.io.formats.base import Format
from kvgraph.io.markup import BOOLEANS, Declared, chosen, only_graph, parse_xml, required
from kvgraph.io.networks import Attributes
from kvgraph.io.parts import PathLike
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.text.files import InputFiles
from kvgraph.io.writers import as_strings, write_fragments

_NAMESPACE = "http://graphml.graphdrawing.org/xmlns"
_DIRECTIONS = {"directed": True, "undirected": False}
_ESCAPES = str.maketrans({mark: f"&#{ord(mark)};" for mark in '&<>"\t\n\r'})
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_SPELLINGS = {"inf": "Infinity", "-inf": "-Infinity", "nan": "NaN", "True": "true", "False": "false"}


def read_graphml(files: InputFiles, ctx: ReadContext) -> Batches:
    text = next(files.texts)
    with documents.parsing(text, "GraphML"):
        document = _document(parse_xml(text, ctx))
    return documents.read_document(document, documents.as_written(list(document.nodes)), text, ctx)


def _document(root: Element) -> Document:
    """Return the graph. The nodes and edges of the graphs that are nested in it are its own."""
    top = only_graph(root)
    if top.find(".//hyperedge") is not None:
        raise ValueError("it has hyperedges, and an edge must have two ends")
    document = Document(directed=chosen(top, "edgedefault", _DIRECTIONS, False))
    node_keys = _Keys(root, "node")
    edge_keys = _Keys(root, "edge")
    for graph in top.iter("graph"):
        usual = chosen(graph, "edgedefault", _DIRECTIONS, document.directed)
        for node in graph.iterfind("node"):
            document.nodes.setdefault(required(node, "id"), {}).update(node_keys.read(node))
        for edge in graph.iterfind("edge"):
            source = required(edge, "source")
            target = required(edge, "target")
            directed = chosen(edge, "directed", BOOLEANS, usual)
            document.add_edge(DocumentEdge(source, target, edge_keys.read(edge), directed))
    if len(document.edges) != len(top.findall(".//edge")):
        raise ValueError("an <edge> is not directly within a <graph>")
    return document


class _Keys:
    """The attributes that a file declares for its nodes, or for its edges."""

    def __init__(self, root: Element, tag: str) -> None:
        self._declared: dict[str, Declared] = {}
        self._defaults: Attributes = {}
        for key in root.iter("key"):
            key_id = required(key, "id")
            name = key.get("attr.name") or key.get("yfiles.type") or key_id
            declared = Declared(name, key.get("attr.type", "string"))
            # Some writers give one id to a key for nodes and to a key for edges.
            if key.get("for", "all") not in (tag, "all"):
                self._declared.setdefault(key_id, declared)
                continue
            self._declared[key_id] = declared
            if (default := key.findtext("default")) is not None:
                self._defaults[name] = declared.value(default, key)

    def read(self, element: Element) -> Attributes:
        """Return the attributes of a node or an edge. One that is not declared is text."""
        drawn: Attributes = {}
        own: Attributes = {}
        for data in element.iterfind("data"):
            key_id = required(data, "key")
            declared = self._declared.get(key_id) or Declared(key_id)
            if len(data):
                drawn |= _drawing(data)
            else:
                own[declared.name] = declared.value(data.text or "", element)
        return self._defaults | drawn | own


def _drawing(data: Element) -> Attributes:
    """Return the label, the place and the shape that yEd keeps in elements of its own."""
    found: Attributes = {}
    if label := data.findtext(".//NodeLabel") or data.findtext(".//EdgeLabel"):
        found["label"] = label
    if (geometry := data.find(".//Geometry")) is not None:
        for axis in ("x", "y"):
            found[axis] = Declared(axis, "double").value(geometry.get(axis, ""), geometry)
    if (shape := data.find(".//Shape")) is not None:
        found["shape_type"] = shape.get("type")
    return found


def write_graphml(graph: Graph, path: PathLike) -> None:
    """Write every vertex, edge and attribute. A null is left out, and dates and lists become text."""
    write_fragments(path, _fragments(graph))


def _fragments(graph: Graph) -> Iterator[str]:
    tables = {"node": (graph.vertices(), ["id"]), "edge": (graph.edges(), ["source", "target"])}
    yield f'<?xml version="1.0" encoding="UTF-8"?>\n<graphml xmlns="{_NAMESPACE}">\n'
    for tag, (rows, ids) in tables.items():
        for number, field in enumerate(list(rows.schema)[len(ids) :]):
            named = f'attr.name="{_escaped(field.name)}" attr.type="{_type(field.type)}"'
            yield f'<key id="{tag[0]}{number}" for="{tag}" {named}/>\n'
    yield f'<graph edgedefault="{"directed" if graph.directed else "undirected"}">\n'
    for tag, (rows, ids) in tables.items():
        for batch in rows:
            yield from _elements(tag, ids, batch.columns)
    yield "</graph>\n</graphml>\n"


def _elements(tag: str, ids: Sequence[str], columns: Sequence[Any]) -> Iterator[str]:
    for row in zip(*map(_values, columns), strict=True):
        named = " ".join(f'{name}="{value}"' for name, value in zip(ids, row, strict=False))
        data = (f'<data key="{tag[0]}{n}">{x}</data>' for n, x in enumerate(row[len(ids) :]) if x is not None)
        yield f"<{tag} {named}>{''.join(data)}</{tag}>\n"


def _values(column: Any) -> Iterator[str | None]:
    if _type(column.type) == "string":
        return (None if x is None else _escaped(x) for x in python_items(as_strings(column)))
    return (None if x is None else _SPELLINGS.get(str(x), str(x)) for x in python_items(column))


def _type(kind: Any) -> str:
    if pa.types.is_integer(kind) and kind != pa.uint64():
        return "long"
    return "double" if pa.types.is_floating(kind) else "boolean" if pa.types.is_boolean(kind) else "string"


def _escaped(text: str) -> str:
    if _NOT_IN_XML.search(text):
        raise InputError(f"GraphML cannot hold {quoted(text)}, since XML has no control characters")
    return text.translate(_ESCAPES)


FORMAT = Format(
    "graphml",
    read_graphml,
    documents.DOCUMENT_SETTINGS,
    one_file=True,
    extensions=(".graphml",),
    sniff=lambda lines: lines[0].lstrip().startswith("<") and "<graphml" in "".join(lines[:30]),
    writes=(".graphml",),
    write_graph=write_graphml,
)
