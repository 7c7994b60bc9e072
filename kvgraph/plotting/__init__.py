"""Pictures of a result and of a small graph. Matplotlib is imported only when one is drawn."""

from __future__ import annotations

import importlib.util
from functools import partial
from pathlib import Path
from typing import Any

from kvgraph.errors import InputError
from kvgraph.graph.graph import Graph
from kvgraph.graph.result import Result
from kvgraph.io.export import check_output
from kvgraph.io.parts import PathLike
from kvgraph.options import MIB, Options
from kvgraph.plotting.distribution import distribution_of
from kvgraph.runtime.context import ExecutionContext
from kvgraph.storage.atomic import atomic_file

_EXTENSIONS = (".png", ".svg", ".pdf")
#: What Matplotlib takes, for which the buffer pool makes way.
_DRAWING_BYTES = 40 * MIB
#: The largest graph that is drawn. Beyond it nothing could be made out, and a layout takes long.
_MOST_VERTICES = 500
_MOST_EDGES = 20_000


def check_plot(path: PathLike | None) -> None:
    """Refuse a plot that could not be drawn or written, before the work is done."""
    if importlib.util.find_spec("matplotlib") is None:
        raise InputError('a plot needs matplotlib: pip install "kvgraph[plot]"')
    if path is None:
        return
    suffix = Path(path).suffix.lower()
    if suffix not in _EXTENSIONS:
        raise InputError(
            f"cannot write a plot to {path}: the extension must be one of {', '.join(_EXTENSIONS)}"
        )
    check_output(path, [suffix])


def plot(
    result: Result, path: PathLike | None, column: str | None, labels: bool | None, options: Options
) -> Any:
    """Return the figure that `Result.plot` describes, and write it to any `path`."""
    check_plot(path)
    with ExecutionContext(options) as ctx:
        distribution = distribution_of(result, column, labels, options)
        ctx.at_exit(partial(ctx.budget.charge, -_DRAWING_BYTES))
        ctx.budget.charge(_DRAWING_BYTES)
        from kvgraph.plotting.figure import draw

        figure = draw(result, distribution)
        _write(figure, path)
    return figure


def plot_graph(graph: Graph, path: PathLike | None, layout: str, labels: bool) -> Any:
    """Return the figure that `Graph.plot` describes, and write it to any `path`."""
    if graph.num_vertices > _MOST_VERTICES:
        raise InputError(
            f"a plot shows up to {_MOST_VERTICES} vertices, and this graph has {graph.num_vertices:,}. "
            "Cut out a part with kg.neighborhood or kg.subgraph, or draw its clusters with kg.contract"
        )
    if graph.num_edges > _MOST_EDGES:
        raise InputError(
            f"a plot shows up to {_MOST_EDGES:,} edges, and this graph has {graph.num_edges:,}. Keep fewer "
            "with kg.subgraph, or merge any parallel ones with kg.merge_edges"
        )
    check_plot(path)
    if importlib.util.find_spec("networkx") is None:
        raise InputError('a plot of a graph needs networkx: pip install "kvgraph[plot]"')
    from kvgraph.plotting.network import draw_graph

    figure = draw_graph(graph, layout, labels)
    _write(figure, path)
    return figure


def _write(figure: Any, path: PathLike | None) -> None:
    if path is not None:
        with atomic_file(Path(path).expanduser()) as file:
            figure.savefig(file, format=Path(path).suffix[1:].lower())
