"""Lets commands share options: a parameter whose type is a dataclass stands for all of its fields."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from typing import Any

import typer

from kvgraph.cli.process import reporting

#: Declares an option, as the default of a parameter or of a field.
flag: Callable[..., Any] = typer.Option
argument: Callable[..., Any] = typer.Argument


def add_commands(app: typer.Typer, heading: str, *functions: Callable[..., None]) -> None:
    """Make each function a command, with its docstring as the help."""
    for function in functions:
        app.command(function.__name__, help=inspect.getdoc(function), rich_help_panel=heading)(
            _flat(function)
        )


def _flat(function: Callable[..., None]) -> Callable[..., None]:
    def command(**values: Any) -> None:
        with reporting():
            _call(function, values)

    parameters = list(_leaves(function))
    command.__dict__["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _leaves(target: Any) -> Iterator[inspect.Parameter]:
    for parameter in inspect.signature(target, eval_str=True).parameters.values():
        if is_dataclass(parameter.annotation):
            yield from _leaves(parameter.annotation)
        else:
            yield parameter.replace(kind=parameter.KEYWORD_ONLY)


def _call(target: Any, values: dict[str, Any]) -> Any:
    parameters = inspect.signature(target, eval_str=True).parameters.values()
    return target(
        *(_call(p.annotation, values) if is_dataclass(p.annotation) else values[p.name] for p in parameters)
    )
