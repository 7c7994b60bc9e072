"""On the workers: reads files into a graph, each worker a range of the parts that it can see."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from contextvars import Context
from dataclasses import replace
from typing import Any, NamedTuple, cast

from kvgraph.cluster.worker import shards
from kvgraph.cluster.worker.migration import exchange
from kvgraph.cluster.worker.shards import Shard
from kvgraph.cluster.worker.task import Task
from kvgraph.errors import InputError
from kvgraph.graph.build.source import EdgeBatch, Source
from kvgraph.graph.contents import Contents
from kvgraph.graph.graph import Graph, build_graph, open_graph
from kvgraph.io.checks import Findings
from kvgraph.io.formats.registry import companions, format_by_path
from kvgraph.io.parts import find_parts, holds_saved_graph, natural_order
from kvgraph.io.reading import read_files
from kvgraph.io.segments import Segment, group_segments, read_segments
from kvgraph.io.settings import Batches, InputRange, ReadContext, ReadSettings, check_count
from kvgraph.io.vertices import read_vertices
from kvgraph.log import log
from kvgraph.options import Options

#: A file's path, then the size and the modification time of it and of each file that is read with it.
Stamp = tuple[Any, ...]


class InputFile(NamedTuple):
    path: str
    size: int
    #: The ranks of the workers that can see it.
    readers: list[int]


class _ReadRange(NamedTuple):
    """Consecutive parts that one worker reads, and what it has learned from them."""

    first_part: int
    source: Source
    input_range: InputRange


def load_files(
    paths: list[str], settings: ReadSettings, given: dict[str, Any], earlier: set[Stamp]
) -> tuple[Shard, set[Stamp]] | None:
    """Return this worker's shard and the stamps of all workers' files, or None if some path has no files.

    To load a graph again, give the stamps of its first load as `earlier`. No other file is then read.
    """
    task = Task.current()
    options = task.defaults.updated(**given)
    stamps: set[Stamp] = set()
    listed = [_find(task, path, stamps, earlier) for path in paths]
    vertices = None if settings.vertices is None else _find(task, settings.vertices, stamps, earlier)
    if not all(listed) or vertices == []:
        return None
    names = {stamp[0] for stamp in stamps | earlier}
    changed = names - {stamp[0] for stamp in stamps & earlier}
    if earlier and changed:
        raise InputError(f"{min(changed)} has gone, changed or appeared since the graph was loaded")
    parts = list(itertools.chain(*listed))
    by_path = {part.path: part for part in parts}
    visible = [part.path for part in parts if task.rank in part.readers]
    saved = set(task.concatenate(list(filter(holds_saved_graph, visible))))

    def read_segment(segment: Segment, own_settings: ReadSettings) -> Graph:
        own_parts = [by_path[path] for path in segment.paths]
        if segment.is_saved:
            return Graph(cast(Contents, _open(task, own_parts[0], options)), options)
        ctx = ReadContext(own_settings, options, given=paths)
        ctx.source.batches = _read(task, own_parts, None if own_settings.vertices is None else vertices, ctx)
        with closing(ctx.source.batches):  # type: ignore[type-var]
            return build_graph(ctx.source, options)

    segments = group_segments([part.path for part in parts], saved)
    return read_segments(segments, settings, options, read_segment).contents, stamps


def _find(task: Task, path: str, stamps: set[Stamp], earlier: set[Stamp]) -> list[InputFile]:
    """Return the files behind a path on any worker, and add to `stamps`. One name must mean one file."""
    found: list[Stamp] = []
    with suppress(InputError):  # if no worker finds any, the client looks for itself and says what is wrong
        found = [_stamp(part) for part in find_parts(path) if os.path.isfile(part)]
    parts: dict[str, InputFile] = {}
    for rank, theirs in enumerate(task.all_gather(found)):
        stamps.update(theirs)
        for stamp in theirs:
            name, (size, _), *_ = stamp
            if parts.setdefault(name, InputFile(name, size, [])).size != size:
                raise InputError(f"{name} is not the same file on all workers: give each part its own name")
            if not earlier or stamp in earlier:  # copies on workers' own disks each have their own time
                parts[name].readers.append(rank)
    return [parts[name] for name in sorted(parts, key=natural_order)]


def _stamp(path: str) -> Stamp:
    return path, *((stat.st_size, stat.st_mtime_ns) for stat in map(os.stat, [path, *companions(path)]))


def assign(parts: Sequence[InputFile], workers: int) -> list[int]:
    """Return a reader for each part: neighbours together and bytes evenly, as far as workers can see them.

    >>> assign([InputFile("", 5, readers) for readers in ([0, 1], [1], [0], [0, 1])], 2)
    [0, 1, 0, 1]
    """
    loads: Counter[int] = Counter()
    readers = []
    for part, rank in zip(parts, shards.balanced([part.size + 1 for part in parts], workers), strict=True):
        readers.append(rank if rank in part.readers else min(part.readers, key=loads.__getitem__))
        loads[readers[-1]] += part.size
    return readers


def _open(task: Task, saved: InputFile, options: Options) -> Shard:
    """Return this worker's shard of a saved graph: opened if it sees the file, and otherwise fetched."""
    log(f"opening the saved graph {saved.path}")
    whole = Context().run(open_graph, saved.path, options).contents if task.rank in saved.readers else None
    weights = task.all_gather(shards.weights_of(whole) if whole and task.rank == saved.readers[0] else {})
    return exchange(whole, shards.balanced(list(weights[saved.readers[0]].values()), task.size), options)


def _read(
    task: Task, parts: list[InputFile], vertices: list[InputFile] | None, whole: ReadContext
) -> Batches:
    """Yield this worker's batches. The first part settles the format and the columns for all."""
    settings = whole.settings
    paths = [part.path for part in parts]
    readers = assign(parts, task.size)
    first = next((number for number, part in enumerate(parts) if part.size), 0)
    probed: Any = _probe(paths[first:], whole) if task.rank == readers[first] else None
    layout, details = task.all_gather(probed)[readers[first]]
    if len(parts) > 1 and not settings.format:
        by_path = format_by_path(paths[0])
        if by_path:
            settings = replace(settings, format=by_path.name)
    mine: list[_ReadRange] = []
    for rank, assigned in itertools.groupby(range(len(parts)), readers.__getitem__):
        if rank == task.rank:
            numbers = list(assigned)
            read = _ReadRange(numbers[0], Source((), details=dict(details)), InputRange(layout))
            ctx = replace(whole, settings=settings, source=read.source, input_range=read.input_range)
            yield from _counted(read_files([paths[number] for number in numbers], ctx), read)
            mine.append(read)
    ranges = sorted(task.concatenate(mine), key=lambda read: read.first_part)
    _settle_source(whole.source, paths, ranges)
    _check_edge_count(paths[first], [read.input_range for read in ranges])
    if vertices:
        yield from _read_vertices(task, vertices, whole)
    findings = Findings.merged(task.all_gather(whole.findings))
    whole.source.details.update(findings.finish(settings.time_format))


def _counted(batches: Batches, read: _ReadRange) -> Batches:
    """Yield a range's batches, marked with their place in the input, and count its edges."""
    for batch in batches:
        if isinstance(batch, EdgeBatch):
            batch.part = read.first_part
            read.input_range.edges += len(batch.sources) + batch.skipped
        yield batch


def _settle_source(source: Source, paths: list[str], ranges: list[_ReadRange]) -> None:
    """Give the whole input's source the direction and the details of the ranges that have edges."""
    with_edges = {paths[read.first_part]: read.source for read in ranges if read.input_range.edges}
    source.directed, source.details = _agreed(with_edges or {paths[0]: ranges[0].source})
    if with_edges:
        source.if_shared = next(iter(with_edges.values())).if_shared
    if len(paths) > 1:
        source.details["parts"] = len(paths)


def _check_edge_count(path: str, ranges: list[InputRange]) -> None:
    """Compare the edges that all ranges have with the count that their headers declare, if any do."""
    declared = [each.declared for each in ranges if each.declared is not None]
    if declared:
        check_count(path, "edges", sum(declared), sum(each.edges for each in ranges), binding=False)


def _probe(paths: list[str], whole: ReadContext) -> tuple[Any, dict[str, Any]]:
    """Return the text layout and the details that reading the first batch settles."""
    ctx = ReadContext(whole.settings, whole.options, given=whole.given)
    with closing(read_files(paths, ctx)) as batches:  # type: ignore[type-var]
        next(batches, None)
    return ctx.first_layout, ctx.source.details


def _agreed(sources: dict[str, Source]) -> tuple[bool, dict[str, Any]]:
    """Return the direction and the details of an input that was read in ranges, which must agree."""
    first = next(iter(sources.values()))
    for path, found in sources.items():
        formats = [source.details["format"].replace("snap", "delimited") for source in (found, first)]
        if formats[0] != formats[1]:
            raise InputError(
                f"{path} is in the {formats[0]} format, and the files before it are {formats[1]}"
            )
        if found.directed != first.directed:
            raise InputError(
                f"{path} and the files before it differ in direction. "
                "Choose for the whole graph with directed= (--directed or --undirected)."
            )
    return first.directed, first.details


def _read_vertices(task: Task, parts: list[InputFile], ctx: ReadContext) -> Batches:
    """Yield the vertices on one worker, because an attribute's type depends on every row."""
    readers = set.intersection(*(set(part.readers) for part in parts))
    if not readers:
        raise InputError(f"some worker must be able to read all of {ctx.settings.vertices}")
    if task.rank == max(readers):
        yield from read_vertices(ctx.settings.vertices, ctx)
