"""What a run measures."""

from __future__ import annotations

from typing import Any

from kvgraph.storage.heap import peak_resident_bytes

_SUMMED = ("messages", "spilled_bytes", "read_bytes", "graph_spilled_bytes", "graph_read_bytes")


class Stats(dict[str, Any]):
    """Plain JSON data, whose keys can also be read as attributes. docs/running.md lists them."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    @classmethod
    def of(cls, steps: list[dict[str, Any]], converged: bool, seconds: float, load: dict[str, Any]) -> Stats:
        """The totals over a row for each superstep."""
        names = dict.fromkeys(
            (*_SUMMED, *(name for step in steps for name in step if name.startswith("dropped")))
        )
        return cls(
            supersteps=len(steps),
            converged=converged,
            **{name: sum(step.get(name, 0) for step in steps) for name in names},
            seconds=seconds,
            peak_memory=peak_resident_bytes(),
            load=load,
            steps=list(steps),
        )
