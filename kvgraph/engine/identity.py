"""What a checkpoint compares to know that it is of the same run."""

from __future__ import annotations

from typing import Any

import numpy as np
import xxhash

from kvgraph.arrays.objects import encode
from kvgraph.compiler.fingerprint import Fingerprinted
from kvgraph.engine.run import Run
from kvgraph.errors import InputError


class Identity:
    """Digests of all that decides a run's result.

    A user's program is known by its bytecode. A built-in one is known by its `method`, a name and a
    version, so that its checkpoints outlive edits that leave its values and messages as they were.
    """

    def __init__(self, run: Run) -> None:
        program, ctx, combiner = run.program, run.ctx, run.channels.combiner
        built_in = str(getattr(program.function, "__module__", "")).startswith("kvgraph.")
        self.method = [program.name, program.version] if built_in else None
        self._aggregators, self._message = list(run.aggregates), str(program.message)
        master = Fingerprinted(program.master) if program.master else None
        combiners = [combiner, *(aggregate.combiner for aggregate in run.aggregates.values())]
        functions = {name: Fingerprinted(value) for name, value in run.params.items() if callable(value)}
        codes = [] if built_in else [run.code, master]
        codes += [*(each.code for each in combiners if each), *functions.values()]
        mine = run.graph.partitioning.owned_by(ctx.comm.rank)
        starts = ctx.comm.all_gather([(p, xxhash.xxh3_128_hexdigest(run.initial.digest(p))) for p in mine])
        params = [
            (name, functions[name].digest if name in functions else _parameter(name, value))
            for name, value in run.params.items()
        ]
        parts = {
            "graph": run.graph.fingerprint(ctx),
            "program": [
                *([program.name] if built_in else [run.code.digest, master and master.digest]),
                [str(program.value), str(program.message), combiner and combiner.digest],
                [aggregate.digest for aggregate in run.aggregates.values()],
                program.missing_ids,
            ],
            "set of parameters": [params, run.seed],
            "set of initial values": sorted(item for found in starts for item in found),
            "set of globals": [code.opaque_digest() for code in codes if code and code.opaque],
        }
        self.digests = {name: xxhash.xxh3_128_hexdigest(encode(part)) for name, part in parts.items()}

    def differences(self, saved: dict[str, Any]) -> list[str]:
        """The parts in which a checkpoint's directory differs from this run."""
        theirs = dict(saved["identity"])
        if self.method and "method" not in saved and self._has_same_shape(saved):
            del theirs["program"]  # format 1 held the bytecode's digest for built-ins too
        return [part for part, digest in self.digests.items() if theirs.get(part, digest) != digest]

    def is_outdated(self, saved: dict[str, Any]) -> bool:
        """Is a checkpoint one of this built-in on this graph, by another version of its method?"""
        if not self.method or saved["identity"]["graph"] != self.digests["graph"]:
            return False
        unnamed = [self.method[0], 1] if self._has_same_shape(saved) else None
        method = saved.get("method", unnamed)
        return bool(method and method[0] == self.method[0] and method != self.method)

    def _has_same_shape(self, saved: dict[str, Any]) -> bool:
        return bool(
            saved["messages"]["message"] == self._message
            and list(saved["run"]["aggregators"]) == self._aggregators
        )


def _parameter(name: str, value: Any) -> bytes:
    plain = np.asarray(value) if isinstance(value, np.ndarray) else value
    return encoded(plain, f"compare the parameter {name!r}")


def encoded(value: Any, purpose: str) -> bytes:
    """A value as a checkpoint holds it. An error says what the checkpoint needed it for."""
    try:
        return encode(value)
    except InputError as error:
        raise InputError(f"a checkpoint has to {purpose}, but {error}") from error
