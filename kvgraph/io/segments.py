"""Inputs that have saved graphs among their files.

A *segment* is one saved graph, or the other files between two of those. Each is read as a graph of its own,
and the input's graph is their union.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Container, Iterable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

from kvgraph.clock import Stopwatch
from kvgraph.errors import KvgraphWarning, warn_caller
from kvgraph.graph.graph import Graph, loaded_graph
from kvgraph.graph.union.agreement import NamedGraph
from kvgraph.graph.union.assembly import union_context, unite
from kvgraph.io.checks import NO_ROW_MEETS
from kvgraph.io.frames import is_table
from kvgraph.io.graph_filters import as_if_read_with
from kvgraph.io.parts import find_parts, holds_saved_graph
from kvgraph.io.settings import ReadSettings
from kvgraph.options import Options
from kvgraph.storage.process import BUFFER_POOL


class Segment(NamedTuple):
    paths: list[str]
    is_saved: bool


def find_segments(data: Any) -> list[Segment]:
    """Return the segments of what `read` was given, or none if that is not a path or a list of paths."""
    given = data if isinstance(data, list | tuple) else [data]
    if is_table(data) or not all(isinstance(path, str | os.PathLike) for path in given):
        return []
    paths = []
    saved: set[str] = set()
    for path in given:
        parts = find_parts(path)
        own_saved = set(filter(holds_saved_graph, parts))
        saved |= own_saved
        # A folder of other files stays whole, since its subfolders may name columns.
        paths += parts if own_saved else [os.fspath(path)]
    return group_segments(paths, saved)


def group_segments(paths: Iterable[str], saved: Container[str]) -> list[Segment]:
    """Return the segments of some paths, of which those in `saved` are saved graphs."""
    segments: list[Segment] = []
    for path in paths:
        if path in saved or not segments or segments[-1].is_saved:
            segments.append(Segment([], path in saved))
        segments[-1].paths.append(path)
    return segments


def read_segments(
    segments: list[Segment],
    settings: ReadSettings,
    options: Options,
    read_segment: Callable[[Segment, ReadSettings], Graph],
) -> Graph:
    """Return the union of the segments' graphs. Of the settings, only `where` applies to the saved ones."""
    unsaved = [segment for segment in segments if not segment.is_saved]
    if not unsaved:
        settings.allow_only("where", "a saved graph, which is opened as it was built")

    def read(segment: Segment) -> Graph:
        own_settings = settings
        if not unsaved or segment is not unsaved[-1]:  # the vertex file is read once
            own_settings = replace(settings, vertices=None, vertex_id=None, vertex_header=None)
        graph = read_segment(segment, own_settings)
        if not (segment.is_saved and settings.where):
            return graph
        with graph:
            return _filtered(graph, segment.paths[0], settings, options)

    graph = read(segments[0]) if len(segments) == 1 else _union(segments, options, read)
    if settings.where and not unsaved and not graph.num_edges:
        warn_caller(NO_ROW_MEETS, KvgraphWarning)
    return graph


def _filtered(saved: Graph, path: str, settings: ReadSettings, options: Options) -> Graph:
    watch = Stopwatch()
    spilled_before = BUFFER_POOL.traffic.spilled_bytes
    with saved.context() as ctx:
        filtered = as_if_read_with(ctx, saved.contents, settings.where, path)
    spilled = BUFFER_POOL.traffic.spilled_bytes - spilled_before + ctx.budget.traffic.spilled_bytes
    return loaded_graph(filtered, options, watch.read(), spilled)


def _union(segments: list[Segment], options: Options, read: Callable[[Segment], Graph]) -> Graph:
    watch = Stopwatch()
    spilled = 0
    inputs = []
    with ExitStack() as cleanup:
        for segment in segments:
            graph = cleanup.enter_context(read(segment))
            spilled += graph.load_stats.get("spilled_bytes", 0)
            inputs.append(NamedGraph(segment.paths[0], graph.contents))
        spilled_before = BUFFER_POOL.traffic.spilled_bytes
        with union_context(inputs, options) as ctx:
            union = unite(ctx, inputs)
        inputs.clear()  # so that closing the graphs frees them
    spilled += BUFFER_POOL.traffic.spilled_bytes - spilled_before + ctx.budget.traffic.spilled_bytes
    return loaded_graph(union, options, watch.read(), spilled)
