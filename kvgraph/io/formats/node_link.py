"""Node-link JSON, as NetworkX and D3 write it, read whole."""

from __future__ import annotations

import json
import re
from typing import Any

import pyarrow as pa

from kvgraph.arrays.strings import quoted
from kvgraph.io import documents
from kvgraph.io.documents import Document, DocumentEdge
from kvgraph.io.formats.base import GENERAL_SETTINGS, Format
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.tables import python_column, stream_table, table_edges
from kvgraph.io.text.files import InputFiles

_START = re.compile(r'\s*(\[\s*)?\{\s*"')


def read_node_link(files: InputFiles, ctx: ReadContext) -> Batches:
    """Yield the graph. Nodes without an id are numbered from 0. A bare list is a table of edges."""
    text = next(files.texts)
    with documents.parsing(text, "node-link JSON"):
        data = json.loads(documents.whole_text(text, ctx))
        if isinstance(data, list):
            return _read_rows(_objects(data, "the edges"), text.name, ctx)
        allowed = f"{GENERAL_SETTINGS} {documents.DOCUMENT_SETTINGS}"
        ctx.settings.allow_only(allowed, "a graph in node-link JSON")
        document = _document(data)
    return documents.read_document(document, list(document.nodes), text, ctx)


def _read_rows(rows: list[dict[str, Any]], name: str, ctx: ReadContext) -> Batches:
    keys = list(dict.fromkeys(key for row in rows for key in row))
    columns = [python_column([row.get(key) for row in rows], f"{name}: {key!r}", ctx) for key in keys]
    batch = pa.record_batch(columns, keys)
    return table_edges(stream_table(name, batch.schema, [batch]), ctx)


def _document(data: Any) -> Document:
    links = data.get("links", data.get("edges")) if isinstance(data, dict) else None
    if links is None or not all("source" in link and "target" in link for link in _objects(links, "links")):
        raise ValueError('expected "nodes", and "links" or "edges" with a "source" and a "target"')
    document = Document(directed=bool(data.get("directed", True)))
    nodes = _objects(data.get("nodes", []), "nodes")
    for number, node in enumerate(nodes):
        name = _name(node.pop("id", number))
        document.nodes.setdefault(name, {}).update(node)
    for link in links:
        source = _name(link.pop("source"))
        target = _name(link.pop("target"))
        for end in (source, target):
            if nodes and end not in document.nodes:
                raise ValueError(f"a link has the end {quoted(end)}, which is no node's id")
        link.pop("id", None)
        if data.get("multigraph"):
            link.pop("key", None)  # NetworkX's number for a parallel edge
        document.add_edge(DocumentEdge(source, target, link, document.directed))
    return document


def _objects(items: Any, what: str) -> list[dict[str, Any]]:
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise ValueError(f"expected a list of objects as {what}")
    return items


def _name(written: Any) -> Any:
    """Return a node's id. NetworkX writes a tuple as a list."""
    if written is None or isinstance(written, dict):
        raise ValueError(f"{quoted(json.dumps(written))} is no id")
    return tuple(map(_name, written)) if isinstance(written, list) else written


FORMAT = Format(
    "node-link",
    read_node_link,
    f"{documents.DOCUMENT_SETTINGS} source target bipartite",
    aliases=("nodelink",),
    one_file=True,
    sniff=lambda lines: _START.match("".join(lines[:5])),
)
