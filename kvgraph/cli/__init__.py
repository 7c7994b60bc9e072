"""The `kvgraph` command.

These modules import the rest of kvgraph inside their functions, so that `--help` loads neither Numba nor
PyArrow.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from textwrap import fill, indent
from typing import Any

import typer
from typer.core import TyperGroup

from kvgraph import __version__
from kvgraph.cli import centralities, clusters, compiling, graphs, paths, patterns, programs, structure
from kvgraph.cli.flags import add_commands, command_name, flag
from kvgraph.machine import require_supported_system

_GROUPS: dict[str, tuple[Callable[..., None], ...]] = {
    "Which vertices matter most": (
        centralities.pagerank, centralities.betweenness, centralities.harmonic, centralities.hits,
        centralities.eigenvector, centralities.degrees,
    ),
    "Distances, paths and walks": (
        paths.sssp, paths.bfs, paths.reachable, paths.shortest_path, paths.neighborhood, paths.diameter,
        paths.random_walks,
    ),
    "Patterns, cores, triangles, local clustering and likeness": (
        patterns.find, structure.kcore, structure.triangles, structure.lcc, structure.similar,
        structure.assortativity,
    ),
    "Find components and communities": (
        clusters.components, clusters.scc, clusters.leiden, clusters.communities,
        clusters.largest_component,
    ),
    "Review clusters": (
        clusters.modularity, clusters.cluster_metrics, clusters.contract, clusters.bridges,
        clusters.spanning_forest,
    ),
    "Describe, save or make a graph; run your own program; compile ahead": (
        graphs.info, graphs.show, graphs.build, graphs.generate, programs.run, compiling.compile,
    ),
}  # fmt: skip


class _Overview(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        """Give each group of commands two lines, so that all fit a screen."""
        print(f"Usage: kvgraph COMMAND GRAPH [OPTIONS]\n\n{self.help}\n")
        for heading, functions in _GROUPS.items():
            names = fill("  ".join(map(command_name, functions)), 76, break_on_hyphens=False)
            typer.secho(f"{heading}:", bold=True)
            print(indent(names, "    "))
        print("\nkvgraph COMMAND --help explains a command, with an example and its options.")
        print("kvgraph --version shows the version.")


app = typer.Typer(cls=_Overview, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
add_commands(app, *(function for group in _GROUPS.values() for function in group))


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"kvgraph {__version__}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _kvgraph(
    version: bool = flag(False, "--version", help="Show the version.", callback=_show_version),
) -> None:
    """Graph algorithms and Pregel programs, on graphs larger than memory.
    Example: kvgraph pagerank edges.csv --memory 1GB -o ranks.parquet
    """


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and exit with its status."""
    try:
        require_supported_system()
    except OSError as error:
        raise SystemExit(f"kvgraph: error: {error}") from None
    app(arguments, prog_name="kvgraph")
