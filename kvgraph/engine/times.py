"""Finds the timeline of a program or an edge function, and brings its columns and parameters to it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.time_operands import time_operand
from kvgraph.arrays.timeline import Timeline, has_time_leaves, time_types, unit_of
from kvgraph.compiler.fingerprint import TIME_CLASSES, Fingerprinted, is_ours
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
    """The attributes with times that a function names, and the timeline on which it reads them.

    `timeline` is None if the function has nothing to do with times, and then nothing is converted.
    """

    def __init__(
        self, graph: Contents, of_vertices: Collection[str] = (), of_edges: Collection[str] = ()
    ) -> None:
        """Look for times among the attributes that have these names."""
        named = {name: column for name, column in graph.attributes.items() if name in of_vertices}
        #: The Arrow types of the attributes, by name.
        self.of_vertices = {name: column.arrow_type for name, column in named.items() if _has_times(column)}
        self.of_edges = _edge_types(graph, of_edges)
        self.timeline: Timeline | None = None
        #: The attributes of the edges that the function does not get as they are stored.
        self.converted_edges: set[str] = set()
        self._stored = graph.edges.attributes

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
        for name, kind in self.of_edges.items():
            if not self.timeline.keeps(self._stored[name], kind):
                self.converted_edges.add(name)

    def vertex_items(self, name: str, items: Any) -> Any:
        """Return some items of a vertex attribute on the timeline, if the function names it for its times."""
        return self._placed(name, items, self.of_vertices)

    def edge_items(self, name: str, items: np.ndarray) -> np.ndarray:
        """The same for an edge attribute."""
        return self._placed(name, items, self.of_edges)

    def _placed(self, name: str, items: Any, kinds: dict[str, Any]) -> Any:
        if self.timeline is None or name not in kinds:
            return items
        return self.timeline.column(name, items, kinds[name])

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
    declared = program.declared_types
    units = {unit_of(found) for dtype in declared for found in time_types(dtype)}
    if is_ours(program.function) and "generic" not in units:
        return TimeColumns(graph)  # a built-in that declares no "time" reads the columns as they are stored
    arguments = list(given_values(params))
    names = code.names | {each for each in arguments if isinstance(each, str)}
    times = TimeColumns(graph, names if "attribute" in names else (), names if names & _EDGE_READERS else ())
    starts = list(given_values(first)) if units else []
    initials = given_values([aggregator.initial for aggregator in program.aggregators.values()])
    constants = [*code.times, *arguments, *starts, *initials]
    is_compiled = program.compiled and not program.per_partition
    times.choose_timeline(declared, constants, is_compiled, _column_types(graph, starts))
    return times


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
    function: Callable[..., Any], params: Mapping[str, Any], timeline: Timeline | None
) -> dict[str, Any]:
    """Return parameters with their times on a timeline. ISO text is a time, unless it is annotated `str`."""
    placed = dict(params)
    if timeline is None:
        return placed
    annotations = inspect.get_annotations(function)
    for name, value in params.items():
        if isinstance(value, str) and annotations.get(name) in (str, "str"):
            continue
        try:
            placed[name] = timeline.constant(value)
        except ValueError as error:
            raise InputError(f"the parameter {name!r}: {error}") from None
    return placed
