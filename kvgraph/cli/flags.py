"""The options that commands share. A field has the name of the keyword argument that it becomes.

A command's parameter whose type is a dataclass stands for all of its fields.
"""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, is_dataclass
from functools import partial
from typing import Any

import typer

from kvgraph.cli.process import reporting
from kvgraph.options import BACKENDS

#: Declares an option, as the default of a parameter or of a field.
flag: Callable[..., Any] = typer.Option
argument: Callable[..., Any] = typer.Argument

_reading = partial(flag, None, rich_help_panel="Reading (worked out from the file unless given)")
_resource = partial(flag, None, rich_help_panel="Resources")
_superstep = partial(flag, None, rich_help_panel="Long runs")
_cluster = partial(flag, None, rich_help_panel="On a Dask cluster (resources are then for each worker)")
_output = partial(flag, rich_help_panel="Output")


@dataclass
class Reading:
    """What `kg.read` is told about the input."""

    format: str | None = _reading(metavar="NAME", help="Such as delimited or mtx. A wrong name lists all.")
    directed: bool | None = _reading("--directed/--undirected", help="Override the file's direction.")
    source: list[str] | None = _reading(
        "--source-column",
        metavar="COLUMN",
        help="A name, or a position from 0. Repeat it for ids of several.",
    )
    target: list[str] | None = _reading(
        "--target-column", metavar="COLUMN", help="Likewise, for the targets."
    )
    bipartite: bool | None = _reading(help="Whether each of those columns has ids of its own.")
    weight: str | None = _reading("--weight-column", metavar="COLUMN", help="The column of weights.")
    edge_attributes: list[str] | None = _reading(
        "--edge-attribute", metavar="COLUMN", help="Another column to keep. Repeatable."
    )
    time_format: list[str] | None = _reading(
        metavar="FORMAT",
        help="How times are spelled, such as '%d/%m/%Y %H:%M', or 'COLUMN=FORMAT' for one. Repeatable.",
    )
    where: list[str] | None = _reading(
        metavar="CONDITION",
        help="Keep the rows that meet it, such as type=KNOWS or 'time>=2024-01-01'. Repeatable.",
    )
    drop_missing: bool | None = _reading("--drop-missing", help="Skip rows without an id or a weight.")
    vertices: str | None = _reading(metavar="FILE", help="Isolated vertices and vertex attributes.")
    vertex_id: list[str] | None = _reading(
        metavar="COLUMN", help="The vertex file's column of ids. Repeatable."
    )
    vertex_header: bool | None = _reading(help="Whether the vertex file has a header.")
    header: bool | None = _reading(help="Whether the first row names the columns.")
    separator: str | None = _reading(metavar="MARK", help="A character, or tab, space, semicolon or bar.")
    decimal: str | None = _reading(metavar="MARK", help="The decimal mark: a point or a comma.")
    quotes: bool | None = _reading(help="Whether double quotes enclose fields.")
    comments: bool | None = _reading(help="Whether a line that starts with #word or %word is a comment.")
    sheet: str | None = _reading(metavar="NAME", help="The workbook's sheet that has the edges.")
    skip_lines: int | None = _reading(metavar="N", help="Lines to pass over at the top of each file.")
    encoding: str | None = _reading(metavar="NAME", help="If the text is not UTF-8: cp1252, utf-16...")
    ids: str | None = _reading(metavar="TYPE", help="Read the ids as text, or as integer.")


@dataclass
class Resources:
    """The run options that bind from reading to writing."""

    store: str | None = _resource(
        metavar="NAME", help=f"{', '.join(BACKENDS)} or module:Class. The default is file."
    )
    memory: str | None = _resource(metavar="SIZE", help="The whole budget, such as 512MB or 2GiB.")
    message_memory: str | None = _resource(metavar="SIZE", help="The part of it that buffers messages.")
    threads: int | None = _resource(metavar="N", help="The default is one for each core.")
    scratch: str | None = _resource(metavar="DIR", help="Where to spill what does not fit.")
    block_size: str | None = _resource(metavar="SIZE", help="The unit of reading and writing spills.")
    progress: bool | None = _resource(help="Show progress. By default, on a terminal.")

    def __post_init__(self) -> None:
        if ":" in (self.store or ""):
            sys.path.append(os.getcwd())  # last, so that a file there hides no library


@dataclass
class Supersteps:
    """The run options for the computation alone."""

    max_supersteps: int | None = _superstep(metavar="N", help="Stop after N supersteps, with exit status 3.")
    checkpoint: str | None = _superstep(metavar="DIR", help="Keep checkpoints here, and resume from them.")
    checkpoint_every: int | None = _superstep(metavar="N", help="Supersteps between them. The default is 10.")
    keep: list[str] | None = _output(
        None, metavar="COLUMN", help="Add this vertex attribute to the result. Repeatable."
    )


@dataclass
class Output:
    output: str | None = _output(
        None, "-o", "--output", metavar="FILE", help="A .csv, .parquet, .arrow or .xlsx file; - for CSV here."
    )
    top: int = _output(10, min=0, metavar="N", help="Rows in the summary, which is shown without -o.")
    plot: str | None = _output(None, metavar="FILE", help="Draw the run and its values: .png, .svg or .pdf.")


@dataclass
class Logging:
    """Every command has this."""

    verbose: bool = _output(
        False,
        "-v",
        "--verbose",
        help="Tell what is read, the budget's shares, each stage's route, and spills.",
    )


@dataclass
class InputFlags:
    """Everything that it takes to load a graph."""

    reading: Reading
    resources: Resources
    graph: str = argument(..., metavar="GRAPH", help="A file, a folder or glob of parts, or - for a pipe.")
    no_weight: bool = _reading("--no-weight", help="Read no weights.")
    order_pairs: bool = _reading("--order-pairs", help="Put the smaller id first, and drop repeated edges.")
    merge: str | None = _reading(
        metavar="RULE", help="What --order-pairs keeps of repeats' weights: sum, min, max, first or last."
    )
    scheduler: str | None = _cluster(metavar="ADDRESS", help="Run on this scheduler's workers.")
    workers: int | None = _cluster(metavar="N", help="Start N worker processes on this machine.")
    stats: str | None = _output(None, metavar="FILE", help="Write times, sizes and counts as JSON.")

    @property
    def clustered(self) -> bool:
        return self.scheduler is not None or self.workers is not None


def given(*groups: Any) -> dict[str, Any]:
    """Return the options that the user set, as keyword arguments."""
    return {name: value for group in groups for name, value in vars(group).items() if value is not None}


def skip_unknown_flag() -> Any:
    """Return the option of each command that takes a list of start ids."""
    return flag(False, "--skip-unknown", help="Leave out ids that the graph lacks, with a warning.")


def command_name(function: Callable[..., None]) -> str:
    return function.__name__.replace("_", "-")


def add_commands(app: typer.Typer, *functions: Callable[..., None]) -> None:
    """Make each function a command, with its docstring as the help."""
    for function in functions:
        app.command(command_name(function), help=inspect.getdoc(function))(_flat(function))


def _flat(function: Callable[..., None]) -> Callable[..., None]:
    """Return a function that takes the fields of each dataclass parameter as options, as Typer needs."""

    def command(**values: Any) -> None:
        with reporting(_call(Logging, values).verbose):
            _call(function, values)

    parameters = [*_leaves(function), *_leaves(Logging)]
    command.__dict__["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _leaves(target: Any) -> Iterator[inspect.Parameter]:
    """Yield the parameters of a function or a dataclass, with each dataclass replaced by its own fields."""
    for parameter in inspect.signature(target, eval_str=True).parameters.values():
        if is_dataclass(parameter.annotation):
            yield from _leaves(parameter.annotation)
        else:
            yield parameter.replace(kind=parameter.KEYWORD_ONLY)


def _call(target: Any, values: dict[str, Any]) -> Any:
    """Call a function or a dataclass with the values of its `_leaves`."""
    arguments = []
    for parameter in inspect.signature(target, eval_str=True).parameters.values():
        if is_dataclass(parameter.annotation):
            arguments.append(_call(parameter.annotation, values))
        else:
            arguments.append(values[parameter.name])
    return target(*arguments)
