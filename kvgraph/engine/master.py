"""Master: what a program's `master` function gets after each superstep."""

from __future__ import annotations

from types import MappingProxyType
from typing import Any

from kvgraph.engine.run import Run


class Master:
    """The master runs after every superstep, the last one too, so it can start another phase."""

    def __init__(self, run: Run) -> None:
        self._run = run
        #: The superstep that has just ended.
        self.superstep = run.superstep
        self.num_vertices = run.num_vertices
        #: How many vertices have not voted to halt.
        self.awake = run.counts.awake
        #: How many messages are on their way.
        self.messages = run.counts.messages
        #: The priority that the run has reached.
        self.priority = run.priority
        #: The master's own notes. They last from one superstep to the next, and through a checkpoint.
        self.state = run.master_state

    @property
    def params(self) -> MappingProxyType[str, Any]:
        """The program's parameters."""
        return MappingProxyType(self._run.params)

    def aggregated(self, name: str) -> Any:
        """Return an aggregator's value."""
        return self._run.aggregates[name].readable

    def set_aggregated(self, name: str, value: Any) -> None:
        """Replace the value that vertices will read, and that a persistent aggregator goes on from."""
        aggregate = self._run.aggregates[name]
        aggregate.held = [aggregate.checked(aggregate.accepted(value))]

    def broadcast(self, **params: Any) -> None:
        """Give the program's parameters new values, from the next superstep on."""
        self._run.params = self._run.program.bind(self._run.params | params)
        self._run.broadcast_params |= params.keys()

    def wake_all(self) -> None:
        """Make every vertex active in the next superstep."""
        self._run.state.wake_all()
        self._run.counts.awake = self.num_vertices

    def halt(self) -> None:
        """End the run. Messages on their way are dropped."""
        self._run.halted = True
