"""GML, read whole through NetworkX."""

from __future__ import annotations

import re

from kvgraph.io import documents
from kvgraph.io.formats.base import Format
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.text.files import InputFiles

_GRAPH = re.compile(r"(?m)^\s*graph\s*\[")
#: A string, a comment, or what NetworkX would take for a number with an exponent: 1e-05 has no point.
_TOKEN = re.compile(r'"[^"]*"|#.*|(?<=\s)([-+]?[0-9]+)([eE][-+]?[0-9]+)(?=[\s\]])')


def read_gml(files: InputFiles, ctx: ReadContext) -> Batches:
    text = next(files.texts)
    with documents.parsing(text, "GML") as networkx:
        content = _TOKEN.sub(lambda x: f"{x[1]}.0{x[2]}" if x[1] else x[0], documents.whole_text(text, ctx))
        # Few writers but NetworkX itself declare that they may have parallel edges.
        network = networkx.parse_gml(_GRAPH.sub(r"\g<0> multigraph 1 ", content, 1), label="id")
    return documents.read_document(network, documents.labels_or_numbers(network), text, ctx)


FORMAT = Format(
    "gml",
    read_gml,
    documents.DOCUMENT_SETTINGS,
    one_file=True,
    extensions=(".gml",),
    sniff=lambda lines: _GRAPH.search("".join(lines[:5])),
)
