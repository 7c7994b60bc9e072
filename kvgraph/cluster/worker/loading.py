"""On the workers: reads files into a graph, each worker the parts that it can see best."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from contextvars import Context
from dataclasses import replace
from typing import Any, NamedTuple

from kvgraph.cluster.client.placing import exchange
from kvgraph.cluster.worker import shards
from kvgraph.cluster.worker.shards import Shard
from kvgraph.cluster.worker.task import Task
from kvgraph.errors import InputError
from kvgraph.graph.build.source import EdgeBatch, Source
from kvgraph.graph.graph import build_graph, open_graph
from kvgraph.graph.saved import is_saved_graph
from kvgraph.io.formats.registry import format_by_name
from kvgraph.io.parts import find_parts, natural_order
from kvgraph.io.reading import read_files
from kvgraph.io.settings import Batches, InputRange, ReadContext, ReadSettings, check_count
from kvgraph.io.vertices import read_vertices
from kvgraph.options import Options
from kvgraph.runtime.context import ExecutionContext


class InputFile(NamedTuple):
    path: str
    size: int
    #: The ranks of the workers that can see it.
    readers: list[int]


def load_files(paths: list[str], settings: ReadSettings, given: dict[str, Any]) -> tuple[Shard, Any] | None:
    """This worker's share and a list of the files, or None if the workers cannot find them all."""
    task = Task.current()
    options = task.defaults.updated(**given)
    listed = [_find(task, path) for path in paths]
    vertices = None if settings.vertices is None else _find(task, settings.vertices)
    if not all(listed) or vertices == []:
        return None
    parts = list(itertools.chain(*listed))
    files = [(part.path, part.size) for part in parts + (vertices or [])]
    if len(parts) == 1 and any(task.all_gather(parts[0].path in paths and is_saved_graph(parts[0].path))):
        settings.allow_only("", "a saved graph, which is opened as it was built")
        return _open(task, parts[0], options), files
    source = Source(())
    source.batches = _read(task, parts, vertices, settings, options, source)
    with closing(source.batches):  # type: ignore[type-var]
        return build_graph(source, options).contents, files


def _find(task: Task, path: str) -> list[InputFile]:
    """The files behind a path on any worker. The same name must be the same file."""
    found: dict[str, int] = {}
    with suppress(InputError):  # if no worker finds any, the client looks for itself and says what is wrong
        found = {part: os.path.getsize(part) for part in find_parts(path) if os.path.isfile(part)}
    parts: dict[str, InputFile] = {}
    for rank, sizes in enumerate(task.all_gather(found)):
        for name, size in sizes.items():
            if parts.setdefault(name, InputFile(name, size, [])).size != size:
                raise InputError(f"{name} is not the same file on all workers: give each part its own name")
            parts[name].readers.append(rank)
    return [parts[name] for name in sorted(parts, key=natural_order)]


def assign(parts: Sequence[InputFile], workers: int) -> list[int]:
    """A reader for each part: neighbours together and bytes evenly, as far as workers can see them.

    >>> assign([Part("a", 5, [0, 1]), Part("b", 5, [1]), Part("c", 5, [0]), Part("d", 5, [0, 1])], 2)
    [0, 1, 0, 1]
    """
    loads: Counter[int] = Counter()
    readers = []
    for part, rank in zip(parts, shards.balanced([part.size + 1 for part in parts], workers), strict=True):
        readers.append(rank if rank in part.readers else min(part.readers, key=loads.__getitem__))
        loads[readers[-1]] += part.size
    return readers


def _open(task: Task, saved: InputFile, options: Options) -> Shard:
    """Whoever sees the file opens it and keeps its own partitions. The others fetch theirs."""
    whole = Context().run(open_graph, saved.path, options).contents if task.rank in saved.readers else None
    weights = task.all_gather(shards.weights_of(whole) if whole and task.rank == saved.readers[0] else {})
    with ExecutionContext(options) as ctx:
        return exchange(ctx, whole, shards.balanced(list(weights[saved.readers[0]].values()), task.size))


def _read(
    task: Task,
    parts: list[InputFile],
    vertices: list[InputFile] | None,
    settings: ReadSettings,
    options: Options,
    source: Source,
) -> Batches:
    """This worker's batches. The first part settles the format and the columns for all."""
    paths, readers = [part.path for part in parts], assign(parts, task.size)
    first = next((number for number, part in enumerate(parts) if part.size), 0)
    probed: Any = _probe(paths[first:], settings, options) if task.rank == readers[first] else None
    lead, details = task.all_gather(probed)[readers[first]]
    if len(parts) > 1:
        settings = replace(settings, format=settings.format or format_by_name(paths[0]))
    mine: dict[int, tuple[Source, InputRange]] = {}
    for rank, assigned in itertools.groupby(range(len(parts)), readers.__getitem__):
        if rank == task.rank:
            numbers, piece = list(assigned), InputRange(lead)
            ctx = ReadContext(settings, options, Source((), details=dict(details)), piece=piece)
            for batch in read_files([paths[number] for number in numbers], ctx):
                if isinstance(batch, EdgeBatch):
                    batch.part = numbers[0]
                    piece.edges += len(batch.sources)
                yield batch
            ctx.floats.finish()
            mine[numbers[0]] = ctx.source, piece
    read = sorted(item for found in task.all_gather(mine) for item in found.items())
    sources = {paths[number]: found for number, (found, piece) in read if piece.edges}
    source.directed, source.details = _agreed(sources or {paths[0]: read[0][1][0]})
    if len(parts) > 1:
        source.details["parts"] = len(parts)
    pieces = [piece for _, (_, piece) in read]
    if declared := [piece.declared for piece in pieces if piece.declared is not None]:
        check_count(paths[first], "edges", sum(declared), sum(piece.edges for piece in pieces), binding=False)
    if vertices:
        yield from _read_vertices(task, vertices, ReadContext(settings, options, replace(source)))


def _probe(paths: list[str], settings: ReadSettings, options: Options) -> tuple[Any, dict[str, Any]]:
    """Read as far as the first batch."""
    ctx = ReadContext(settings, options)
    with closing(read_files(paths, ctx)) as batches:  # type: ignore[type-var]
        next(batches, None)
    return ctx.lead, ctx.source.details


def _agreed(sources: dict[str, Source]) -> tuple[bool, dict[str, Any]]:
    """The direction and the details of an input that was read in pieces."""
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
    """One worker reads them all, because an attribute's type depends on every row."""
    readers = set.intersection(*(set(part.readers) for part in parts))
    if not readers:
        raise InputError(f"some worker must be able to read all of {ctx.settings.vertices}")
    if task.rank == max(readers):
        yield from read_vertices(ctx.settings.vertices, ctx)
        ctx.floats.finish()
