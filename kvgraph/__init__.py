"""Pregel programs in plain Python, on graphs and message volumes larger than memory.

`__init__.pyi` lists the public names. Editors read it as it is. Here each name is imported on first use, so
that `kvgraph --help` loads neither Numba nor PyArrow.
"""

from __future__ import annotations

import ast
import importlib
import pkgutil
from typing import Any

from kvgraph import wiring

__version__ = "0.1.0"

_STUB = ast.parse(pkgutil.get_data(__name__, "__init__.pyi") or b"").body
_IMPORTS = [line for line in _STUB if isinstance(line, ast.ImportFrom)]
_HOMES = {name.name: str(line.module) for line in _IMPORTS for name in line.names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kvgraph' has no attribute {name!r}")
    importlib.import_module("kvgraph.machine").require_supported_system()
    globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return globals()[name]


def _late(module: str, name: str) -> Any:
    """Return a stand-in for a function, which imports the function's module when it is called."""
    return lambda *args, **kwargs: getattr(importlib.import_module(module), name)(*args, **kwargs)


wiring.call_on_cluster = _late("kvgraph.cluster.client.entry", "dispatch")
wiring.write_table = _late("kvgraph.io.export", "write_table")
wiring.plot = _late("kvgraph.plotting", "plot")
wiring.plot_graph = _late("kvgraph.plotting", "plot_graph")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
