"""`kvgraph run`: a user's program, from its file."""

from __future__ import annotations

import ast
import inspect
import sys
import traceback
import types
import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import kvgraph as kg
from kvgraph.cli.computation import Computation
from kvgraph.cli.flags import argument, flag
from kvgraph.errors import InputError, KvgraphError, KvgraphWarning, ProgramError

if TYPE_CHECKING:
    from kvgraph.graph.columns import VertexColumn

_MODULE = "kvgraph_program"


def run(
    program: str = argument(..., metavar="FILE.py:PROGRAM", help="A function under @kg.program."),
    task: Computation = argument(),
    params: list[str] | None = flag(
        None, "--param", metavar="NAME=VALUE", help="A parameter: a Python literal, or text. Repeatable."
    ),
    initial: str | None = flag(
        None, metavar="VALUE", help="The first values: a literal, an attribute or an earlier output."
    ),
    default: str | None = flag(None, metavar="VALUE", help="The first value where --initial has none."),
    messages: str | None = flag(
        None, metavar="FILE", help="A table of id and message, or a store's folder, to deliver first."
    ),
    seed: int = flag(0, min=0, metavar="N", help="The key of v.random()."),
    graph_output: str | None = flag(None, metavar="FILE", help="Write the graph as the program leaves it."),
    emitted: str | None = flag(None, metavar="FILE", help="Write the rows of v.emit, in any format of -o."),
    compile: bool | None = flag(None, help="Override the program's choice. Interpreted, it can be debugged."),
) -> None:
    """Run a vertex program of your own.

    Example: kvgraph run walks.py:walk edges.csv --param length=10 -o walks.parquet
    """
    file = program
    name = ""
    if not program.endswith(".py"):
        file, _, name = program.rpartition(":")
    if not file:
        raise InputError(f"name the program first, as FILE.py:PROGRAM, and then the graph; not {program}")
    found = _find_program(file, name)
    values = dict(_parameter(found, text) for text in params or ())
    found.bind(values)  # a wrong name should not wait for the graph
    if emitted is not None and found.emits is None:
        raise InputError(f"--emitted needs a program that declares emits=, and {found.name} does not")
    start = None if initial is None else _literal(initial)

    def compute(graph: kg.Graph, **options: Any) -> kg.Result:
        options |= {"initial": start, "default": None if default is None else _literal(default)}
        result = kg.run(graph, found, params=values, messages=messages, seed=seed, compile=compile, **options)
        try:
            result.batches().close()
        except InputError:
            warnings.warn(
                "the values fit no one column type, so they become text", KvgraphWarning, stacklevel=1
            )
            result.columns["value"] = _as_text(result.columns["value"], graph)
        return result

    also_read = [file]
    if messages:
        also_read.append(messages)
    task.perform(
        compute,
        lambda _, result: {f"aggregator {name}": value for name, value in result.aggregated.items()},
        merge=None,
        graph_output=graph_output,
        emitted=emitted,
        also_read=also_read,
    )


def _as_text(objects: VertexColumn, graph: kg.Graph) -> VertexColumn:
    import pyarrow as pa

    from kvgraph.arrays.strings import from_strings
    from kvgraph.graph.columns import VertexColumn

    text = VertexColumn(pa.string(), {})
    with graph.context() as ctx:
        for partition in objects.blocks:
            chunks = (from_strings([repr(value) for value in chunk]) for chunk in objects.chunks(partition))
            text.write(ctx.allocator, partition, chunks)
    return text


def _find_program(file: str, name: str) -> kg.Program:
    """Return a file's program. Its name may be left out if the file has only one."""
    scope = vars(_import(file))
    programs = {key: value for key, value in scope.items() if isinstance(value, kg.Program)}
    if not name and len(programs) == 1:
        (name,) = programs
    if name in programs:
        return programs[name]
    if name in scope:
        raise InputError(f"{name} in {file} is not a program: decorate the function with @kg.program")
    wanted = f"{file} has no program {name!r}" if name else f"name a program as in {file}:PROGRAM"
    raise InputError(f"{wanted}; it has {', '.join(programs) or 'none'}")


def _import(file: str) -> types.ModuleType:
    """Return the file as a module, which can import its neighbours. Its `__main__` block does not run."""
    path = Path(file).expanduser().absolute()
    if not path.is_file():
        raise InputError(f"{file}: no such file")
    module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
    module.__file__ = str(path)
    sys.path.append(str(path.parent))  # last, so that a neighbour such as numbers.py hides no library
    try:
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        raise ProgramError(f"cannot load {file}: {_explain(error, path)}") from error
    return module


def _explain(error: Exception, path: Path) -> str:
    """Return an error's message, followed by where in the file at `path` it arose."""
    if isinstance(error, KvgraphError):
        lines = [f"{error}\n"]
    else:
        *syntax_place, message = traceback.format_exception_only(error)
        lines = [message, *syntax_place]
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    return "".join(lines + traceback.format_list(frames[-1:])).rstrip()


def _parameter(program: kg.Program, text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--param takes NAME=VALUE, not {text!r}")
    declared = inspect.signature(program.function).parameters.get(name)
    is_text = declared and (declared.annotation in (str, "str") or isinstance(declared.default, str))
    return name, value if is_text else _literal(value)


def _literal(text: str) -> Any:
    """Return the value of a Python literal, or else the text.

    >>> [_literal(text) for text in ("3", "-inf", "true", "(1, 2.5)", "alice", "007")]
    [3, -inf, True, (1, 2.5), 'alice', '007']
    """
    if text.lower() in ("inf", "-inf", "nan"):
        return float(text)
    with suppress(ValueError, SyntaxError, TypeError):
        return ast.literal_eval(text.capitalize() if text in ("true", "false") else text)
    return text
