"""GraphML, read whole through NetworkX and written as a stream."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from kvgraph.arrays.cutting import python_items
from kvgraph.arrays.strings import quoted
from kvgraph.errors import InputError
from kvgraph.graph.graph import Graph
from kvgraph.io import documents
from kvgraph.io.formats.base import Format
from kvgraph.io.parts import PathLike
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.text.files import InputFiles
from kvgraph.io.writers import as_strings, write_fragments

_NAMESPACE = "http://graphml.graphdrawing.org/xmlns"
_ESCAPES = str.maketrans({mark: f"&#{ord(mark)};" for mark in '&<>"\t\n\r'})
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_SPELLINGS = {"inf": "Infinity", "-inf": "-Infinity", "nan": "NaN", "True": "true", "False": "false"}


def read_graphml(files: InputFiles, ctx: ReadContext) -> Batches:
    text = next(files.texts)
    with documents.parsing(text, "GraphML") as networkx:
        xml, *counts = documents.plain_xml(
            documents.parse_xml(text, ctx), text, ctx, "edgedefault", "directed"
        )
        network = networkx.parse_graphml(xml.decode(), force_multigraph=True)
    documents.check_whole(network, text, *counts)
    return documents.read_document(network, documents.as_written(list(network)), text, ctx)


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
