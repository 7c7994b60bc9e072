"""LDBC Graphalytics: edges in NAME.e, vertices in NAME.v, and the direction in NAME.properties."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from kvgraph.arrays.strings import quoted
from kvgraph.errors import InputError
from kvgraph.graph.build.source import EdgeBatch, VertexBatch
from kvgraph.io.columns import edge_columns
from kvgraph.io.edges import EdgeReader
from kvgraph.io.formats.base import COLUMN_SETTINGS, Format
from kvgraph.io.formats.delimited import edge_spec
from kvgraph.io.heading import Heading
from kvgraph.io.parts import CODECS, extension
from kvgraph.io.settings import Batches, ReadContext, check_count, check_declared_vertices
from kvgraph.io.text.files import InputFiles, TextFile
from kvgraph.io.text.rows import RowSpec, map_rows
from kvgraph.io.text.tokens import Dialect

_SUFFIXES = (".e", ".v", ".properties")
_DIALECT = Dialect(quotes=False)


def _sibling(path: str, suffix: str) -> str | None:
    """Return the file of the same name with another extension, compressed or not."""
    stem = Path(path).with_suffix("") if extension(path)[1] else Path(path)
    names = (f"{stem.with_suffix(suffix)}{codec}" for codec in ("", *CODECS))
    return next((name for name in names if Path(name).is_file()), None)


def _companions(path: str) -> list[str]:
    found = (_sibling(path, suffix) for suffix in _SUFFIXES if extension(path)[0] in _SUFFIXES)
    return list(filter(None, found))


def read_ldbc(files: InputFiles, ctx: ReadContext) -> Batches:
    """Yield the edges and then the vertices of a graph that is named by any of its three files."""
    (path,) = files.paths
    described = _sibling(path, ".properties")
    properties = _read_properties(described, ctx) if described else {}
    direction = properties.get("directed", "true").lower()
    if direction not in ("true", "false"):
        raise InputError(f"{described}: directed must be true or false, not {quoted(direction)}")
    graph_name = f"the graph of {described}"
    declared_vertices = _declared(properties, "meta.vertices")
    if declared_vertices is not None:
        check_declared_vertices(graph_name, declared_vertices)
    ctx.suggest_direction(direction == "true")

    edge_file = _data_file(path, ".e", properties.get("edge-file"))
    if edge_file is None:
        raise InputError(f"{path}: the .e file with the graph's edges is not beside it")
    may_be_empty = bool(described or _sibling(path, ".v"))
    found = 0
    with TextFile(edge_file, ctx.settings.encoding) as text:
        if _start(text, may_be_empty):
            for edges in _read_edges(text, properties, ctx):
                found += len(edges.sources) + edges.skipped
                yield edges
    check_count(graph_name, "edges", _declared(properties, "meta.edges"), found, binding=False)

    if ctx.settings.vertices is not None:
        return
    vertex_file = _data_file(path, ".v", properties.get("vertex-file"))
    if vertex_file is None:
        if described:
            raise InputError(f"{path}: the .v file with the graph's vertices is not beside it")
        return
    found = 0
    with TextFile(vertex_file, ctx.settings.encoding) as text:
        if _start(text, may_be_empty):
            for vertices in _read_vertices(text, ctx):
                found += len(vertices.ids)
                yield vertices
    check_count(graph_name, "vertices", declared_vertices, found, binding=False)


def _declared(properties: dict[str, str], key: str) -> int | None:
    count = properties.get(key, "")
    return int(count) if count.isdecimal() else None


def _data_file(path: str, suffix: str, named: str | None) -> str | None:
    """Return the graph's file with this suffix: `path`, its sibling, or the one `named` in the properties."""
    if extension(path)[0] == suffix:
        return path
    file = _sibling(path, suffix)
    if file is None and named:
        return _sibling(str(Path(path).parent / Path(named).name), suffix)
    return file


def _start(text: TextFile, may_be_empty: bool) -> bool:
    """Start to read a file, and return whether it has any lines."""
    has_lines = text.start(0)
    if not (has_lines or may_be_empty):
        raise InputError(f"{text.path} is empty")
    return has_lines


def _read_properties(path: str, ctx: ReadContext) -> dict[str, str]:
    """Return the keys that matter here, without their prefix `graph.NAME.`."""
    keys = ("directed", "edge-file", "vertex-file", "meta.edges", "meta.vertices", "edge-properties.names")
    properties = {}
    with TextFile(path, ctx.settings.encoding) as text:
        text.start(0)
        for line in text.take_while(bool):
            name, _, value = (part.strip() for part in line.partition("="))
            if name.startswith("graph."):
                properties.update({key: value for key in keys if name.endswith(f".{key}")})
    return properties


def _read_edges(text: TextFile, properties: dict[str, str], ctx: ReadContext) -> Iterator[EdgeBatch]:
    named = properties.get("edge-properties.names", "").replace(",", " ").split()
    first = text.peek(1)[0].split()
    names = ["source", "target", *(named or [""] * (len(first) - 2))]
    settings = ctx.settings
    heading = Heading(text.name, names, sample=[first])
    # A lone property is the weight whatever its name, and so is the first of several without names.
    has_weight = len(names) > 2 and len(named) < 2
    if has_weight and settings.weight is None and 2 not in map(heading.find, settings.edge_attributes):
        settings = replace(settings, weight=2)
    reader = EdgeReader(heading, ctx, roles=edge_columns(heading, settings))
    reader.describe()
    return map_rows(text, _DIALECT, edge_spec(reader, len(names)), ctx, reader.batch)


def _read_vertices(text: TextFile, ctx: ReadContext) -> Iterator[VertexBatch]:
    return map_rows(text, _DIALECT, RowSpec([0], 1, 1), ctx, lambda rows: VertexBatch(rows.ids([0], ctx)[0]))


FORMAT = Format(
    "ldbc",
    read_ldbc,
    f"{COLUMN_SETTINGS.replace('bipartite ', '')} encoding",
    one_file=True,
    extensions=(".properties",),
    claims=lambda path: extension(path)[0] in _SUFFIXES and _sibling(path, ".e"),
    companions=_companions,
)
