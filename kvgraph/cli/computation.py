"""What every computing command does: check, load, compute, write."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer

import kvgraph as kg
from kvgraph.cli import files, summary
from kvgraph.cli.flags import InputFlags, Output, Supersteps, given
from kvgraph.cli.process import STOPPED_AT_CAP
from kvgraph.clock import Stopwatch
from kvgraph.errors import InputError, KvgraphWarning, warn_caller
from kvgraph.options import Options


@dataclass
class Computation:
    """The shared options of a command that computes: a value for each vertex, rows, a graph or a number."""

    output: Output
    input: InputFlags
    supersteps: Supersteps

    def perform(
        self,
        compute: Callable[..., kg.Result],
        facts: Callable[[kg.Graph, kg.Result], dict[str, Any]] = lambda graph, result: {},
        *,
        largest: bool = True,
        merge: str | None = "first",
        graph_output: str | None = None,
        emitted: str | None = None,
        also_read: Iterable[str] = (),
        each_vertex: bool = True,
        write_emitted: Callable[[kg.Table, str], None] | None = None,
    ) -> None:
        """Call `compute(graph, **options)` for a `Result`, and write it or print a summary.

        The summary has the `facts`, and the rows with the `largest` values, or else the smallest.
        `merge` is as for `files.load`. The default suits an algorithm that ignores weights.
        `each_vertex` says that the result has a row for each vertex, which the output must have room for.
        With `write_emitted`, the output and the summary have the emitted rows in place of the values.
        """
        from kvgraph.io.export import check_output

        path = self.output.output
        plot = self.output.plot
        stats = self.input.stats
        # A cluster's workers can each write their part of the values into a folder.
        is_folder = self.input.clustered and str(path).endswith("/") and not write_emitted
        file = None if is_folder else path
        _check_each([file, emitted], graph_output, plot)
        files.check_outputs(self.input, path, graph_output, emitted, plot, also_read=also_read)

        def checked_compute(graph: kg.Graph, **options: Any) -> kg.Result:
            if file is not None and each_vertex and not write_emitted:
                check_output(file, rows=graph.num_vertices)
            return compute(graph, **options)

        with self._computed(checked_compute, merge) as (graph, result), result:
            watch = Stopwatch()
            rows = result.emitted
            if path is not None:
                if write_emitted:
                    write_emitted(rows, path)
                else:
                    result.write(path)
            if emitted is not None:
                rows.write(emitted)
            if graph_output is not None:
                files.write_graph(result.graph or graph, graph_output)
            files.write_stats(stats, {**result.stats, "write": watch.read()._asdict()})
            if plot is not None:
                result.plot(plot, **given(self.input.resources))
            if path is None and "-" not in (stats, graph_output, emitted):
                if write_emitted:
                    summary.show_emitted(graph, result, rows, self.output.top)
                else:
                    summary.show_result(graph, result, facts(graph, result), self.output.top, largest)
            if not result.converged:
                raise typer.Exit(STOPPED_AT_CAP)

    def derive(
        self,
        name: str,
        compute: Callable[..., kg.Graph],
        *,
        merge: str | None,
        by: str = "weight",
        also_read: Iterable[str] = (),
    ) -> None:
        """Compute a graph. The summary has its size under `name`, and its top edges by the attribute `by`."""
        path = self.output.output
        stats = self.input.stats
        self._refuse_plot("a graph")
        if path is not None:
            files.check_graph_output(path)
        files.check_outputs(self.input, path, also_read=also_read)
        with self._computed(compute, merge) as (graph, made), made:
            watch = Stopwatch()
            if path is not None:
                files.write_graph(made, path)
            files.write_stats(stats, {**made.load_stats, "write": watch.read()._asdict()})
            if path is None and stats != "-":
                summary.show_graph(graph, made, name, self.output.top, by)
            if not made.load_stats["converged"]:
                raise typer.Exit(STOPPED_AT_CAP)

    def measure(
        self, name: str, compute: Callable[..., float], merge: str = "first", also_read: Iterable[str] = ()
    ) -> None:
        """Compute a number, and print it in full."""
        self._refuse_plot("one number")
        if self.output.output is not None:
            raise InputError("the result is one number, which is printed: for a file, use --stats")
        files.check_outputs(self.input, also_read=also_read)
        with self._computed(compute, merge) as (graph, number):
            for_json = None if math.isnan(number) else number
            files.write_stats(self.input.stats, {name: for_json, "load": graph.load_stats})
            if self.input.stats != "-":
                summary.show_answer(graph, name, repr(number))

    def tabulate(self, name: str, compute: Callable[..., kg.Table]) -> None:
        """Compute a table, and write it. The summary has its length under `name`, and its first rows."""
        path = self._table_output("a table")
        stats = self.input.stats
        with self._computed(compute, "first") as (graph, table), table:
            if path is not None:
                table.write(path)
            files.write_stats(stats, {name: len(table), "load": graph.load_stats})
            if path is None and stats != "-":
                summary.show_answer(graph, name, f"{len(table):,}")
                summary.show_first(table.batches(), self.output.top)

    def trace(self, compute: Callable[..., list[Any] | None]) -> None:
        """Compute the ids along a path, and print or write them all. Without a path there are no rows."""
        import pyarrow as pa

        from kvgraph.io.export import write_table

        path = self._table_output("a path")
        stats = self.input.stats
        with self._computed(compute, "min") as (graph, ids):
            schema = pa.schema([("hop", pa.int64()), ("id", graph.id_type)])
            table = pa.table([range(len(ids or ())), ids or []], schema=schema)
            if path is not None:
                write_table(path, schema, table.to_batches(), len(table))
            files.write_stats(stats, {"path": ids, "load": graph.load_stats})
            if path is None and stats != "-":
                summary.show_answer(graph, "hops", f"{len(ids) - 1:,}" if ids else "there is no path")
                if ids:
                    summary.show_table(table)

    def read_times(self, column: str) -> None:
        """Have the edges' times read from a column, as --edge-attribute would."""
        if self.input.order_pairs:
            raise InputError("--order-pairs would drop repeated edges, each of which has its own time")
        reading = self.input.reading
        if column != "weight" and not files.is_saved(self.input.graph):
            reading.edge_attributes = [*(reading.edge_attributes or ()), column]

    def warn_if_reoriented(self, graph: kg.Graph) -> None:
        """Warn that --order-pairs changes the directions, for a command that follows them."""
        if self.input.order_pairs and graph.directed:
            warn_caller(
                "--order-pairs points every edge at its larger id, so paths lead only to larger ids: "
                "add --undirected to follow edges both ways",
                KvgraphWarning,
            )

    def _table_output(self, answer: str) -> str | None:
        """Return the file, if any, for an answer that is one table. Refuse one that could not be written."""
        path = self.output.output
        self._refuse_plot(answer)
        _check_each([path], None, None)
        files.check_outputs(self.input, path)
        return path

    def _refuse_plot(self, answer: str) -> None:
        if self.output.plot is not None:
            raise InputError(f"--plot draws the values of vertices, and this command gives {answer}")

    @contextmanager
    def _computed(self, compute: Callable[..., Any], merge: str | None) -> Iterator[tuple[kg.Graph, Any]]:
        """Give the graph and what was computed. The checkpoints stay until that is safe in its file."""
        options = given(self.supersteps)
        checked = Options().updated(**options, **given(self.input.resources))
        if self.supersteps.checkpoint_every is not None and checked.checkpoint is None:
            raise InputError("--checkpoint-every needs a folder: name one with --checkpoint")
        _claim(checked.checkpoint)
        with files.load(self.input, merge) as graph:
            yield graph, compute(graph, **options, keep_checkpoints=True)
        _claim(checked.checkpoint, and_clear=True)


def _check_each(tables: list[str | None], graph: str | None, plot: str | None) -> None:
    """Refuse any of these outputs that could not be written. Those that are None were not asked for."""
    from kvgraph.io.export import check_output
    from kvgraph.plotting import check_plot

    for table in tables:
        if table is not None:
            check_output(table)
    if graph is not None:
        files.check_graph_output(graph)
    if plot is not None:
        check_plot(plot)


def typed_ids(graph: kg.Graph, typed: list[str]) -> list[int | str]:
    """Return ids in the graph's own type. What is no integer stays text, for the graph to refuse."""
    integers = not graph.contents.has_text_ids
    return [int(text) if integers and re.fullmatch("[-+]?[0-9]{1,20}", text) else text for text in typed]


def attribute_of(graph: kg.Graph, column: str) -> str:
    """Return the edge attribute that an input's column became, which is given by its name or position."""
    origins = graph.details.get("columns", {})
    made = (name for name in graph.edge_attributes if str(origins.get(name)).lower() == column.lower())
    return column if column in graph.edge_attributes else next(made, column)


def _claim(folder: Path | None, and_clear: bool = False) -> None:
    """Hold a checkpoint folder for a moment, which fails if it is in use or cannot be written."""
    from kvgraph.engine.checkpoint.folder import locked_folder, remove_checkpoints
    from kvgraph.runtime.communicator import Communicator

    if folder is not None:
        with locked_folder(folder, Communicator()):
            if and_clear:
                remove_checkpoints(folder)
