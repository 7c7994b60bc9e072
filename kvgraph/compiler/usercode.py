"""Prepares a user's plain Python function, and the helpers it calls, for use inside a kernel."""

from __future__ import annotations

import linecache
import re
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numba.core.errors import NumbaError, UnsupportedBytecodeError

from kvgraph.compiler.draws import unseeded_draws
from kvgraph.compiler.fingerprint import Fingerprinted, cell_contents, is_users, mentioned_names
from kvgraph.compiler.pipeline import as_in_python, frozen_list
from kvgraph.errors import CompileError

_NOISE = re.compile(
    r"(\w+: )?Failed in |No implementation|There are |- |With argument|Overload |Rejected |>>> |During:|File "
    r"|raised from|No match|Internal error|Operator Overload|\* \("
)
_REWORDINGS = {
    r"use of yield in a closure": "a generator expression must be a list here: put it in square brackets",
    r"Cannot modify readonly array": "messages, edges, parameters and globals are read-only: change a copy",
    r"negated_uint64": "only & takes ~x or -x of a uint64: write x ^ (2**64 - 1), or use np.int64(x)",
    r"compiler re-entrant": "a helper calls itself: write it as a loop",
    r"opcode \(IMPORT_NAME\)": "an import must be outside the function",
    r"Unknown attribute '(\w+)' of type Vertex_": r"a vertex has no member '\1'",
    r"Unknown attribute '(\w+)' of type Module\(<module '([\w.]+)'": r"Numba has no \2.\1",
    r"Untyped global name '(\w+)'.*<class '([\w.]+)'>": r"compiled code cannot use \1, which is a \2",
    r"Cannot unify (.*) for '([^.']+)": r"the variable \2 must keep one type, and it has \1",
}
_prepared: dict[tuple[str, tuple[tuple[str, int], ...]], Callable[..., Any]] = {}


class UserCode(Fingerprinted):
    """A function that kernels can call, and whose errors can be traced to its lines."""

    def jitable(self) -> Callable[..., Any]:
        """A copy that kernels can call, and that gives Python's result or raises."""
        places = tuple((f.__code__.co_filename, f.__code__.co_firstlineno) for f in self.functions)
        if (self.fingerprint, places) not in _prepared:
            self.refuse_unseeded_draws()
            _prepared[self.fingerprint, places] = self._copy(self.function, set(), {})
        return _prepared[self.fingerprint, places]

    def refuse_unseeded_draws(self) -> None:
        """Raise if the function draws random numbers that the run's seed does not fix."""
        for function in self.functions:
            for name, line in unseeded_draws(function):
                raise CompileError(
                    f"{function.__name__} uses {name}() of a random generator whose numbers differ from run "
                    f"to run\n{_quote(function.__code__.co_filename, line)}\n"
                    "A vertex program draws with v.random(), which the run's seed= fixes."
                )

    def place(self, error: BaseException) -> str | None:
        """The innermost line of the user's code in a traceback."""
        files = {function.__code__.co_filename for function in self.functions}
        found, trace = None, error.__traceback__
        while trace:
            if trace.tb_frame.f_code.co_filename in files:
                found = _quote(trace.tb_frame.f_code.co_filename, trace.tb_lineno)
            trace = trace.tb_next
        return found

    @property
    def definition(self) -> str:
        """Where the function is defined."""
        if not self.functions:
            return repr(self.function)
        return _quote(self.functions[0].__code__.co_filename, self.functions[0].__code__.co_firstlineno)

    @contextmanager
    def compiling(self, advice: str) -> Iterator[None]:
        """Turn Numba's report into a CompileError that points at the user's line."""
        try:
            yield
        except (NumbaError, UnsupportedBytecodeError) as error:
            report = re.sub(r"\x1b\[[\d;]*m", "", str(error))
            files = {function.__code__.co_filename for function in self.functions}
            mentions = re.findall(r'File "([^"]+)", line (\d+)|(?:at|from) (\S.*?) \((\d+)', report)
            lines = [
                _quote(file, int(line or other_line))
                for name, line, other_name, other_line in mentions
                for file in files
                if file.endswith((name or other_name).lstrip("./"))
            ]
            name = getattr(self.function, "__name__", "the function")
            place = lines[0] if lines else self.definition
            raise CompileError(f"cannot compile {name}: {_reason(report)}\n{place}\n{advice}") from error

    def _copy(self, value: Any, names: set[str], copies: dict[int, Any]) -> Any:
        if id(value) in copies:
            return copies[id(value)]
        if isinstance(value, np.ndarray):  # Numba keeps only the address of a large one
            return value.copy()
        if isinstance(value, list) and all(isinstance(item, int | float) for item in value):
            return frozen_list(value)
        if not is_users(value):
            return value
        if isinstance(value, types.ModuleType):
            module = types.ModuleType(value.__name__)
            for name in names & vars(value).keys():
                setattr(module, name, self._copy(vars(value)[name], names - {name}, copies))
            return module
        cells = tuple(types.CellType() for _ in value.__closure__ or ())
        scope = {"__name__": __name__, "__builtins__": value.__builtins__}
        copy = types.FunctionType(value.__code__, scope, value.__name__, value.__defaults__, cells)
        copy.__qualname__ = f"{value.__name__}_{self.fingerprint}_{len(copies)}"
        copies[id(value)] = as_in_python(copy)
        mentioned = mentioned_names(value.__code__)
        for name in sorted(mentioned & value.__globals__.keys()):
            scope[name] = self._copy(value.__globals__[name], mentioned, copies)
        for cell, original in zip(cells, value.__closure__ or (), strict=True):
            cell.cell_contents = self._copy(cell_contents(original), mentioned, copies)
        return copy


def _quote(file: str, line: int) -> str:
    return f'  File "{file}", line {line}\n    {linecache.getline(file, line).strip()}'.rstrip()


def _reason(report: str) -> str:
    """The one telling line of a nested Numba report."""
    if ours := re.search(r"kvgraph: (.*)", report):
        return ours[1]
    for pattern, wording in _REWORDINGS.items():
        if match := re.search(pattern, report):
            return match.expand(wording)
    lines = [line.strip() for line in report.splitlines()]
    calls = [line[4:] for line in lines if line.startswith(">>> ")]
    for line in lines:
        if line and not _NOISE.match(line):
            line = re.sub(r"^TypingError: |\.? Raised from .*|<iv=None>", "", line)
            return re.sub(r"Vertex_[0-9a-f]{16}", "Vertex", line)[:300]
        if line.startswith("File ") and calls:
            return f"Numba has no {calls[-1][:200]}"
    return "Numba does not support it"
