"""What GraphML and GEXF share: one graph in an XML file, and values that are declared with a type.

Faults are raised as `ValueError`, for `documents.parsing` to name the file.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from kvgraph.arrays.strings import quoted
from kvgraph.io.checks import is_null_word
from kvgraph.io.settings import ReadContext
from kvgraph.io.text.files import TextFile

T = TypeVar("T")

BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_INTEGER_TYPES = ("int", "integer", "long", "short", "byte")
_FLOAT_TYPES = ("float", "double", "bigdecimal")


class Declared(NamedTuple):
    """An attribute's name, and its type as the file spells it. An unknown type is text."""

    name: str
    type: str = "string"

    def value(self, written: str, owner: Element) -> Any:
        """Return a value of the element `owner`. A number or a boolean that is empty or `null` is None."""
        kind = self.type.lower()
        if kind not in ("boolean", *_INTEGER_TYPES, *_FLOAT_TYPES):
            return written
        word = written.strip()
        with suppress(KeyError, ValueError):
            if kind == "boolean":
                return BOOLEANS[word.lower()]
            if kind in _INTEGER_TYPES and word.lstrip("+-").isdecimal():
                return int(word)
            return float(word)
        if is_null_word(word):
            return None
        raise ValueError(f"{described(owner)} has {quoted(written)} for {self.name!r}, which is no {kind}")


def parse_xml(text: TextFile, ctx: ReadContext) -> Element:
    """Return the root element. Tags lose their namespaces, which writers spell in many ways."""
    data = text.whole(ctx.longest_document)
    try:
        root = ElementTree.fromstring(text.decode(data, text.line) if ctx.settings.encoding else data)
    except ElementTree.ParseError as error:
        raise ValueError(error) from None
    except (LookupError, ValueError) as error:
        raise ValueError(f"{error}. Name the file's encoding with encoding= (--encoding).") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def only_graph(root: Element) -> Element:
    graphs = root.findall("graph")
    if len(graphs) != 1:
        raise ValueError(f"it holds {len(graphs)} graphs, and a file must hold one")
    return graphs[0]


def required(element: Element, name: str) -> str:
    """Return an XML attribute that must not be absent or empty."""
    if value := element.get(name):
        return value
    raise ValueError(f"{described(element)} has no {name}")


def chosen(element: Element, name: str, meanings: Mapping[str, T], default: T) -> T:
    """Return the meaning of an XML attribute that is one of a few words."""
    word = element.get(name, "").strip().lower()
    if not word:
        return default
    if word not in meanings:
        raise ValueError(f"{described(element)} has {name}={quoted(word)}, not one of {', '.join(meanings)}")
    return meanings[word]


def described(element: Element) -> str:
    """Return an element as an error shows it, with enough of its start tag to search the file for."""
    known = [
        f"{name}={quoted(element.get(name))}" for name in ("id", "source", "target") if element.get(name)
    ]
    return f"<{' '.join([element.tag, *known])}>"
