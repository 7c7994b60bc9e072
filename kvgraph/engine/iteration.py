"""Rounds of a job's steps as the supersteps of a program, so that they are counted, capped and saved."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kvgraph.arrays.items import ItemType
from kvgraph.engine.master import Master
from kvgraph.engine.meter import Meter
from kvgraph.engine.program import Program
from kvgraph.engine.runners.part import Part
from kvgraph.graph.columns import VertexColumn

#: Takes a column and the number of the round, and returns the next column and whether to go on.
Round = Callable[[VertexColumn, int], tuple[VertexColumn, bool]]


def as_program(advance: Round, kind: ItemType) -> Program:
    """Return a program whose vertices do nothing, and whose master does a round after each superstep."""

    def rest(part: Part, arguments: Any) -> None:
        part.vote_to_halt()

    def master(control: Master) -> None:
        run = control._run
        meter = Meter(run)
        run.state.values, more = advance(run.state.values, control.superstep)
        run.counts.awake = int(more)
        for traffic in run.ctx.comm.all_gather(meter.traffic()):
            for name, amount in traffic.items():
                run.steps[-1][name] += amount

    rest.__name__ = advance.__name__  # for the progress line
    return Program(rest, kind, ItemType.parse("int32"), master=master, per_partition=True, master_only=True)
