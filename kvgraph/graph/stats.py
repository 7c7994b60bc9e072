"""What a run measures."""

from __future__ import annotations

from typing import Any

from kvgraph.clock import Times
from kvgraph.machine import peak_resident_bytes

#: A row has the seconds of each. Its `seconds` are the sum of all but compiling.
PHASES = ("deliver", "compute", "barrier", "checkpoint", "compile")
_SUMMED = ("messages", "spilled_bytes", "read_bytes", "graph_spilled_bytes", "graph_read_bytes")
#: The first 2^11 supersteps have a row each.
_SINGLE_BITS = 11
#: After them, each doubling of the count adds 2^7 rows.
_ROW_BITS = 7


def row_length(superstep: int) -> int:
    """Return how many supersteps share a row with this one. It is a power of two, and divides the first."""
    if superstep < 1 << _SINGLE_BITS:
        return 1
    return 1 << (superstep.bit_length() - 1 - _ROW_BITS)


def add_row(steps: list[dict[str, Any]], row: dict[str, Any]) -> None:
    """Append the statistics of some supersteps, or add them to the last row if that covers them."""
    length = row_length(row["superstep"])
    if steps and steps[-1]["superstep"] // length == row["superstep"] // length:
        steps[-1].update({name: steps[-1].get(name, 0) + row[name] for name in row if name != "superstep"})
    else:
        steps.append(row)


def count_supersteps(steps: list[dict[str, Any]]) -> int:
    return steps[-1]["superstep"] + steps[-1]["supersteps"] if steps else 0


class Stats(dict[str, Any]):
    """Plain JSON data, whose keys can also be read as attributes. docs/running.md lists them."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    @classmethod
    def of(cls, steps: list[dict[str, Any]], converged: bool, times: Times, load: dict[str, Any]) -> Stats:
        """Return the totals over the rows of the supersteps."""
        dropped = [name for step in steps for name in step if name.startswith("dropped")]
        names = dict.fromkeys([*_SUMMED, *dropped])
        return cls(
            supersteps=count_supersteps(steps),
            converged=converged,
            **{name: sum(step.get(name, 0) for step in steps) for name in names},
            **times._asdict(),
            peak_memory=peak_resident_bytes(),
            load=load,
            steps=list(steps),
        )
