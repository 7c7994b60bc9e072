"""Writing a graph, a stream of edges or a table, in the format that the path's extension names."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import to_arrow
from kvgraph.errors import InputError
from kvgraph.graph.build.source import EdgeBatch, Source
from kvgraph.graph.graph import Graph
from kvgraph.graph.weights import WEIGHT_TYPE
from kvgraph.io.formats.registry import output_extensions, output_format
from kvgraph.io.parts import STANDARD, PathLike, extension
from kvgraph.io.tables import DIRECTED_KEY, WEIGHT_TYPE_KEY
from kvgraph.storage.atomic import is_stream


def write(graph: Graph, path: PathLike, *, vertices: PathLike | None = None) -> None:
    """Write a graph in the format that the extension names.

    .csv, .tsv, .txt, .parquet, .arrow, .feather and .xlsx give an edge list with the edge attributes, .json
    and .jsonl give Giraph's JSON lines, and .graphml gives the whole graph. Text may add .gz, .bz2 or .zst.
    An edge list holds no isolated vertices and no vertex attributes: `vertices` names a file for those.
    """
    check_output(path, output_extensions(graphs=True), graph.num_edges)
    if vertices is not None:
        check_output(vertices, rows=graph.num_vertices)
    if write_graph := output_format(path).write_graph:
        write_graph(graph, path)
    else:
        edges = graph.edges()
        noted = {WEIGHT_TYPE_KEY: graph.details[WEIGHT_TYPE]} if WEIGHT_TYPE in graph.details else {}
        write_table(path, edges.schema.with_metadata(noted | _direction(graph.directed)), edges)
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
    write_table(
        path, first.schema.with_metadata(_direction(source.directed)), itertools.chain([first], batches)
    )


def write_table(path: PathLike, schema: Any, batches: Iterable[Any], rows: int = 0) -> None:
    """Stream Arrow record batches to a file, which appears whole or not at all. "-" is standard output.

    If the number of `rows` is given, a format that cannot hold them refuses at once.
    """
    check_output(path, rows=rows)
    writer = output_format(path).write_table
    assert writer is not None
    writer(path, schema, batches)


def check_output(path: PathLike, extensions: Sequence[str] = (), rows: int = 0) -> None:
    """Refuse a path that cannot be written, before the work is done. By default it is for a table."""
    if os.fspath(path) == STANDARD:
        return
    file = Path(path).expanduser()
    suffix, codec = extension(file)
    extensions = extensions or output_extensions(graphs=False)
    if file.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if is_stream(file) and not suffix:  # a pipe or a device takes CSV
        return
    if suffix not in extensions or (codec and (output_format(file).open_table or suffix == ".xlsx")):
        raise InputError(
            f"cannot tell how to write {path}: the extension must be one of {', '.join(extensions)}, "
            "and text may add .gz, .bz2 or .zst"
        )
    output_format(file).check_write(path, rows)
    folder = file.resolve().parent
    if not folder.is_dir():
        raise InputError(f"cannot write {path}: the folder {folder} does not exist")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"cannot write {path}: no permission to write in {folder}")


def _record_batch(batch: EdgeBatch) -> Any:
    columns = {"source": batch.sources, "target": batch.targets} | batch.attributes
    arrays = [to_arrow(column) if isinstance(column, np.ndarray) else column for column in columns.values()]
    return pa.RecordBatch.from_arrays(arrays, list(columns))


def _direction(directed: bool) -> dict[bytes, str]:
    return {DIRECTED_KEY: "true" if directed else "false"}
