"""What a reader hands to the graph builder: a stream of batches."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

#: Ids without nulls: a NumPy integer array, or an Arrow string or large_string array.
Ids = Any


@dataclass
class EdgeBatch:
    """Consecutive edges. Every batch of a source has the same attributes.

    An attribute is a NumPy array of numbers or records, an Arrow array, or `Untyped` cells. The one named
    "weight" is a NumPy array of any real type: the loader notes its precision, and widens it to float64.
    """

    sources: Ids
    targets: Ids
    attributes: dict[str, Any] = field(default_factory=dict)
    #: Where several workers share an input: the number of the first part that this one is reading in a row.
    part: int = 0
    #: If the ids were joined from parts: each part's name, and the types that it came in.
    id_parts: dict[str, set[Any]] = field(default_factory=dict)
    #: How many more rows the input has here, which the caller asked to leave out.
    skipped: int = 0


@dataclass
class VertexBatch:
    """Vertices that exist with or without edges. Attributes are Arrow arrays of any type."""

    ids: Ids
    attributes: dict[str, Any] = field(default_factory=dict)
    id_parts: dict[str, set[Any]] = field(default_factory=dict)


@dataclass
class Source:
    """A graph as it is read, in one pass.

    Batches may mix integer and text ids. If any are text, all become text, and integers take their
    plain decimal form. The builder looks at `directed` and `details` only after the last batch, so
    a reader may set them as it goes. An undirected edge is given once.
    """

    batches: Iterable[EdgeBatch | VertexBatch]
    directed: bool = True
    #: How the input was read (format, separator, header...), as JSON values. It is `Graph.details`.
    details: dict[str, Any] = field(default_factory=dict)
    #: If the sources and the targets might be two kinds of id: what to say should they share an integer.
    if_shared: str | None = None
    #: How many edges there will clearly be, if that is known by the first batch: for an estimate of the disk.
    least_edges: int = 0
