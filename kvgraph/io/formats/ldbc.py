"""LDBC Graphalytics: edges in NAME.e, vertices in NAME.v, and the direction in NAME.properties."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from kvgraph.arrays.strings import quoted
from kvgraph.errors import InputError
from kvgraph.graph.build.source import VertexBatch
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
    if (declared := properties.get("meta.vertices", "")).isdecimal():
        check_declared_vertices(f"the graph of {described}", int(declared))
    ctx.suggest_direction(direction == "true")
    for what, suffix, read in (("edges", ".e", _read_edges), ("vertices", ".v", _read_vertices)):
        named = properties.get("edge-file" if what == "edges" else "vertex-file")
        file = path if extension(path)[0] == suffix else _sibling(path, suffix)
        if file is None and named:
            file = _sibling(str(Path(path).parent / Path(named).name), suffix)
        if what == "vertices" and (ctx.settings.vertices is not None or not (file or described)):
            return
        if file is None:
            raise InputError(f"{path}: the {suffix} file with the graph's {what} is not beside it")
        found = 0
        with TextFile(file, ctx.settings.encoding) as text:
            filled = text.start(0)
            if not filled and not described and not _sibling(path, ".v"):
                raise InputError(f"{file} is empty")
            for batch in read(text, properties, ctx) if filled else ():
                found += (
                    len(batch.ids) if isinstance(batch, VertexBatch) else len(batch.sources) + batch.skipped
                )
                yield batch
        if (declared := properties.get(f"meta.{what}", "")).isdecimal():
            check_count(f"the graph of {described}", what, int(declared), found, binding=False)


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


def _read_edges(text: TextFile, properties: dict[str, str], ctx: ReadContext) -> Batches:
    named = properties.get("edge-properties.names", "").replace(",", " ").split()
    first = text.peek(1)[0].split()
    names = ["source", "target", *(named or [""] * (len(first) - 2))]
    settings = ctx.settings
    heading = Heading(text.name, names, sample=[first])
    # A lone property is the weight whatever its name, and so is the first of several without names.
    if (
        len(named) < 2 < len(names)
        and settings.weight is None
        and 2 not in map(heading.find, settings.edge_attributes)
    ):
        settings = replace(settings, weight=2)
    reader = EdgeReader(heading, ctx, roles=edge_columns(heading, settings))
    reader.describe()
    return map_rows(text, _DIALECT, edge_spec(reader, len(names)), ctx, reader.batch)


def _read_vertices(text: TextFile, properties: dict[str, str], ctx: ReadContext) -> Batches:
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
