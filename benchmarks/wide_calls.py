"""Every operator, algorithm and writer, as a call on a graph with weights, for the suite `widths`."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import kvgraph as kg

#: The floats in a vector that an operator adds, and in a wide value or message.
ADDED, WIDE = 256, 768
Calls = dict[str, Callable[[], Any]]


@cache
def spreading(floats: int, combiner: str | None) -> Any:
    """A program that sends its value of so many floats to its neighbours, and adds up what it gets."""

    @kg.program(value=("float32", floats), message=("float32", floats), combiner=combiner)
    def spread(v: Any, messages: Any) -> None:
        for message in messages:
            for position in range(len(message)):
                v.value[position] += message[position]
        if v.superstep < 2:
            v.value[0] += v.index % 7
            v.send_to_neighbors(v.value)
        v.vote_to_halt()

    return spread


def _doubled(graph: kg.Graph, floats: int) -> kg.Result:
    """The graph's attribute "value", doubled, as a result."""

    @kg.program(value=("float32", floats), per_partition=True)
    def double(part: Any) -> None:
        part.values *= 2
        part.vote_to_halt()

    return kg.run(graph, double, initial="value")


@kg.program
def _remove(v: Any, messages: Any) -> None:
    if v.index % 100 == 0:
        v.remove_vertex(v.index)
    v.vote_to_halt()


@kg.program(compile=False)
def _add(v: Any, messages: Any, new: Any) -> None:
    if v.superstep == 0 and v.index % 100 == 0:
        v.add_edge(v.index, v.by_id(new))
    v.vote_to_halt()


def _exchange(e: Any) -> None:
    e.send_to_target(e.source_value)
    e.send_to_source(e.target_value)


def _vectors(numbers: np.ndarray) -> np.ndarray:
    return numbers.astype(np.float32)[:, None] + np.arange(ADDED, dtype=np.float32)


def _is_filled(column: np.ndarray) -> np.ndarray:
    """A condition that reads a column of text, of numbers or of vectors, and holds for every row."""
    filled = column != "" if column.dtype.hasobject else column >= 0
    return np.asarray(filled.all(axis=tuple(range(1, column.ndim))))


def programs(graph: kg.Graph, floats: int, folder: Path) -> Calls:
    new = "new" if graph.contents.has_text_ids else -1
    spread = spreading(floats, "sum")
    return {
        "run, without a combiner": lambda: kg.run(graph, spreading(floats, None)),
        "run, by partition": lambda: _doubled(graph, floats),
        "run, with checkpoints": lambda: kg.run(
            graph, spread, checkpoint=folder / "saved", checkpoint_every=2
        ),
        "run, removing vertices": lambda: kg.run(graph, _remove).graph,
        "run, adding a vertex": lambda: kg.run(graph, _add, params={"new": new}).graph,
    }


def operators(graph: kg.Graph, floats: int, folder: Path) -> Calls:
    """The functions read the graph's text ids, or else its first vertex attribute."""
    own = "id" if graph.contents.has_text_ids else graph.vertex_attributes[0]
    source, target = (end if own == "id" else f"{end}_{own}" for end in ("source", "target"))
    return {
        "subgraph of vertices": lambda: kg.subgraph(
            graph, vertices=lambda v: _is_filled(v[own]) & (v.index > 0)
        ),
        "subgraph of edges": lambda: kg.subgraph(
            graph, edges=lambda e: _is_filled(e[source]) & _is_filled(e[target]) & (e.weight > 0.1)
        ),
        "map_vertices": lambda: kg.map_vertices(graph, {"added": lambda v: _vectors(v.index)}),
        "map_edges": lambda: kg.map_edges(graph, {"added": lambda e: _vectors(e.weight)}),
        "join": lambda: kg.join(graph, graph.vertices()),
        "union": lambda: kg.union(graph, graph),
        "reverse": lambda: kg.reverse(graph),
        "degrees": lambda: kg.degrees(graph),
        "merge_edges": lambda: kg.merge_edges(graph),
        "order_pairs": lambda: kg.order_pairs(graph, "first", directed=False),
        "aggregate_messages": lambda: kg.aggregate_messages(
            graph, _exchange, values="value", message=("float32", floats)
        ),
        "edges": graph.edges,
        "triplets": lambda: kg.triplets(graph),
    }


def algorithms(graph: kg.Graph, floats: int, folder: Path) -> Calls:
    start = graph.contents.id_at(0)
    return {
        "pagerank": lambda: kg.pagerank(graph, iterations=2, keep=graph.vertex_attributes),
        "bfs": lambda: kg.bfs(graph, start, predecessors=True),
        "sssp": lambda: kg.sssp(graph, start, predecessors=True),
        "components": lambda: kg.components(graph, threshold=0.1),
        "scc": lambda: kg.scc(graph),
        "communities": lambda: kg.communities(graph, iterations=2),
        "kcore": lambda: kg.kcore(graph),
        "core_subgraph": lambda: kg.core_subgraph(graph, 2),
        "triangles": lambda: kg.triangles(graph),
        "lcc": lambda: kg.lcc(graph),
    }


def written(write: Callable[[Path], None], path: Path) -> list[Path]:
    write(path)
    return [path]


def writers(graph: kg.Graph, floats: int, folder: Path) -> Calls:
    """Text is slow to make, so it is made of a sixteenth of the rows. That is still many blocks."""
    few = graph.num_vertices // 16
    few_edges = kg.subgraph(graph, edges=lambda e: e.source_index < few)
    few_vertices = kg.subgraph(graph, vertices=lambda v: v.index < few)

    def write(which: kg.Graph, edges: str, vertices: str | None = None) -> list[Path]:
        kg.write(which, folder / edges, vertices=vertices and folder / vertices)
        return sorted(folder.iterdir())

    def result(of: kg.Graph) -> kg.Result:
        return kg.degrees(of, keep=of.vertex_attributes)

    return {
        "write Parquet": lambda: write(graph, "edges.parquet", "vertices.parquet"),
        "write Arrow": lambda: write(graph, "edges.arrow", "vertices.arrow"),
        "write edges as CSV": lambda: write(few_edges, "edges.csv"),
        "write JSON and TSV": lambda: write(few_vertices, "graph.json", "vertices.tsv.zst"),
        "write a result as Parquet": lambda: written(result(graph).write, folder / "result.parquet"),
        "write a result as CSV": lambda: written(result(few_vertices).write, folder / "result.csv"),
        "top": lambda: result(graph).top(),
    }


#: What makes each group's calls, from a graph whose attribute "value" has so many floats, and a folder.
GROUPS = {"programs": programs, "operators": operators, "algorithms": algorithms, "writers": writers}
