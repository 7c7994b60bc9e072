"""The driver for users' functions: vertex programs, edge functions and combiners.

`UserCode` learns what a function reads, converts its parameters and words its errors. `specialized` compiles
a kernel around it, once for each process.
"""

from __future__ import annotations

import linecache
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numba
import numpy as np
import xxhash
from numba.core.errors import NumbaError, UnsupportedBytecodeError

from kvgraph.compiler.advice import reason
from kvgraph.compiler.draws import unseeded_draws
from kvgraph.compiler.fingerprint import Fingerprinted
from kvgraph.compiler.kernels import kernel
from kvgraph.compiler.linking import linked
from kvgraph.compiler.pipeline import as_in_python
from kvgraph.errors import CompileError

#: The cause that an error gives when Numba's report shows none that `advice` knows.
_UNKNOWN = "compiled code cannot do this: write it in simpler steps, with loops, numbers and arrays"
#: A terminal's code for a colour.
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
#: A place in Numba's report: `File "f.py", line 3`, `at f.py (3` or `from f.py (3`.
_MENTION = re.compile(
    r'File "(?P<quoted_file>[^"]+)", line (?P<quoted_line>\d+)|(?:at|from) (?P<file>\S.*?) \((?P<line>\d+)'
)
#: Machine code is never unloaded, so the whole process shares the functions and kernels that it has made.
_memo: dict[Any, Any] = {}
_memo_lock = threading.RLock()


def _memoized(key: Any, make: Callable[[], Any]) -> Any:
    with _memo_lock:
        if key not in _memo:
            _memo[key] = make()
        return _memo[key]


def specialized(write: Callable[..., Any], *parts: Any) -> Any:
    """Return the kernel that `write(*parts)` defines. Parts with one `repr` must give the same code."""
    places = [part.places for part in parts if isinstance(part, UserCode)]
    return _memoized((write, repr(parts), *places), lambda: kernel(write(*parts), repr(parts)))


class UserCode(Fingerprinted):
    """A function that kernels can call, and whose errors can be traced to its lines."""

    def __init__(self, function: Callable[..., Any], timeline: Any = None) -> None:
        """With a timeline, the times that the function writes out or reads from outside are put on it."""
        super().__init__(function)
        self.timeline = timeline
        if timeline:
            self.fingerprint += "_" + xxhash.xxh3_64_hexdigest(repr(timeline).encode())

    def __repr__(self) -> str:
        return self.fingerprint

    @property
    def places(self) -> tuple[tuple[str, int], ...]:
        """The file and first line of the function and of each helper, for errors to quote."""
        return tuple((each.__code__.co_filename, each.__code__.co_firstlineno) for each in self.functions)

    def jitable(self) -> Any:
        """Return a copy that kernels can call, and that gives Python's result or raises."""

        def link() -> Any:
            self.refuse_unseeded_draws()
            return linked(self.function, self.fingerprint, as_in_python, self.timeline)

        return _memoized((self.fingerprint, self.places), link)

    def refuse_unseeded_draws(self) -> None:
        """Raise if the function draws random numbers that the run's seed does not fix."""
        for function in self.functions:
            for name, line in unseeded_draws(function):
                raise CompileError(
                    f"{function.__name__} uses {name}() of a random generator whose numbers differ from run "
                    f"to run\n{_quote(function.__code__.co_filename, line)}\n"
                    "A vertex program draws with v.random() or v.choice(items), which the run's seed= fixes."
                )

    def place(self, error: BaseException) -> str | None:
        """Return the innermost line of the user's code in a traceback."""
        found = None
        trace = error.__traceback__
        while trace:
            if trace.tb_frame.f_code.co_filename in dict(self.places):
                found = _quote(trace.tb_frame.f_code.co_filename, trace.tb_lineno)
            trace = trace.tb_next
        return found

    @property
    def definition(self) -> str:
        """Where the function is defined."""
        return _quote(*self.places[0]) if self.functions else repr(self.function)

    @contextmanager
    def compiling(self, advice: str) -> Iterator[None]:
        """Turn Numba's report into a CompileError that points at the user's line."""
        try:
            yield
        except (NumbaError, UnsupportedBytecodeError) as error:
            report = _COLOUR.sub("", str(error))
            place = self._first_mentioned(report)
            known = reason(report, {each.__name__ for each in self.functions})
            if known:
                raise self.compile_error(known, advice, place) from None
            raise self.compile_error(_UNKNOWN, advice, place) from error

    def _first_mentioned(self, report: str) -> str:
        """Return the first line of the user's code that Numba's report points at, or ""."""
        for mention in _MENTION.finditer(report):
            path = mention["quoted_file"] or mention["file"]
            line = int(mention["quoted_line"] or mention["line"])
            ending = path.rpartition("from ")[2].lstrip("./")  # Numba's paths may be relative
            for file, _ in self.places:
                if file.endswith(ending):
                    return _quote(file, line)
        return ""

    def compile_error(self, cause: Any, advice: str, place: str = "") -> CompileError:
        """Return the error that says why the function cannot be compiled, and where."""
        name = getattr(self.function, "__name__", "the function")
        return CompileError(f"cannot compile {name}: {cause}\n{place or self.definition}\n{advice}")


def kernel_arguments(params: Mapping[str, Any], advice: str) -> tuple[Any, ...]:
    """Return parameters as a kernel takes them. Threads share them, so arrays are read-only."""

    def converted(name: str, value: Any) -> Any:
        if isinstance(value, list | np.ndarray):
            value = np.asanyarray(value).view()
            value.flags.writeable = False
        with suppress(ValueError, NumbaError):
            if not isinstance(value, set) and numba.typeof(value) is not None:
                return value
        raise CompileError(f"cannot compile with the parameter {name!r}, a {type(value).__name__}. {advice}")

    return tuple(converted(name, value) for name, value in params.items())


def _quote(file: str, line: int) -> str:
    return f'  File "{file}", line {line}\n    {linecache.getline(file, line).strip()}'.rstrip()
