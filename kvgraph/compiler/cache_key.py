"""Describes all that a kernel's machine code is made from, so that an edit to anything else keeps it cached.

A kernel is known by its bytecode, and by the helpers and constants that it reaches. Some code is written only
while compiling: the compiler's intrinsics and rules, and the members of a program's `v`. That is known by the
source of the modules that write it, without comments and docstrings.
"""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FunctionType
from typing import Any

import llvmlite
import numba
import numpy as np
import xxhash
from numba import types

from kvgraph.compiler.fingerprint import Fingerprinted, is_ours

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^ *(?:from|import) (kvgraph[\w.]*)(?: import (\([^)]*|.*))?", re.MULTILINE)
#: Matches a docstring or a comment. It matches other strings too, so that a `#` inside one is left alone.
_PROSE_OR_STRING = re.compile(
    r'''
    (?:\A|:\n\ +)""".*?"""
    | \#[^\n]*
    | (?P<string> """.*?""" | \'\'\'.*?\'\'\' | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*' )
    ''',
    re.VERBOSE | re.DOTALL,
)
#: The settings of Numba that change the code that it makes. Its `NUMBA_*` variables set them.
_NUMBA_SETTINGS = (
    "OPT",
    "LOOP_VECTORIZE",
    "SLP_VECTORIZE",
    "BOUNDSCHECK",
    "DEBUGINFO_DEFAULT",
    "ENABLE_PROFILING",
    "DEBUG_NRT",
    "DISABLE_INTEL_SVML",
    "LLVM_REFPRUNE_PASS",
    "LLVM_REFPRUNE_FLAGS",
)


def cache_key(function: Callable[..., Any], variant: str, signature: Any, context: Any) -> str:
    """Return a description of a kernel's code for one signature. Only generated kernels have a `variant`."""
    code = _CompiledCode(function)
    modules = {"kvgraph.compiler.kernels", *code.compiler_modules}
    if variant:
        # The variant tells whether the user's code is portable. The writer imports the members' modules.
        origin = variant, code.digest
        modules.add(function.__module__)
    else:
        origin = "", code.fingerprint
    name = function.__module__, function.__qualname__
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    settings = [getattr(numba.config, setting) for setting in _NUMBA_SETTINGS]
    processor = context.codegen().magic_tuple()
    return repr([name, origin, source_digest(modules), _described(signature), versions, settings, processor])


def has_source_changed() -> bool:
    """Was kvgraph edited under this process? Then a module imported late may not be what the key says."""
    return _read_sources() != _SOURCES


class _CompiledCode(Fingerprinted):
    """A fingerprint that also looks into kvgraph's own helpers, which checkpoints know only by name."""

    def __init__(self, function: Callable[..., Any]) -> None:
        #: The compiler's modules whose intrinsics and overloads the function reaches.
        self.compiler_modules: set[str] = set()
        super().__init__(function)

    def _add(self, value: Any, names: set[str]) -> None:
        package = sys.modules["kvgraph"]
        home = str(getattr(value, "__module__", ""))
        if home.startswith("kvgraph.compiler."):
            self.compiler_modules.add(home)
        if value is package:
            for name in sorted(names.intersection(package.__all__)):
                self._add_export(getattr(package, name), names)
        elif isinstance(value, types.Type):
            self._add(str(value), names)
        elif isinstance(value, FunctionType) and is_ours(value) and id(value) not in self._seen:
            self._add_function(value)
        else:
            if isinstance(value, type):
                self._add(home, names)  # cached code finds a class by its module
            super()._add(value, names)

    def _add_export(self, value: Any, names: set[str]) -> None:
        """Add one of kvgraph's public names, unless it is a function that only Python can call."""
        if not isinstance(value, FunctionType) or "is_inlined" in vars(value):
            self._add(value, names)


def _described(kinds: Iterable[Any]) -> list[Any]:
    """Return the names of some types, with the module and fields of each named tuple among them."""
    described: list[Any] = []
    for kind in kinds:
        described.append(str(kind))
        if isinstance(kind, types.BaseNamedTuple):
            described.append((kind.instance_class.__module__, kind.fields))
        if isinstance(kind, types.BaseTuple):
            described.append(_described(kind))
    return described


def _read_sources() -> dict[str, bytes]:
    """Return kvgraph's source by module."""
    sources = {}
    for path in _PACKAGE.rglob("*.py"):
        parts = path.relative_to(_PACKAGE.parent).with_suffix("").parts
        sources[".".join(parts).removesuffix(".__init__")] = path.read_bytes()
    return sources


#: kvgraph's source as it was when the process imported it.
_SOURCES = _read_sources()


def source_digest(modules: set[str]) -> str:
    """Return a digest of the code of some modules, and of all that they import."""
    reached: set[str] = set()
    waiting = list(modules)
    while waiting:
        module = waiting.pop()
        if module not in reached:
            reached.add(module)
            waiting.extend(_imports(module))
    return xxhash.xxh3_128_hexdigest(b"".join(map(_module_digest, sorted(reached))))


@functools.cache
def _module_digest(module: str) -> bytes:
    """Return a digest of a module's source without its comments, docstrings and blank lines."""
    code = _PROSE_OR_STRING.sub(r"\g<string>", _SOURCES[module].decode())
    lines = [line.rstrip() for line in code.splitlines() if line.strip()]
    return xxhash.xxh3_128_digest("\n".join(lines).encode())


@functools.cache
def _imports(module: str) -> set[str]:
    """Return the modules of kvgraph that a module imports."""
    names = set()
    for parent, members in _IMPORT.findall(_SOURCES[module].decode()):
        names.add(parent)
        names.update(f"{parent}.{member}" for member in re.findall(r"\w+", members))
    return names & _SOURCES.keys()
