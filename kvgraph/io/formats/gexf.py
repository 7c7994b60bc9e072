"""Gephi's GEXF, read whole through NetworkX."""

from __future__ import annotations

import io
import re
from xml.etree.ElementTree import Element

from kvgraph.errors import InputError
from kvgraph.io import documents
from kvgraph.io.formats.base import Format
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.text.files import InputFiles, TextFile

#: NetworkX knows the format by a few spellings of its namespace.
_NAMESPACE = re.compile(
    rb'(xmlns:\w+=")http://(?:www\.)?(?:gexf\.net|gephi\.org/gexf)(?:/1\.[0-9](?:draft)?)?/?"'
)
_TYPES = ("integer", "long", "float", "double", "boolean")


def read_gexf(files: InputFiles, ctx: ReadContext) -> Batches:
    text = next(files.texts)
    with documents.parsing(text, "GEXF") as networkx:
        xml, *counts = documents.plain_xml(
            _mended(documents.parse_xml(text, ctx), text, ctx), text, ctx, "defaultedgetype", "type"
        )
        network = networkx.read_gexf(io.BytesIO(_NAMESPACE.sub(rb'\1http://www.gexf.net/1.2draft"', xml, 1)))
    documents.check_whole(network, text, *counts)
    return documents.read_document(network, documents.as_written(list(network)), text, ctx)


def _mended(root: Element, text: TextFile, ctx: ReadContext) -> Element:
    """Return the document with what NetworkX does not know of versions 1.0 and 1.3 in terms that it does."""
    for attribute in root.iterfind(".//{*}attribute"):
        attribute.set("type", kind if (kind := attribute.get("type", "")) in _TYPES else "string")
    for values in root.iterfind(".//{*}attvalues"):
        keys = [value.attrib.setdefault("for", value.get("id", "")) for value in values]
        if keys.count("weight") > 1 and ctx.settings.weight in (None, True, "weight"):
            raise InputError(
                f"{text.name} has weights that change over time. Pass weight=False (--no-weight) to leave "
                "them out."
            )
    return root


FORMAT = Format(
    "gexf",
    read_gexf,
    documents.DOCUMENT_SETTINGS,
    one_file=True,
    extensions=(".gexf",),
    sniff=lambda lines: lines[0].lstrip().startswith("<") and "<gexf" in "".join(lines[:30]),
)
