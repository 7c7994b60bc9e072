"""Writing a graph, or a stream of edges, in a format that other tools read."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from kvgraph.errors import InputError
from kvgraph.graph.build.source import EdgeBatch, Source
from kvgraph.graph.weights import WEIGHT_TYPE
from kvgraph.io.arrays import to_arrow
from kvgraph.io.formats.giraph import write_giraph
from kvgraph.io.formats.tables import DIRECTED_KEY, WEIGHT_TYPE_KEY
from kvgraph.io.parts import PathLike, extension
from kvgraph.io.writers import TABLE_EXTENSIONS, check_output, write_table

if TYPE_CHECKING:
    from kvgraph.graph.graph import Graph

_GIRAPH = (".json", ".jsonl")
GRAPH_EXTENSIONS = (*TABLE_EXTENSIONS, *_GIRAPH)


def write(graph: Graph, path: PathLike, *, vertices: PathLike | None = None) -> None:
    """Write a graph in the format that the extension names.

    .csv, .tsv, .txt, .parquet, .arrow and .feather give an edge list with the edge attributes, and
    .json and .jsonl give Giraph's JSON lines. Text may add .gz, .bz2 or .zst. An edge list holds no
    isolated vertices and no vertex attributes: `vertices` names a second file for those.
    """
    check_output(path, GRAPH_EXTENSIONS)
    if vertices is not None:
        check_output(vertices)
    if extension(path)[0] in _GIRAPH:
        write_giraph(graph, path)
    else:
        edges = graph.edges()
        noted = {WEIGHT_TYPE_KEY: graph.details[WEIGHT_TYPE]} if WEIGHT_TYPE in graph.details else {}
        _write_edges(
            path, edges.schema.with_metadata(noted), edges, graph.directed, empty=not graph.num_edges
        )
    if vertices is not None:
        rows = graph.vertices()
        write_table(vertices, rows.schema, rows)


def write_source(source: Source, path: PathLike) -> None:
    """Stream a generator's edges to an edge list, without building the graph."""
    check_output(path)
    batches = (_record_batch(batch) for batch in source.batches if isinstance(batch, EdgeBatch))
    first = next(batches, None)
    if first is None:
        raise InputError(f"there are no edges to write to {path}")
    _write_edges(path, first.schema, itertools.chain([first], batches), source.directed, empty=not len(first))


def _record_batch(batch: EdgeBatch) -> Any:
    columns = {"source": batch.sources, "target": batch.targets} | batch.attributes
    return pa.RecordBatch.from_arrays([to_arrow(column) for column in columns.values()], list(columns))


def _write_edges(path: PathLike, schema: Any, batches: Iterable[Any], directed: bool, empty: bool) -> None:
    """A .txt file goes without a header, as SNAP's do, wherever it then reads back the same."""
    plain = pa.types.is_integer(schema.types[0]) and schema.names[2:] in ([], ["weight"]) and not empty
    schema = schema.with_metadata({**(schema.metadata or {}), DIRECTED_KEY: "true" if directed else "false"})
    write_table(path, schema, batches, header=not (plain and extension(path)[0] == ".txt"))
