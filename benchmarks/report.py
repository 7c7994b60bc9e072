"""Turns results into Markdown tables and plots, and puts them into docs/benchmarks.md."""

from __future__ import annotations

import importlib.util
import re
from pathlib import Path
from typing import Any

Results = dict[str, dict[str, Any]]
_COLOURS = {"compute": "#4477aa", "sort": "#ccbb44", "write": "#ee6677", "read": "#228833"}


def mib(size: float) -> str:
    return f"{size / 2**20:,.0f} MiB"


def resources(row: dict[str, Any]) -> dict[str, str]:
    """The columns that most tables end with."""
    return {"Peak memory": mib(row["peak_memory"]), "Peak disk": mib(row["peak_disk"])}


def write(results: Results, out: Path, judge: bool) -> str:
    """Write tables.md and the plots. At the quick size times mean little, so targets are left out."""
    sections = _sections(results)
    if not judge:
        del sections["targets"]
    text = "\n\n".join(f"## {name}\n\n{table}" for name, table in sections.items())
    (out / "tables.md").write_text(text + "\n")
    _plot(results, out)
    return text


def publish(results: Results, docs: Path) -> None:
    """Replace what stands between <!-- name --> and <!-- end --> with the table of that name."""
    page = (docs / "benchmarks.md").read_text()
    sections = _sections(results)
    sections["targets"] = _with_earlier_targets(sections["targets"], page, results)
    for name, table in sections.items():
        page = re.sub(
            rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", lambda m, t=table: f"{m[1]}{t}\n{m[2]}", page
        )
    (docs / "benchmarks.md").write_text(page)
    (docs / "plots").mkdir(exist_ok=True)
    _plot(results, docs / "plots")


def _with_earlier_targets(table: str, page: str, results: Results) -> str:
    """Return the table of targets, with the page's rows of the suites that were not run."""

    def suite_of(line: str) -> str:
        return line.split("|")[1].strip()

    published = page.partition("<!-- targets -->\n")[2].partition("<!-- end -->")[0].splitlines()
    kept = [line for line in published[2:] if suite_of(line) not in results]
    rows = sorted([*kept, *table.splitlines()[2:]], key=suite_of)
    return "\n".join([*published[:2], *rows])


def _sections(results: Results) -> dict[str, str]:
    machine = next(iter(results.values()))["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    hardware = (
        f"{machine['system']}, {machine['cores']} cores, {machine['memory'] / 2**30:.0f} GiB of memory."
    )
    targets = [{"Suite": name} | target for name, suite in results.items() for target in suite["targets"]]
    return {
        "machine": f"{hardware} Python {machine['python']}, {versions}.",
        "targets": _table(targets),
        **{name: _table(rows) for suite in results.values() for name, rows in suite["tables"].items()},
    }


def _table(rows: list[dict[str, Any]]) -> str:
    """Columns whose names start with an underscore are for plots alone."""
    names = [name for name in dict.fromkeys(name for row in rows for name in row) if name[0] != "_"]
    lines = [names, ["---"] * len(names), *([_cell(row.get(name, "")) for name in names] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3g}" if value < 1000 else f"{value:,.0f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _plot(results: Results, folder: Path) -> None:
    if not importlib.util.find_spec("matplotlib"):
        print("matplotlib is not installed, so the plots are skipped")
        return
    from matplotlib.figure import Figure

    if "peers" in results:
        rows = [row for row in results["peers"]["tables"]["peers"] if isinstance(row["Total, s"], float)][
            ::-1
        ]
        axes = (figure := Figure((8, 3.4), layout="constrained")).subplots()
        names, loads = [row["Tool"] for row in rows], [row["Load, s"] for row in rows]
        axes.barh(names, loads, label="load", color=_COLOURS["sort"])
        bars = axes.barh(
            names, [row["Rank, s"] for row in rows], left=loads, label="rank", color=_COLOURS["compute"]
        )
        axes.bar_label(bars, [f" {row['Total, s']:.3g} s" for row in rows])
        axes.set(xlabel="seconds from text file to ranks", xmargin=0.1)
        axes.legend(loc="upper right")
        figure.savefig(folder / "peers.png")
    if "cliffs" in results:
        axes = (figure := Figure((8, 4.8), layout="constrained")).subplots()
        for number, row in enumerate(results["cliffs"]["tables"]["sweep"]):
            budgets, style = list(row)[1:], "o-" if number < 10 else "s--"  # there are ten colours
            axes.plot(budgets, [row[budget] for budget in budgets], style, label=row["Algorithm"])
        axes.set_yscale("log", base=2)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.set(xlabel="budget", ylabel="seconds")
        axes.grid(axis="y")
        figure.legend(loc="outside right upper")
        figure.savefig(folder / "sweep.png", dpi=80)
    if "spilling" in results:
        rows = results["spilling"]["tables"]["spilling"]
        figure = Figure((13, 2.3 * len(rows) // 3 + 0.6), layout="constrained")
        for axes, row in zip(
            figure.subplots(len(rows) // 3, 3, sharey="row", squeeze=False).flat, rows, strict=True
        ):
            bottom = [0.0] * len(row["_split"])
            for phase, colour in _COLOURS.items():
                heights = [split[phase] for split in row["_split"].values()]
                axes.bar(list(row["_split"]), heights, bottom=bottom, label=phase, color=colour)
                bottom = [low + height for low, height in zip(bottom, heights, strict=True)]
            axes.set_title(f"{row['Program']}, {row['Setting']}: {row['Backend']}", fontsize=10)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)
        figure.supxlabel("share of the messages on disk")
        figure.supylabel("seconds")
        figure.savefig(folder / "spilling.png", dpi=70)
