"""Draws the figure, without pyplot: it needs no display, and leaves nothing behind in Matplotlib."""

from __future__ import annotations

import io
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
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
#: An axis is logarithmic if its largest count is so many times its least, which would not show otherwise.
_STEEP = 200
_LONGEST_ID, _MOST_RANGES = 32, 150


class Plot(Figure):
    """A figure that a notebook shows, whether or not pyplot has been set up."""

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


def draw(result: Result, distribution: Distribution) -> Plot:
    """Return the supersteps on the left, and the distribution on the right."""
    figure, stats = Plot(figsize=(12, 7), dpi=110, layout="constrained"), result.stats
    time = _duration(stats["seconds"])
    if stats["compile_seconds"]:
        time += f" and {_duration(stats['compile_seconds'])} of compiling"
    figure.suptitle(
        f"{_legible(result.name)}: {len(result):,} vertices, {counted(stats['supersteps'], 'superstep')}, "
        f"{time}{'' if result.converged else ', NOT converged'}".removeprefix(": "),
        **_PLAIN,
    )
    halves: Any = figure.subfigures(1, 2, wspace=0.04)
    heights = (3, 3, 3 if any(stats[key] for key in _SPILLS) else 1)
    _supersteps(stats, *halves[0].subplots(3, sharex=True, height_ratios=heights))
    above, below = halves[1].subfigures(2)
    _histogram(above.subplots(), distribution)
    _top(below.subplots(), distribution)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _supersteps(stats: Mapping[str, Any], time: Axes, active: Axes, spill: Axes) -> None:
    """Draw a mean for each range of supersteps: a row of statistics, or several short ones."""
    steps, width = stats["steps"], -(-stats["supersteps"] // _MOST_RANGES) or 1
    starts = np.array([step["superstep"] for step in steps], int)
    _, firsts = np.unique(starts // width, return_index=True)
    edges = np.append(starts[firsts], stats["supersteps"]) - 0.5

    def totals(key: str) -> np.ndarray:
        return np.add.reduceat([step.get(key, 0) for step in steps], firsts)

    outside = stats["seconds"] - sum(step["seconds"] for step in steps)
    loading = stats["load"].get("spilled_bytes", 0)
    _title(time, "Time by phase" + f", and {_duration(outside)} outside supersteps" * (outside > 0), pad=18)
    _title(active, "Active vertices")
    _title(spill, "Spill" + f", and {format_size(loading)} while loading" * (loading > 0), pad=18)
    if not steps:
        for axes in time, active, spill:
            _say(axes, "no supersteps")
        return
    lengths, margin = np.diff(edges), stats["supersteps"] / 100
    spill.set_xlabel("superstep" + f", with means over about {width:,}" * (width > 1))
    spill.set_xlim(edges[0] - margin, edges[-1] + margin)
    spill.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    spill.xaxis.set_major_formatter(lambda x, _: number(x))

    for color, phase in enumerate(PHASES):
        if (seconds := totals(f"{phase}_seconds")).any():
            means, label = np.where(seconds, seconds / lengths, np.nan), f"{phase} {_duration(seconds.sum())}"
            time.stairs(means, edges, baseline=None, color=f"C{color}", linewidth=1.3, label=label)
    _logarithmic(time)
    low, high = np.log10(time.get_ylim())
    if high - low < 2:  # too little for two ticks
        time.set_ylim(10 ** np.floor(low), 10 ** np.ceil(high))
    time.yaxis.set_major_formatter(lambda y, _: _duration(y))
    _legend(time)

    _area(active, means := totals("active") / lengths, edges, 0, "C0")
    _count_axis(active, means)

    below = np.zeros(len(firsts))
    for color, (key, name) in enumerate(_SPILLS.items(), len(PHASES)):
        if stats[key]:
            above, label = below + totals(key) / lengths, f"{name} {format_size(stats[key])}"
            _area(spill, above, edges, below, f"C{color}", label)
            below = above
    if below.any():
        spill.yaxis.set_major_formatter(lambda y, _: format_size(y))
        _legend(spill)
    else:
        _say(spill, "none", keep_x=True)


def _area(axes: Axes, heights: np.ndarray, edges: np.ndarray, base: Any, color: str, label: str = "") -> None:
    """The outline shows a peak that is too narrow to fill."""
    style: dict[str, Any] = {"facecolor": (color, 0.3), "edgecolor": color, "linewidth": 1}
    axes.stairs(heights, edges, baseline=base, fill=True, label=label, **style)


def _histogram(axes: Axes, found: Distribution) -> None:
    others = ", ".join(f"{count:,} {_legible(name)}" for name, count in found.others.items() if count)
    if not found.counts:
        _title(axes, f"No {_legible(found.quantity)} to draw")
        _say(axes, others or "no rows")
        return
    counts, margin = np.array(found.counts), max(8 - len(found.counts), 1) / 2
    axes.bar(np.arange(len(counts)) + 0.5, counts, width=0.9)
    axes.set_xticks(list(found.bins.ticks), list(found.bins.ticks.values()))
    axes.set(xlim=(-margin, len(counts) + margin), ylabel=found.unit)
    _count_axis(axes, counts)
    axes.set_xlabel(_legible(found.quantity) + ", logarithmic" * found.bins.logarithmic, **_PLAIN)
    _title(axes, f"{counts.sum():,} {found.unit} by {_legible(found.quantity)}", pad=18)
    if others:
        axes.text(0, 1.015, f"not drawn: {others}", transform=axes.transAxes, fontsize=9, **_PLAIN)


def _top(axes: Axes, found: Distribution) -> None:
    if not found.top:
        axes.set_axis_off()
        return
    _title(axes, f"The largest, by {_legible(found.quantity)}")
    ids, values = zip(*found.top, strict=True)
    scale = max(map(abs, values)) or 1
    bars = axes.barh(range(len(ids)), [value / scale for value in values], height=0.7)
    axes.bar_label(bars, [number(value) for value in values], padding=3, fontsize="small")
    axes.set_yticks(range(len(ids)), [_legible(each) for each in ids], fontsize="small", **_PLAIN)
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
    axes.set_title(text, loc="left", pad=pad, fontsize="medium", fontweight="bold", **_PLAIN)


def _legend(axes: Axes) -> None:
    """Put it under the title, where it hides nothing."""
    spacing = {"borderaxespad": 0, "handlelength": 1, "handletextpad": 0.4, "columnspacing": 0.8}
    legend = axes.legend(
        loc="lower left", bbox_to_anchor=(0, 1), ncols=len(PHASES), frameon=False, fontsize=8, **spacing
    )
    legend.set_in_layout(False)


def _say(axes: Axes, text: str, keep_x: bool = False) -> None:
    axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", va="center", color="gray", **_PLAIN)
    axes.set(yticks=[], **({} if keep_x else {"xticks": []}))


def _duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 9.995e-4 else (1e3, "ms") if seconds < 0.9995 else (1, "s")
    return f"{number(seconds * scale, digits=3)} {unit}"


def _legible(value: Any) -> str:
    """Return a user's text with what the fonts cannot show spelled out, and without a long one's middle."""
    families = (font_manager.FontProperties(family=[name]) for name in rcParams["font.family"])
    fonts = [font_manager.get_font(font_manager.findfont(family)) for family in families]
    text, half = str(value), _LONGEST_ID // 2
    text = "".join(
        letter if any(font.get_char_index(ord(letter)) for font in fonts) else ascii(letter)[1:-1]
        for letter in printable(
            text if len(text) <= 2 * _LONGEST_ID else text[:_LONGEST_ID] + text[-_LONGEST_ID:]
        )
    )
    return text if len(text) <= _LONGEST_ID else f"{text[: half - 1]}…{text[-half:]}"
