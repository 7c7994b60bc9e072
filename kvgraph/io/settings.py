"""What a caller can say about an input, and the state that the readers of one input share."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from kvgraph.arrays.strings import quoted
from kvgraph.errors import InputError, KvgraphWarning
from kvgraph.graph.build.source import EdgeBatch, Source, VertexBatch
from kvgraph.graph.partitioning import MAX_VERTICES
from kvgraph.io.checks import Findings
from kvgraph.io.conditions import parse_conditions
from kvgraph.io.time_formats import parse_time_formats
from kvgraph.options import MIB, Options, whole_number
from kvgraph.storage.budget import Budget
from kvgraph.storage.workspace import Use

Batches = Iterator[EdgeBatch | VertexBatch]
#: A column's name, or its position counted from 0.
ColumnKey = str | int

#: "space" stands for any run of spaces and tabs.
SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}
#: The most that a batch takes, however large the budget.
_MAX_BATCH_BYTES = 24 * MIB
#: What a numbered vertex may take in a batch, once it has become an id of several parts.
_BYTES_PER_VERTEX = 64


@dataclass(frozen=True)
class ReadSettings:
    """The arguments of `read` that describe the input, checked. None leaves a matter to the input."""

    format: str | None = None
    directed: bool | None = None
    #: Each is given as a column or as several, and becomes a tuple.
    source: Any = None
    target: Any = None
    bipartite: bool | None = None
    weight: ColumnKey | bool | None = None
    edge_attributes: tuple[ColumnKey, ...] = ()
    time_format: Any = None
    where: Any = ()
    drop_missing: bool | None = None
    vertices: Any = None
    vertex_id: Any = None
    vertex_header: bool | None = None
    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    quotes: bool | None = None
    comments: bool | None = None
    sheet: str | None = None
    skip_lines: int | None = None
    encoding: str | None = None
    ids: str | None = None

    def __post_init__(self) -> None:
        self._check()
        self._normalize()

    def _check(self) -> None:
        flags = ("directed", "bipartite", "drop_missing", "header", "vertex_header", "quotes", "comments")
        choices = {"ids": ("integer", "text"), "decimal": (".", ","), **dict.fromkeys(flags, (True, False))}
        for name, allowed in choices.items():
            value = getattr(self, name)
            if value is not None and value not in allowed:
                raise InputError(f"{name} must be {allowed[0]!r} or {allowed[1]!r}, not {value!r}")
        if not isinstance(self.sheet, str | None):
            raise InputError(f"sheet must be a sheet's name, not {self.sheet!r}")
        if self.skip_lines is not None:
            whole_number(self.skip_lines, "skip_lines", least=0)
        if self.vertices is None and (self.vertex_id is not None or self.vertex_header is not None):
            raise InputError("vertex_id and vertex_header describe the vertex file, but vertices= names none")
        if self.encoding is not None:
            try:
                io.TextIOWrapper(io.BytesIO(), self.encoding)
            except LookupError:
                raise InputError(f"unknown encoding {self.encoding!r}; try cp1252 or utf-16") from None

    def _normalize(self) -> None:
        """Give one form to each setting that a caller can write in several."""
        forms = {
            "source": _columns("source", self.source) or None,
            "target": _columns("target", self.target) or None,
            "vertex_id": _columns("vertex_id", self.vertex_id) or None,
            "edge_attributes": _columns("edge_attributes", self.edge_attributes),
            "time_format": None if self.time_format is None else parse_time_formats(self.time_format) or None,
            "where": parse_conditions(self.where),
            "drop_missing": self.drop_missing or None,
            "separator": None if self.separator is None else _separator(self.separator),
        }
        for name, value in forms.items():
            object.__setattr__(self, name, value)  # the class is frozen

    def allow_only(self, allowed: str, what: str) -> None:
        """Refuse any setting but those in `allowed`, a list of names between spaces."""
        for setting in fields(self):
            value = getattr(self, setting.name)
            unset = value is None or (setting.default == () and not value)
            if not unset and setting.name not in allowed.split():
                raise InputError(f"the setting {setting.name} does not apply to {what}")


def _columns(name: str, given: Any) -> tuple[ColumnKey, ...]:
    if given is None:
        return ()
    several = isinstance(given, Iterable) and not isinstance(given, str)
    keys = tuple(given) if several else (given,)
    if not all(isinstance(key, str | int | np.integer) for key in keys):
        raise InputError(f"{name} takes a column's name or position, or a list of them, not {quoted(given)}")
    return keys


def _separator(given: str) -> str:
    separator = (SEPARATORS | {"\\t": "\t"}).get(given, given)
    if not isinstance(separator, str) or not re.fullmatch(r'::|(?!["\r\n0-9-])[\x01-\x7f]', separator):
        raise InputError(
            f"separator must be one ASCII mark, :: or one of {', '.join(SEPARATORS)}, not {given!r}"
        )
    return separator


@dataclass
class InputRange:
    """Some of an input's parts, when other processes read the rest."""

    #: The `first_layout` of the process that read the input's first part.
    first_layout: Any
    #: The edges that these parts declare, if any do, and those they hold. Only the totals have to agree.
    declared: int | None = None
    edges: int = 0


@dataclass
class ReadContext:
    """The state of one pass over one input. A reader notes the direction and the details in `source`."""

    settings: ReadSettings
    options: Options
    source: Source = field(default_factory=lambda: Source(()))
    findings: Findings = field(default_factory=Findings)
    #: The paths and patterns that the caller gave, below which folders may name columns.
    given: Sequence[str] = ()
    input_range: InputRange | None = None
    #: The name and the layout of the delimited file that sets the layout for the parts after it.
    first_layout: Any = None

    def __post_init__(self) -> None:
        self.suggest_direction(True)

    def suggest_direction(self, directed: bool) -> None:
        """Take the direction that the input states, unless the caller stated one."""
        self.source.directed = directed if self.settings.directed is None else bool(self.settings.directed)

    @cached_property
    def batch_bytes(self) -> int:
        """What a batch may take while it is made. Each thread has one, one waits and one is in use."""
        workers = self.options.workers
        return min(Budget(self.options).size_of(Use.PARSE) * workers // (workers + 2), _MAX_BATCH_BYTES)

    @property
    def longest_line(self) -> int:
        """The bytes in a line that has all of a vertex's edges."""
        return max(self.options.memory // 32 // MIB, 1) * MIB

    @property
    def longest_document(self) -> int:
        """The bytes in a file that is read whole. As Python objects it takes dozens of times as many."""
        return max(self.options.memory // 64 // MIB, 1) * MIB

    def wants_weight(self, present: bool, name: str) -> bool:
        """Whether to read the weights of a format that has one place for them."""
        weight = self.settings.weight
        if not (weight is None or isinstance(weight, bool) or weight == "weight"):
            raise InputError(f"{name} has no columns to choose from: weight can only be True or False")
        if weight and not present:
            raise InputError(f"{name} has no weights")
        return present and weight is not False

    def numbered_vertices(self, start: int, count: int) -> Iterator[VertexBatch]:
        """Yield the vertices `start`, `start + 1` and so on, for formats that declare how many there are."""
        step = self.batch_bytes // _BYTES_PER_VERTEX
        for low in range(start, start + count, step):
            yield VertexBatch(np.arange(low, min(low + step, start + count), dtype=np.int64))


def check_declared_vertices(name: str, count: int) -> None:
    """Refuse an input that says it has too many vertices, before any of it is read."""
    if count > MAX_VERTICES:
        raise InputError(
            f"{name} declares {count:,} vertices, and the limit is {MAX_VERTICES:,}: use a part of the graph"
        )


def check_count(name: str, what: str, declared: int | None, found: int, *, binding: bool) -> None:
    """Compare a header's count with the file's. A difference is an error if `binding`, or else a warning."""
    if declared is None or declared == found:
        return
    message = f"{name} declares {declared} {what} but holds {found}"
    if binding:
        raise InputError(f"{message}: the file is cut short, or its header is wrong")
    warnings.warn(message, KvgraphWarning, stacklevel=2)


def counted(
    batches: Iterator[EdgeBatch], name: str, what: str, declared: int | None, *, binding: bool
) -> Iterator[EdgeBatch]:
    """Yield the batches, and then `check_count` their edges."""
    found = 0
    for batch in batches:
        found += len(batch.sources) + batch.skipped
        yield batch
    check_count(name, what, declared, found, binding=binding)
