"""What a command prints for a person to read. It is plain text, whatever the ids hold."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import kvgraph as kg
from kvgraph.cli.flags import Resources, given
from kvgraph.options import Options, format_size
from kvgraph.terminal import printable


def show_result(
    graph: kg.Graph, result: kg.Result, facts: Mapping[str, Any], top: int, largest: bool
) -> None:
    """Print the graph's size, the run's figures, the algorithm's own facts and the top rows."""
    if result.emitted is not None:
        facts = {"emitted rows": len(result.emitted), **facts}
    changes = {"changed to": sizes(result.graph)} if result.graph else {}
    _show_run(graph, result.stats, changes, facts)
    if top and len(result):
        show_table(result.top(top, largest))


def show_emitted(graph: kg.Graph, result: kg.Result, rows: kg.Table, top: int) -> None:
    """Print the run's figures, and the first of the rows that it emitted."""
    _show_run(graph, result.stats, {}, {"rows": len(rows)})
    show_first(rows.batches(), top)


def show_first(batches: Any, top: int) -> None:
    """Print the first rows of an Arrow reader, if it has any."""
    import pyarrow as pa

    first = batches.schema.empty_table()
    for batch in batches:
        first = pa.concat_tables([first, pa.Table.from_batches([batch])])[:top]
        if len(first) == top:
            break
    if len(first):
        show_table(first)


def show_answer(graph: kg.Graph, name: str, answer: str) -> None:
    """Print the graph's size, and the one thing that was asked."""
    show_facts({"graph": sizes(graph), **how_read(graph), name: answer})


def show_graph(graph: kg.Graph, made: kg.Graph, name: str, top: int, by: str) -> None:
    """Print the run's figures, the size of the graph that it made, and its top edges by the column `by`."""
    import pyarrow as pa

    _show_run(graph, made.load_stats, {}, {name: sizes(made)})
    if top and made.num_edges:
        edges = made.edges()
        best = edges.schema.empty_table()
        for batch in edges:
            best = pa.concat_tables([best, pa.Table.from_batches([batch])])
            if by in made.edge_attributes:
                best = best.sort_by([(by, "descending")])
            best = best[:top]
        show_table(best)


def cluster_facts(
    resources: Resources, result: kg.Result, name: str, column: str = "value"
) -> dict[str, Any]:
    """Return how many labels a column has, under `name`, the spread of their sizes, and the largest."""
    from kvgraph.plotting.counting import label_graph

    if not len(result):
        return {name: 0}
    with label_graph(result, column, Options().updated(**given(resources))) as labels:
        (largest,) = kg.degrees(labels, "out").top(1).to_pylist()
        return {
            name: labels.num_vertices,
            "sizes": labels.describe()["out_degree"],
            "largest": f"{largest['id']}, with {largest['value']:,} of {len(result):,} vertices",
        }


def present_values(result: kg.Result) -> Iterator[Any]:
    """Yield the values that are not null, a batch at a time."""
    from kvgraph.arrays.arrow import to_numpy

    return (to_numpy(rows[1], fill=0)[to_numpy(rows[1].is_valid())] for rows in result.batches())


def _show_run(
    graph: kg.Graph, stats: Mapping[str, Any], changes: Mapping[str, Any], facts: Mapping[str, Any]
) -> None:
    ending = "converged" if stats["converged"] else "NOT converged"
    spilled = stats["spilled_bytes"] + stats["graph_spilled_bytes"] + stats["load"].get("spilled_bytes", 0)
    show_facts(
        {
            "graph": sizes(graph),
            **how_read(graph),
            **changes,
            "supersteps": f"{stats['supersteps']:,}, {ending}",
            "messages": stats["messages"],
            "spilled": format_size(spilled),
            "time": _times(stats),
            **facts,
        }
    )


def _times(stats: Mapping[str, Any]) -> str:
    load = stats["load"]
    text = f"{load.get('seconds', 0):.2f} s to load, {stats['seconds']:.2f} s to run"
    if compile_seconds := load.get("compile_seconds", 0) + stats["compile_seconds"]:
        text += f", {compile_seconds:.2f} s to compile"
    return text


def sizes(graph: kg.Graph) -> str:
    direction = "directed" if graph.directed else "undirected"
    return f"{direction}, {graph.num_vertices:,} vertices, {graph.num_edges:,} edges"


def how_read(graph: kg.Graph) -> dict[str, str]:
    """Return which columns became the ids and the weight, and how many rows were dropped."""
    facts = {}
    if columns := graph.details.get("columns"):
        roles = ("source", "target", "weight")
        facts["columns"] = ", ".join(f"{role} = {_column(columns.get(role, 'none'))}" for role in roles)
    if dropped := graph.details.get("dropped_rows"):
        facts["dropped"] = f"{dropped:,} without an id or a weight"
    return facts


def _column(key: str | int | list[str | int]) -> str:
    """Return the words for a column's name or position, or for the several columns of an id."""
    if isinstance(key, list):
        return "+".join(map(_column, key))
    return f"column {key}" if isinstance(key, int) else key


def show_facts(facts: Mapping[str, Any]) -> None:
    """Print a line for each fact, with the values in a column."""
    _show_rows([(name, _worded(value)) for name, value in facts.items()])


def _worded(value: Any) -> Any:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Mapping):
        return ", ".join(f"{name} {_worded(item)}" for name, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return f"{value:,}" if isinstance(value, int) else _rounded(value)


def _rounded(value: Any) -> Any:
    if not isinstance(value, float):
        return value
    return f"{value:.0f}" if 1e7 <= abs(value) < 1e15 else f"{value:.7g}"


def show_table(table: Any) -> None:
    columns = (map(_rounded, column.to_pylist()) for column in table.columns)
    print()
    _show_rows([table.schema.names, *zip(*columns, strict=True)])


def _show_rows(rows: Sequence[Sequence[Any]]) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    cells = [
        [printable(cell).encode(encoding, "backslashreplace").decode(encoding) for cell in row]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
