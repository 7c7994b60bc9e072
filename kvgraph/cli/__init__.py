"""The `kvgraph` command.

These modules import the rest of kvgraph inside their functions, so that `--help` loads neither Numba nor
PyArrow.
"""

from __future__ import annotations

from collections.abc import Sequence

import typer

from kvgraph import __version__
from kvgraph.cli import algorithms, clusters, graphs, programs
from kvgraph.cli.flags import add_commands, flag

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
add_commands(app, "Algorithms", *algorithms.COMMANDS, programs.run)
add_commands(app, "Clusters", *clusters.COMMANDS)
add_commands(app, "Graphs", graphs.info, graphs.build, graphs.generate)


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

    Every command has an example of its own: kvgraph COMMAND --help
    """


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and exit with its status."""
    app(arguments, prog_name="kvgraph")
