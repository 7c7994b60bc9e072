"""Draws the figure, without pyplot: it needs no display, and leaves nothing behind in Matplotlib."""

from __future__ import annotations

import io
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import font_manager, rcParams, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kvgraph.graph.result import Result
from kvgraph.graph.stats import PHASES
from kvgraph.log import counted
from kvgraph.options import format_size
from kvgraph.plotting.bins import number
from kvgraph.plotting.distribution import Distribution
from kvgraph.terminal import printable

_SPILLS = {"spilled_bytes": "messages", "graph_spilled_bytes": "edges, ids and values"}
#: Keeps Matplotlib from typesetting a user's text as mathematics.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
#: An axis is logarithmic if its largest count over its least is above this. The least would not show.
_STEEP = 200
#: The characters of an id or a name that are shown.
_LONGEST_ID = 32
#: The most ranges of supersteps that are drawn.
_MOST_RANGES = 150


class Plot(Figure):
    """A figure that a notebook shows, whether or not pyplot has been set up."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def draw(result: Result, distribution: Distribution) -> Plot:
    """Return the supersteps on the left, and the distribution on the right."""
    stats = result.stats
    figure = Plot(figsize=(12, 7), dpi=110, layout="constrained")
    figure.suptitle(_headline(result), **PLAIN)
    halves: Any = figure.subfigures(1, 2, wspace=0.04)
    heights = (3, 3, 3 if any(stats[key] for key in _SPILLS) else 1)
    _supersteps(stats, *halves[0].subplots(3, sharex=True, height_ratios=heights))
    above, below = halves[1].subfigures(2)
    _histogram(above.subplots(), distribution)
    _top(below.subplots(), distribution)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _headline(result: Result) -> str:
    stats = result.stats
    supersteps = counted(stats["supersteps"], "superstep")
    text = f"{len(result):,} vertices, {supersteps}, {_duration(stats['seconds'])}"
    if stats["compile_seconds"]:
        text += f" and {_duration(stats['compile_seconds'])} of compiling"
    if not result.converged:
        text += ", NOT converged"
    name = legible(result.name)
    return f"{name}: {text}" if name else text


class _Ranges:
    """A run's supersteps, in ranges. Each is a row of the statistics, or several short rows."""

    def __init__(self, stats: Mapping[str, Any]) -> None:
        self._rows = stats["steps"]
        #: About how many supersteps a range has.
        self.width = max(math.ceil(stats["supersteps"] / _MOST_RANGES), 1)
        starts = np.array([row["superstep"] for row in self._rows], int)
        _, self._first_rows = np.unique(starts // self.width, return_index=True)
        #: Where each range starts on the axis, and where the last one ends.
        self.edges = np.append(starts[self._first_rows], stats["supersteps"]) - 0.5

    def totals(self, key: str) -> np.ndarray:
        return np.add.reduceat([row.get(key, 0) for row in self._rows], self._first_rows)

    def means(self, key: str) -> np.ndarray:
        return self.totals(key) / np.diff(self.edges)


def _supersteps(stats: Mapping[str, Any], time: Axes, active: Axes, spill: Axes) -> None:
    """Draw the three panels that share an axis of supersteps."""
    time_title = "Time by phase"
    outside = stats["seconds"] - sum(step["seconds"] for step in stats["steps"])
    if outside > 0:
        time_title += f", and {_duration(outside)} outside supersteps"
    spill_title = "Spill"
    loading = stats["load"].get("spilled_bytes", 0)
    if loading > 0:
        spill_title += f", and {format_size(loading)} while loading"
    _title(time, time_title, pad=18)
    _title(active, "Active vertices")
    _title(spill, spill_title, pad=18)
    if not stats["steps"]:
        for axes in time, active, spill:
            _say(axes, "no supersteps")
        return

    ranges = _Ranges(stats)
    margin = stats["supersteps"] / 100
    spill.set_xlabel(
        f"superstep, with means over about {ranges.width:,}" if ranges.width > 1 else "superstep"
    )
    spill.set_xlim(ranges.edges[0] - margin, ranges.edges[-1] + margin)
    spill.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    spill.xaxis.set_major_formatter(lambda x, _: number(x))
    _phases(time, ranges)
    active_vertices = ranges.means("active")
    _area(active, active_vertices, ranges.edges, 0, "C0")
    _count_axis(active, active_vertices)
    _spills(spill, ranges, stats)


def _phases(axes: Axes, ranges: _Ranges) -> None:
    for color, phase in enumerate(PHASES):
        key = f"{phase}_seconds"
        seconds = ranges.totals(key)
        if seconds.any():
            means = np.where(seconds, ranges.means(key), np.nan)  # a logarithmic axis has no zero
            label = f"{phase} {_duration(seconds.sum())}"
            axes.stairs(means, ranges.edges, baseline=None, color=f"C{color}", linewidth=1.3, label=label)
    _logarithmic(axes)
    low, high = np.log10(axes.get_ylim())
    if high - low < 2:  # too little for two ticks
        axes.set_ylim(10 ** np.floor(low), 10 ** np.ceil(high))
    axes.yaxis.set_major_formatter(lambda y, _: _duration(y))
    _legend(axes)


def _spills(axes: Axes, ranges: _Ranges, stats: Mapping[str, Any]) -> None:
    """Stack the kinds of spill, in the colours that follow those of the phases."""
    below = np.zeros(len(ranges.edges) - 1)
    for color, (key, name) in enumerate(_SPILLS.items(), len(PHASES)):
        if stats[key]:
            above = below + ranges.means(key)
            _area(axes, above, ranges.edges, below, f"C{color}", f"{name} {format_size(stats[key])}")
            below = above
    if below.any():
        axes.yaxis.set_major_formatter(lambda y, _: format_size(y))
        _legend(axes)
    else:
        _say(axes, "none", keep_x=True)


def _area(axes: Axes, heights: np.ndarray, edges: np.ndarray, base: Any, color: str, label: str = "") -> None:
    """Draw a filled area. Its outline shows a peak that is too narrow to fill."""
    style: dict[str, Any] = {"facecolor": (color, 0.3), "edgecolor": color, "linewidth": 1}
    axes.stairs(heights, edges, baseline=base, fill=True, label=label, **style)


def _histogram(axes: Axes, found: Distribution) -> None:
    others = ", ".join(f"{count:,} {legible(name)}" for name, count in found.others.items() if count)
    if not found.counts:
        _title(axes, f"No {legible(found.quantity)} to draw")
        _say(axes, others or "no rows")
        return
    counts = np.array(found.counts)
    margin = max(8 - len(counts), 1) / 2  # so that a few bars do not fill the panel
    axes.bar(np.arange(len(counts)) + 0.5, counts, width=0.9)
    axes.set_xticks(list(found.bins.ticks), list(found.bins.ticks.values()))
    axes.set(xlim=(-margin, len(counts) + margin), ylabel=found.unit)
    _count_axis(axes, counts)
    quantity = legible(found.quantity)
    axes.set_xlabel(f"{quantity}, logarithmic" if found.bins.logarithmic else quantity, **PLAIN)
    _title(axes, f"{counts.sum():,} {found.unit} by {quantity}", pad=18)
    if others:
        axes.text(0, 1.015, f"not drawn: {others}", transform=axes.transAxes, fontsize=9, **PLAIN)


def _top(axes: Axes, found: Distribution) -> None:
    if not found.top:
        axes.set_axis_off()
        return
    _title(axes, f"The largest, by {legible(found.quantity)}")
    ids, values = zip(*found.top, strict=True)
    scale = max(map(abs, values)) or 1
    bars = axes.barh(range(len(ids)), [value / scale for value in values], height=0.7)
    axes.bar_label(bars, [number(value) for value in values], padding=3, fontsize="small")
    axes.set_yticks(range(len(ids)), [legible(each) for each in ids], fontsize="small", **PLAIN)
    axes.set(ylabel=found.key, xticks=[], ylim=(max(len(ids), 5) - 0.5, -0.5))
    axes.set_xlim(-1.4 if min(values) < 0 else 0, 1.2)
    axes.spines["bottom"].set_visible(False)


def _count_axis(axes: Axes, counts: np.ndarray) -> None:
    if counts.any() and counts.max() > _STEEP * counts[counts > 0].min():
        _logarithmic(axes)
        axes.set_ylim(bottom=0.5)
    else:
        axes.yaxis.set_major_locator(ticker.MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(lambda y, _: number(y))


def _logarithmic(axes: Axes) -> None:
    axes.set_yscale("log")
    axes.yaxis.set_minor_locator(ticker.NullLocator())


def _title(axes: Axes, text: str, pad: int = 6) -> None:
    axes.set_title(text, loc="left", pad=pad, fontsize="medium", fontweight="bold", **PLAIN)


def _legend(axes: Axes) -> None:
    """Put the legend under the title, where it hides nothing."""
    spacing = {"borderaxespad": 0, "handlelength": 1, "handletextpad": 0.4, "columnspacing": 0.8}
    legend = axes.legend(
        loc="lower left", bbox_to_anchor=(0, 1), ncols=len(PHASES), frameon=False, fontsize=8, **spacing
    )
    legend.set_in_layout(False)


def _say(axes: Axes, text: str, keep_x: bool = False) -> None:
    axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", va="center", color="gray", **PLAIN)
    axes.set_yticks([])
    if not keep_x:
        axes.set_xticks([])


def _duration(seconds: float) -> str:
    """Return a time to three digits. One that rounds to 1,000 of a unit takes the next unit."""
    if seconds < 9.995e-4:
        return f"{number(seconds * 1e6, digits=3)} µs"
    if seconds < 0.9995:
        return f"{number(seconds * 1e3, digits=3)} ms"
    return f"{number(seconds, digits=3)} s"


def legible(value: Any) -> str:
    """Return a user's text with what the fonts cannot show spelled out, and without a long one's middle."""
    families = (font_manager.FontProperties(family=[name]) for name in rcParams["font.family"])
    fonts = [font_manager.get_font(font_manager.findfont(family)) for family in families]
    text = str(value)
    if len(text) > 2 * _LONGEST_ID:  # spare the work on a middle that will not be shown
        text = text[:_LONGEST_ID] + text[-_LONGEST_ID:]
    letters = []
    for letter in printable(text):
        can_be_shown = any(font.get_char_index(ord(letter)) for font in fonts)
        letters.append(letter if can_be_shown else ascii(letter)[1:-1])
    text = "".join(letters)
    if len(text) <= _LONGEST_ID:
        return text
    half = _LONGEST_ID // 2
    return f"{text[: half - 1]}…{text[-half:]}"
