"""GML, read whole: keys, each followed by a number, a string, or further keys in square brackets."""

from __future__ import annotations

import re
import sys
from html.entities import html5
from typing import Any

from kvgraph.arrays.strings import quoted
from kvgraph.io import documents
from kvgraph.io.documents import Document, DocumentEdge
from kvgraph.io.formats.base import Format
from kvgraph.io.networks import Attributes
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.text.files import InputFiles, TextFile

_GRAPH = re.compile(r"(?m)^\s*graph\s*\[")
#: A comment, a string, a word or a number, a bracket, or a quote that is not closed.
_TOKEN = re.compile(r'#[^\r\n]*|"[^"]*"|[^\s\[\]"]+|\S')
_KEY = re.compile(r"[^\W\d]\S*")
_ENTITY = re.compile(r"&(?:#([0-9]{1,7})|#x([0-9A-Fa-f]{1,6})|(\w+));")
#: The values of `directed`. The words are Cytoscape's.
_YES = ("1", "true", "y", "yes")
_NO = ("0", "false", "n", "no")
#: NetworkX writes this before the item of a list that has only one.
_LIST_START = "_networkx_list_start"

#: The keys within a pair of brackets, each with its values.
Block = dict[str, list[Any]]


def read_gml(files: InputFiles, ctx: ReadContext) -> Batches:
    text = next(files.texts)
    with documents.parsing(text, "GML"):
        graphs = _blocks(_parse(documents.whole_text(text, ctx), text), "graph")
        if len(graphs) != 1:
            raise ValueError(f"it holds {len(graphs)} graphs, and a file must hold one")
        document = _document(graphs[0])
    return documents.read_document(document, documents.labels_or_numbers(document), text, ctx)


def _document(graph: Block) -> Document:
    document = Document(directed=_is_directed(graph, False))
    for number, node in enumerate(_blocks(graph, "node"), 1):
        name = _take_name(node, "id", f"node {number}")
        if name in document.nodes:
            raise ValueError(f"two nodes have the id {quoted(name)}")
        document.nodes[name] = _attributes(node)
    for number, edge in enumerate(_blocks(graph, "edge"), 1):
        source = _take_name(edge, "source", f"edge {number}")
        target = _take_name(edge, "target", f"edge {number}")
        for end in (source, target):
            if end not in document.nodes:
                raise ValueError(f"edge {number} has the end {quoted(end)}, which is no node's id")
        directed = _is_directed(edge, document.directed)
        edge.pop("directed", None)
        edge.pop("id", None)
        if graph.get("multigraph") == [1]:
            edge.pop("key", None)  # NetworkX's number for a parallel edge
        document.add_edge(DocumentEdge(source, target, _attributes(edge), directed))
    return document


def _blocks(parent: Block, key: str) -> list[Block]:
    blocks = parent.get(key, [])
    if not all(isinstance(block, dict) for block in blocks):
        raise ValueError(f"expected [ after {key}")
    return blocks


def _is_directed(block: Block, default: bool) -> bool:
    value = block.get("directed", [default])[-1]
    word = str(value).lower()
    if word not in _YES + _NO:
        raise ValueError(f"expected 0 or 1 after directed, not {quoted(value)}")
    return word in _YES


def _take_name(block: Block, key: str, place: str) -> str:
    """Remove and return the name of a node, which is under this key."""
    values = block.pop(key, [])
    if len(values) != 1 or isinstance(values[0], dict) or values[0] == "":
        raise ValueError(f"{place} needs one {key}")
    return str(values[0])


def _attributes(block: Block) -> Attributes:
    """Return each key's value, or the list of them if the key is repeated."""
    attributes = {}
    for key, values in block.items():
        items = [_attributes(value) if isinstance(value, dict) else value for value in values]
        attributes[key] = items[0] if len(items) == 1 else [item for item in items if item != _LIST_START]
    return attributes


def _parse(content: str, text: TextFile) -> Block:
    """Return the block that is the whole file."""

    def unexpected(token: re.Match[str], expected: str) -> Exception:
        line = text.line + len(re.findall(r"\r\n?|\n", content[: token.start()]))
        return text.error(line, f"expected {expected} of GML, and found {quoted(token[0])}")

    open_blocks: list[Block] = [{}]
    key = None
    for token in _TOKEN.finditer(content):
        word = token[0]
        if word.startswith("#"):
            continue
        if key is not None:
            if word in ("]", '"'):
                raise unexpected(token, "a value")
            value = {} if word == "[" else _value(word)
            open_blocks[-1].setdefault(key, []).append(value)
            if word == "[":
                open_blocks.append(value)
            key = None
        elif word == "]" and len(open_blocks) > 1:
            open_blocks.pop()
        elif _KEY.fullmatch(word):
            key = word
        else:
            raise unexpected(token, "a key")
    if key is not None or len(open_blocks) > 1:
        raise ValueError("the file is cut short")
    return open_blocks[0]


def _value(word: str) -> Any:
    """Return a string without its quotes, or a number. Inf and NaN are numbers, and other words are text."""
    if word.startswith('"'):
        return _ENTITY.sub(_character, word[1:-1])
    if "_" in word:  # Python would pass over it between digits
        return word
    try:
        return int(word) if word.lstrip("+-").isdecimal() else float(word)
    except ValueError:
        return word


def _character(entity: re.Match[str]) -> str:
    """Return what an entity such as &amp; or &#233; stands for, or the entity itself if it is unknown."""
    decimal, hexadecimal, name = entity.groups()
    if name:
        return html5.get(f"{name};", entity[0])
    code = int(decimal) if decimal else int(hexadecimal, 16)
    return chr(code) if code <= sys.maxunicode else entity[0]


FORMAT = Format(
    "gml",
    read_gml,
    documents.DOCUMENT_SETTINGS,
    one_file=True,
    extensions=(".gml",),
    sniff=lambda lines: _GRAPH.search("".join(lines[:5])),
)
