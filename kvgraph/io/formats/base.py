"""What a format's module declares about itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from kvgraph.graph.graph import Graph
from kvgraph.io.parts import PathLike
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.text.files import InputFiles

#: The settings of every file.
GENERAL_SETTINGS = "format directed vertices vertex_id vertex_header time_format"
#: The settings of every format that has columns to choose from.
COLUMN_SETTINGS = "source target bipartite weight edge_attributes where drop_missing ids"


class Format(NamedTuple):
    """A file format. Only the first three fields are required."""

    name: str
    read: Callable[[InputFiles, ReadContext], Batches]
    #: The settings that apply besides the general ones, between spaces.
    settings: str
    #: Other names that `format=` takes.
    aliases: tuple[str, ...] = ()
    #: Whether a graph is one file, and never a list of parts.
    one_file: bool = False

    #: A file is recognised by its extension, by a test of its path, or by how its bytes begin. Failing
    #: those for all formats, it is recognised by a test of its first lines.
    extensions: tuple[str, ...] = ()
    claims: Callable[[str], object] = lambda path: False
    signatures: tuple[bytes, ...] = ()
    sniff: Callable[[list[str]], object] = lambda lines: False
    #: Returns the files that are read along with a path.
    companions: Callable[[str], list[str]] = lambda path: []
    #: For typed tables, which may also hold vertices and cannot be compressed: a `tables.OpenTable`.
    open_table: Callable[..., Any] | None = None
    #: Where each row is an edge: returns about how many rows a file has, without reading it through.
    count_rows: Callable[[str], int] = lambda path: 0

    #: The extensions that are written: by `write_table(path, schema, batches)`, which also serves for
    #: results and vertices, or else by `write_graph(graph, path)`.
    writes: tuple[str, ...] = ()
    write_table: Callable[[PathLike, Any, Iterable[Any]], None] | None = None
    #: `check_write(path, rows)` refuses, before the work is done, what `write_table` could not write.
    check_write: Callable[[PathLike, int], None] = lambda path, rows: None
    write_graph: Callable[[Graph, PathLike], None] | None = None
