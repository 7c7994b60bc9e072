"""Finds the timeline of a program or an edge function, and brings its columns and parameters to it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from types import CodeType
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.time_dtypes import has_time_leaves, time_types, unit_of
from kvgraph.arrays.time_operands import time_operand
from kvgraph.arrays.timeline import Timeline, any_without_zone
from kvgraph.compiler.fingerprint import TIME_CLASSES, Fingerprinted, cell_contents, is_ours, mentioned_names
from kvgraph.compiler.none_tests import TestedRead, none_tests, refuse_none_tests
from kvgraph.engine.program import Program
from kvgraph.errors import InputError
from kvgraph.graph.columns import VertexColumn, no_items
from kvgraph.graph.contents import Contents
from kvgraph.graph.edge_types import CLOCKS, stored_to_arrow
from kvgraph.graph.result import Result

#: The levels of containers in which times and names are looked for. A container may hold itself.
_DEPTH = 3
#: A program that mentions none of these reads no attribute of the edges.
_EDGE_READERS = {"edge_attribute", "in_edge_attribute", "edges", "in_edges", "edge_ranges"}


def _has_times(column: VertexColumn) -> bool:
    """Does a vertex column have times or durations, perhaps in its records or vectors?"""
    return bool(time_types(no_items(column).dtype))


def _edge_types(graph: Contents, names: Collection[str]) -> dict[str, Any]:
    """Return the Arrow types of the edge attributes that have times and one of these names."""
    clocks = graph.details.get(CLOCKS, {})
    return {
        name: stored_to_arrow(np.empty(0, dtype), clocks.get(name)).type
        for name, dtype in graph.edges.attributes.items()
        if name in names and time_types(dtype)
    }


def given_values(value: Any, depth: int = _DEPTH) -> Iterator[Any]:
    """Yield the single values in an argument, which may have them in tuples, lists and dicts."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, tuple | list) and depth:
        for item in value:
            yield from given_values(item, depth - 1)
    else:
        yield value


class TimeColumns:
    """The attributes with times that a function may read, and the timeline on which it reads them.

    `timeline` is None if the function neither names nor declares any times.
    """

    def __init__(
        self, graph: Contents, of_vertices: Collection[str] = (), of_edges: Collection[str] = ()
    ) -> None:
        """Look for times among the attributes that have these names. The others are read as stored."""
        named = {name: column for name, column in graph.attributes.items() if name in of_vertices}
        #: The Arrow types of the attributes, by name.
        self.of_vertices = {name: column.arrow_type for name, column in named.items() if _has_times(column)}
        self.of_edges = _edge_types(graph, of_edges)
        self.timeline: Timeline | None = None
        #: The attributes of the edges that the function does not get as they are stored.
        self.converted_edges: set[str] = set()
        #: Whether the timeline's zone decides what some time without a zone means.
        self.depends_on_zone = False
        #: The vertex attributes whose nulls an interpreted program gets as None, since it tests for that.
        self.with_nones: set[str] = set()
        self._stored = graph.edges.attributes
        #: The names of the attributes that had no say in the timeline.
        self._unnamed: set[str] = set()

    def choose_timeline(
        self, declared: list[np.dtype[Any]], constants: list[Any], compiled: bool, more: Collection[Any] = ()
    ) -> None:
        """Set `timeline` for the attributes, the function's declared types, and the values it is given.

        `more` has the Arrow types of further columns. Constants alone need a timeline only in compiled code.
        """
        columns = [*self.of_vertices.values(), *self.of_edges.values(), *more]
        has_constants = any(isinstance(each, TIME_CLASSES) for each in constants)
        if not (columns or any(map(time_types, declared)) or (compiled and has_constants)):
            return
        self.timeline = Timeline.of(columns, declared, constants)
        self.depends_on_zone = self.timeline.has_local_time and any_without_zone(columns, constants)
        for name, kind in self.of_edges.items():
            self._refuse_lost_zone(name)
            if not self.timeline.keeps(self._stored[name], kind):
                self.converted_edges.add(name)

    def allow_any(self, graph: Contents) -> None:
        """Add the graph's other attributes with times, whose names Python code may work out as it runs."""
        every = TimeColumns(graph, graph.attributes, graph.edges.attributes)
        self._unnamed = {*every.of_vertices, *every.of_edges} - {*self.of_vertices, *self.of_edges}
        self.of_vertices = every.of_vertices
        self.of_edges = every.of_edges

    def timeline_for(self, kind: Any) -> Timeline | None:
        """Return the timeline for a column of an Arrow type. Where the function has none, it gets its own."""
        if kind is None:
            return None
        return self.timeline or Timeline.of([kind], [], [])

    def vertex_items(self, name: str, items: Any) -> Any:
        """Return some items of a vertex attribute, with any times on their timeline."""
        return self._placed(name, items, self.of_vertices.get(name))

    def edge_items(self, name: str, items: np.ndarray) -> np.ndarray:
        """The same for an edge attribute."""
        if name in self._unnamed and name in self.of_edges:
            self._refuse_lost_zone(name)
        return self._placed(name, items, self.of_edges.get(name))

    def _placed(self, name: str, items: Any, kind: Any) -> Any:
        timeline = self.timeline_for(kind)
        if timeline is None:
            return items
        try:
            return timeline.column(name, items, kind)
        except InputError:
            if name not in self._unnamed:
                raise
            raise InputError(
                f"the times in {name!r} do not fit the unit and zone that the program has chosen without "
                "them: write that name in its code, or give it in params"
            ) from None

    def _refuse_lost_zone(self, name: str) -> None:
        """Raise if an edge attribute has times in a record or a vector, and it matters what zone they had."""
        dtype = self._stored[name]
        if not (dtype.names or dtype.shape) or not (self.timeline and self.timeline.has_local_time):
            return
        if any(found.kind == "M" and unit_of(found) != "D" for found in time_types(dtype)):
            raise InputError(
                f"the times inside the edge attribute {name!r} do not say whether they are in "
                f"{self.timeline.zones[0]} or in UTC: keep each in an attribute of its own"
            )

    def resolved(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """Return the type in which the function reads a column."""
        return self.timeline.resolved(dtype) if self.timeline else dtype

    def readable(self, items: Any) -> Any:
        """Return what a user's Python code gets for items on the timeline. Those without times stay as is."""
        if self.timeline is None or isinstance(items, str) or not self.timeline.is_constant(items):
            return items
        return time_operand(items, self.timeline, writable=True)


def program_times(
    graph: Contents, program: Program, code: Fingerprinted, params: Mapping[str, Any], first: Any
) -> TimeColumns:
    """Return the times that a program reads. `first` has its run's first values and messages, as given."""
    if is_ours(program.function):
        return TimeColumns(graph)  # a built-in reads the columns as they are stored
    arguments = list(given_values(params))
    texts = {each for each in arguments if isinstance(each, str)}
    of_vertices = _texts(code) | texts if "attribute" in code.names else ()
    of_edges = _texts(code) | texts if code.names & _EDGE_READERS else ()
    times = TimeColumns(graph, of_vertices, of_edges)
    starts = list(given_values(first)) if program.declares_times else []
    initials = given_values([aggregator.initial for aggregator in program.aggregators.values()])
    constants = [*code.times, *arguments, *starts, *initials]
    times.choose_timeline(program.declared_types, constants, program.is_kernel, _column_types(graph, starts))
    if not program.is_kernel:
        times.allow_any(graph)
    if times.timeline:
        _settle_none_tests(times, program, code)
    return times


def _settle_none_tests(times: TimeColumns, program: Program, code: Fingerprinted) -> None:
    """Refuse `is None` of a time. Only an interpreted program's vertex attributes can be None instead."""
    dtype = program.value.dtype
    kinds = {"value": dtype} | {f"value.{name}": dtype[name] for name in dtype.names or ()}
    never_none = {TestedRead(name) for name, kind in kinds.items() if kind.kind in "mM"}
    if program.is_kernel:
        never_none |= {TestedRead(name, is_attribute=True) for name in times.of_vertices}
    refuse_none_tests(code.functions, never_none)
    for function in code.functions:
        times.with_nones |= {read.name for read, _ in none_tests(function.__code__) if read.is_attribute}


def _texts(code: Fingerprinted) -> set[str]:
    """Return the strings that some code may use. The name of a parameter, a global or a member is none."""
    identifiers: set[str] = set()
    written: set[str] = set()
    for function in code.functions:
        mentioned = mentioned_names(function.__code__)
        identifiers |= {*mentioned, *function.__code__.co_varnames}
        outside = [function.__globals__.get(name) for name in mentioned]
        outside += map(cell_contents, function.__closure__ or ())
        values = given_values([*outside, function.__defaults__, function.__kwdefaults__])
        written |= {each for each in values if isinstance(each, str)} | _literals(function.__code__)
    return (code.names - identifiers) | written


def _literals(constant: Any) -> set[str]:
    """Return the strings in a code object or one of its constants."""
    if isinstance(constant, CodeType):
        return _literals(constant.co_consts)
    if isinstance(constant, tuple | frozenset):
        return set().union(*map(_literals, constant))
    return {constant} if isinstance(constant, str) else set()


def _column_types(graph: Contents, starts: list[Any]) -> list[Any]:
    """Return the Arrow types with times in the attributes, results and tables among some first values."""
    columns = []
    kinds: list[Any] = []
    for given in starts:
        if isinstance(given, Result):
            columns.append(given.columns["value"])
        elif isinstance(given, VertexColumn):
            columns.append(given)
        elif isinstance(given, str) and given in graph.attributes:
            columns.append(graph.attributes[given])
        elif isinstance(given, pa.Table):
            kinds += filter(has_time_leaves, given.schema.types)
    return kinds + [column.arrow_type for column in columns if _has_times(column)]


def placed_parameters(
    function: Callable[..., Any],
    params: Mapping[str, Any],
    timeline: Timeline | None,
    parses_text: bool = True,
) -> dict[str, Any]:
    """Return parameters with their times on a timeline.

    With `parses_text`, ISO text is a time, unless it is annotated `str`.
    """
    placed = dict(params)
    if timeline is None:
        return placed
    annotations = inspect.get_annotations(function)
    for name, value in params.items():
        if isinstance(value, str) and (not parses_text or annotations.get(name) in (str, "str")):
            continue
        try:
            placed[name] = timeline.constant(value)
        except ValueError as error:
            raise InputError(f"the parameter {name!r}: {error}") from None
    return placed
