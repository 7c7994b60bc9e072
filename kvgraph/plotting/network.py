"""Draws a small graph's vertices and edges, where one of NetworkX's layouts puts them."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from kvgraph.errors import InputError
from kvgraph.graph.graph import Graph
from kvgraph.log import counted
from kvgraph.plotting.figure import PLAIN, Plot, legible

#: NetworkX's layouts that serve any graph. Those that start at random are seeded.
_LAYOUTS: dict[str, Any] = {
    "spring": partial(nx.spring_layout, seed=0),
    "forceatlas2": partial(nx.forceatlas2_layout, seed=0),
    "kamada_kawai": nx.kamada_kawai_layout,
    "spectral": nx.spectral_layout,
    "circular": nx.circular_layout,
    "spiral": nx.spiral_layout,
}
#: The figure's side in inches: its least, and what it grows to for each root of the number of vertices.
_LEAST_SIDE = 6
_SIDE_PER_ROOT = 0.7
#: The width of a vertex, and the length of an arrowhead, in points.
_VERTEX_POINTS = 8
_HEAD_POINTS = 7
_EDGE_COLOR = "0.65"


def draw_graph(graph: Graph, layout: str, labels: bool) -> Plot:
    """Return the figure. Parallel edges show as one line, a loop as a ring, and weights not at all."""
    if not isinstance(layout, str) or layout not in _LAYOUTS:
        raise InputError(f"layout must be one of {', '.join(_LAYOUTS)}, not {layout!r}")
    edges = graph.edges(indexes=True).read_all()
    pairs = np.unique(np.column_stack([edges["source"].to_numpy(), edges["target"].to_numpy()]), axis=0)
    is_loop = pairs[:, 0] == pairs[:, 1]
    points = _points(graph.num_vertices, pairs[~is_loop], layout)
    side = max(_SIDE_PER_ROOT * math.sqrt(graph.num_vertices), _LEAST_SIDE)
    figure = Plot(figsize=(side, side), dpi=110, layout="constrained")
    axes = figure.subplots()
    axes.set(aspect="equal", xlim=(-1.15, 1.15), ylim=(-1.15, 1.15))
    axes.set_axis_off()
    axes.set_title(f"{graph.num_vertices:,} vertices, {counted(graph.num_edges, 'edge')}", fontsize="medium")
    lines = points[pairs[~is_loop]]
    axes.add_collection(LineCollection(list(lines), colors=_EDGE_COLOR, linewidths=0.7, zorder=1))
    if graph.directed:
        _arrowheads(axes, lines, point=2.3 / (72 * side))
    loops = points[pairs[is_loop, 0]]
    axes.scatter(
        loops[:, 0],
        loops[:, 1],
        s=(2 * _VERTEX_POINTS) ** 2,
        facecolors="none",
        edgecolors=_EDGE_COLOR,
        zorder=1,
    )
    axes.scatter(points[:, 0], points[:, 1], s=_VERTEX_POINTS**2, zorder=2)
    if labels:
        above: dict[str, Any] = {"xytext": (0, _VERTEX_POINTS), "textcoords": "offset points", "ha": "center"}
        for vertex, (x, y) in zip(graph.ids.tolist(), points, strict=True):
            axes.annotate(legible(vertex), (x, y), fontsize=8, **above, **PLAIN)
    return figure


def _points(count: int, pairs: np.ndarray, layout: str) -> np.ndarray:
    """Return a row of x and y for each vertex, from -1 to 1."""
    if count < 2:
        return np.zeros((count, 2))
    network = nx.empty_graph(count)
    network.add_edges_from(pairs.tolist())
    try:
        places = _LAYOUTS[layout](network)
    except ImportError as error:
        raise InputError(f"the {layout} layout of this graph needs SciPy: pip install scipy") from error
    points: np.ndarray = nx.rescale_layout(np.array([places[index] for index in range(count)], float))
    return points


def _arrowheads(axes: Axes, lines: np.ndarray, point: float) -> None:
    """Draw a head just short of each line's end. `point` is about a point's length on the axes."""
    starts, ends = (lines[:, :, 0] + 1j * lines[:, :, 1]).T
    along = np.exp(1j * np.angle(ends - starts)) * point
    tips = ends - along * _VERTEX_POINTS / 2
    barb = along * _HEAD_POINTS
    corners = np.column_stack([tips - barb * (1 + 0.35j), tips, tips - barb * (1 - 0.35j)])
    heads = np.stack([corners.real, corners.imag], axis=-1)
    axes.add_collection(LineCollection(list(heads), colors="0.4", linewidths=0.8, zorder=1))
