"""What every computing command does: check, load, compute, write."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

import typer

import kvgraph as kg
from kvgraph.cli import files, summary
from kvgraph.cli.flags import Input, Output, Supersteps, given
from kvgraph.cli.process import STOPPED_AT_CAP
from kvgraph.errors import InputError
from kvgraph.options import Options


@dataclass
class Computation:
    """The shared options of a command that computes a value for each vertex."""

    output: Output
    input: Input
    supersteps: Supersteps

    def perform(
        self,
        compute: Callable[..., kg.Result],
        facts: Callable[[kg.Result], dict[str, Any]] = lambda result: {},
        *,
        largest: bool = True,
        merge: str | None = "first",
        graph_output: str | None = None,
        also_read: Iterable[str] = (),
    ) -> None:
        """Call `compute(graph, **options)`. The summary has the `facts`, and the rows that are `largest`.

        `merge` is as for `files.load`. The default suits an algorithm that ignores weights.
        """
        from kvgraph.io.export import check_output

        path, stats, options = self.output.output, self.input.stats, given(self.supersteps)
        checked = Options().updated(**options, **given(self.input.resources))
        if self.supersteps.checkpoint_every is not None and checked.checkpoint is None:
            raise InputError("--checkpoint-every needs a folder: name one with --checkpoint")
        file = None if self.input.clustered and str(path).endswith("/") else path  # not a folder of parts
        if file is not None:
            check_output(file)
        if graph_output is not None:
            files.check_graph_output(graph_output)
        files.check_outputs(self.input, path, graph_output, also_read=also_read)
        _claim(checked.checkpoint)

        def checked_compute(graph: kg.Graph) -> kg.Result:
            if file is not None:
                check_output(file, rows=graph.num_vertices)
            return compute(graph, **options, keep_checkpoints=True)

        # The checkpoints stay until the result is safe in its file.
        with (
            files.load(self.input, merge) as graph,
            checked_compute(graph) as result,
        ):
            started = perf_counter()
            if path is not None:
                result.write(path)
            if graph_output is not None:
                files.write_graph(result.graph or graph, graph_output)
            files.write_stats(stats, {**result.stats, "write": {"seconds": perf_counter() - started}})
            if path is None and "-" not in (stats, graph_output):
                summary.show_result(graph, result, facts(result), self.output.top, largest)
        if not result.converged:
            raise typer.Exit(STOPPED_AT_CAP)
        _claim(checked.checkpoint, and_clear=True)


def _claim(folder: Path | None, and_clear: bool = False) -> None:
    """Hold a checkpoint folder for a moment, which fails if it is in use or cannot be written."""
    from kvgraph.engine.checkpoint import locked_folder, remove_checkpoints
    from kvgraph.runtime.communicator import Communicator

    if folder is not None:
        with locked_folder(folder, Communicator()):
            if and_clear:
                remove_checkpoints(folder)
