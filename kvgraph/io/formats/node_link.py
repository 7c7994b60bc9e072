"""Node-link JSON, as NetworkX and D3 write it, read whole through NetworkX."""

from __future__ import annotations

import json
import re

import pyarrow as pa

from kvgraph.arrays.strings import quoted
from kvgraph.errors import InputError
from kvgraph.io import documents
from kvgraph.io.formats.base import GENERAL_SETTINGS, Format
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.tables import Table, python_column, table_edges
from kvgraph.io.text.files import InputFiles

_START = re.compile(r'\s*(\[\s*)?\{\s*"')


def read_node_link(files: InputFiles, ctx: ReadContext) -> Batches:
    """Yield the graph. Nodes without an id are numbered from 0. A bare list is a table of edges."""
    text = next(files.texts)
    with documents.parsing(text, "node-link JSON") as networkx:
        data = json.loads(documents.whole_text(text, ctx))
        if isinstance(data, list):
            keys = list(dict.fromkeys(key for row in data for key in row))
            rows = pa.record_batch(
                [python_column([row.get(k) for row in data], f"{text.name}: {k!r}") for k in keys], keys
            )
            return table_edges(Table(text.name, rows.schema, lambda at, _: [(0, rows.select(at))]), ctx)
        ctx.settings.allow_only(
            f"{GENERAL_SETTINGS} {documents.DOCUMENT_SETTINGS}", "a graph in node-link JSON"
        )
        links = next((key for key in ("links", "edges") if key in data), None)
        if links is None or not all("source" in link and "target" in link for link in data[links]):
            raise InputError(
                f'{text.name}: expected "nodes", and "links" or "edges" with a "source" and a "target"'
            )
        # Parallel links stay apart, whatever the file says of itself and whatever keys they have.
        apart = [link | {"key": number} for number, link in enumerate(data[links])]
        shown = {"nodes": data.get("nodes", []), "edges": apart, "directed": data.get("directed", True)}
        network = networkx.node_link_graph(shown, multigraph=True, edges="edges")
        for _, _, number, attributes in () if data.get("multigraph") else network.edges(keys=True, data=True):
            attributes["key"] = data[links][number].get("key")
    listed = len(shown["nodes"])
    if listed and len(network) > listed:
        raise InputError(
            f"{text.name}: a link has the end {quoted(list(network)[listed])}, which is no node's id"
        )
    return documents.read_document(network, list(network), text, ctx)


FORMAT = Format(
    "node-link",
    read_node_link,
    f"{documents.DOCUMENT_SETTINGS} source target bipartite",
    aliases=("nodelink",),
    one_file=True,
    sniff=lambda lines: _START.match("".join(lines[:5])),
)
