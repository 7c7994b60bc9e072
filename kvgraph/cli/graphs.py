"""The commands that describe, save and make graphs."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import Any

import kvgraph as kg
from kvgraph.cli import files, summary
from kvgraph.cli.computation import typed_ids
from kvgraph.cli.flags import InputFlags, Resources, argument, flag, given
from kvgraph.clock import Stopwatch
from kvgraph.errors import InputError


class GraphModel(StrEnum):
    RMAT = "rmat"
    UNIFORM = "uniform"


def info(
    input: InputFlags,
    verify: bool = flag(False, "--verify", help="Check every block of a store's folder or a saved graph."),
) -> None:
    """Say how a file is read and what graph it holds, or describe a store's folder.

    Example: kvgraph info edges.csv
    """
    from kvgraph.storage.folder import is_store
    from kvgraph.stores.opening import inspect_store

    files.check_outputs(input)
    path = Path(input.graph).expanduser()
    if is_store(path):
        facts = inspect_store(path, verify, **given(input.resources))
    else:
        if verify:
            files.verify_graph(path)
        facts = _graph_facts(input)
    if verify:
        facts["verified"] = True
    files.write_stats(input.stats, facts)
    if input.stats != "-":
        shown = {name: x for name, x in facts.items() if x not in ([], {}, None) and name != "load"}
        summary.show_facts({name.replace("_", " "): x for name, x in shown.items()})


def _graph_facts(input: InputFlags) -> dict[str, Any]:
    with files.load(input) as graph:
        counts = graph.describe()
        return {
            **graph.details,
            "id_type": "text" if graph.contents.has_text_ids else "integer",
            "direction": "directed" if counts.pop("directed") else "undirected",
            **counts,
            "edge_attributes": graph.edge_attributes,
            "vertex_attributes": graph.vertex_attributes,
            "load": graph.load_stats,
        }


def show(
    input: InputFlags,
    vertex: str = argument(
        ..., metavar="ID", help="The vertex. Put -- before an id that starts with a dash."
    ),
    top: int = flag(20, min=0, metavar="N", help="How many of its edges to list."),
) -> None:
    """Print a vertex's attributes and its out-edges.

    Example: kvgraph show follows.csv alice
    """
    files.check_outputs(input)
    with files.load(input, merge=None) as graph:
        ids = typed_ids(graph, [vertex])
        count = sum(map(len, graph.edges(sources=ids, indexes=True)))
        facts = {"index": graph.index_of(ids[0]), "out-edges" if graph.directed else "edges": count}
        files.write_stats(input.stats, {"index": facts["index"], "edges": count, "load": graph.load_stats})
        if input.stats == "-":
            return
        summary.show_facts({"graph": summary.sizes(graph), **facts})
        summary.show_table(graph.vertices(ids=ids).read_all())
        summary.show_first(graph.edges(sources=ids), top)
        if count > top:
            print(f"\n--top {count} lists all its edges.")


def build(
    input: InputFlags,
    more: list[str] | None = argument(None, metavar="[MORE]...", help="Files or saved graphs to add to it."),
    output: str = flag(
        ...,
        "-o",
        "--output",
        metavar="FILE",
        help="A .kvg file. With .csv, .parquet or .graphml, it converts.",
    ),
) -> None:
    """Save a graph in a form that opens at once.

    Example: kvgraph build edges.csv -o web.kvg
    """
    files.check_outputs(input, output, also_read=more or ())
    files.check_graph_output(output)
    with files.load(input, merge=None, more=more or ()) as graph:
        watch = Stopwatch()
        files.write_graph(graph, output)
        stats = {"vertices": graph.num_vertices, "edges": graph.num_edges, "load": graph.load_stats}
        files.write_stats(input.stats, {**stats, "write": watch.read()._asdict()})
        if "-" not in (output, input.stats):
            summary.show_facts({output: summary.sizes(graph), **summary.how_read(graph)})


def generate(
    resources: Resources,
    model: GraphModel = argument(GraphModel.RMAT, help="Skewed degrees, or one out-degree for all."),
    output: str = flag(
        ..., "-o", "--output", metavar="FILE", help="A .txt, .csv, .parquet or .kvg file; - for CSV here."
    ),
    scale: int | None = flag(None, metavar="N", help="For rmat: the ids are below 2 to this power."),
    vertices: int | None = flag(None, metavar="N", help="For uniform: how many there are."),
    degree: int = flag(16, "--edge-factor", "--degree", metavar="N", help="Edges for each id."),
    seed: int = flag(0, metavar="N", help="The same seed gives the same graph."),
    weights: bool = flag(False, "--weights", help="Add weights above 0 and up to 1."),
    directed: bool = flag(True, "--directed/--undirected", help="Kept in .kvg, .parquet and .arrow files."),
) -> None:
    """Write a seeded random graph of any size.

    Example: kvgraph generate rmat --scale 20 -o rmat.txt
    """
    from kvgraph.io.export import write_source
    from kvgraph.io.generate import rmat, uniform

    is_rmat = model is GraphModel.RMAT
    make = rmat if is_rmat else uniform
    size = scale if is_rmat else vertices
    if size is None or (scale is not None and vertices is not None):
        raise InputError("give a size as in `generate rmat --scale 20` or `generate uniform --vertices 1000`")
    options = given(resources)
    source = make(size, degree, seed=seed, weights=weights, directed=directed, **options)
    if output.lower().endswith(".kvg"):
        files.check_graph_output(output)
        with kg.read(source, **options) as graph:
            files.write_graph(graph, output)
    else:
        write_source(source, output)
