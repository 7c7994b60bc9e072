"""What a checkpoint compares to know that it is of the same run."""

from __future__ import annotations

from typing import Any

import numpy as np
import xxhash

from kvgraph.arrays.objects import encode
from kvgraph.compiler.fingerprint import Fingerprinted
from kvgraph.engine.run import Run
from kvgraph.errors import InputError
from kvgraph.graph.contents import Contents, column_digest

_PARAMETERS, _INITIAL = "set of parameters", "set of initial values"
#: Format 1 names no job. These built-ins have other types now, so each is known by the messages and the
#: aggregators that it had, and by having no differences but these.
_CHANGED_SINCE_FORMAT_1: dict[Any, tuple[set[str], list[str], set[str]]] = {
    "bfs": ({"int32"}, [], {_PARAMETERS, _INITIAL}),
    "sssp": ({"('<f8', (1,))", "('<f8', (2,))"}, [], {_PARAMETERS, _INITIAL}),
    "kcore": ({"int32"}, ["on trial"], {_PARAMETERS, _INITIAL}),
    "core_subgraph": ({"int32"}, ["on trial"], {_PARAMETERS, _INITIAL}),
}


class Identity:
    """Digests of all that decides a stage's result.

    A program is known by its bytecode, unless its job has a version. Then it is known by the job's name and
    version, so that its checkpoints outlive edits that leave its values and messages as they were.
    """

    def __init__(
        self, run: Run, name: str | None, version: int | None, job_graph: Contents, graph: Contents
    ) -> None:
        """`graph` is the stage's, without the attributes that the job has added for the run."""
        program, ctx, combiner = run.program, run.ctx, run.channels.combiner
        self.job = {"algorithm": name, "version": version, "graph": job_graph.fingerprint(ctx)}
        self._aggregators, self._message = list(run.aggregates), str(program.message)
        master = Fingerprinted(program.master) if program.master else None
        combiners = [combiner, *(aggregate.combiner for aggregate in run.aggregates.values())]
        functions = {name: Fingerprinted(value) for name, value in run.params.items() if callable(value)}
        own = [] if version else [run.code, master]
        codes = [*own, *(each.code for each in combiners if each), *functions.values()]
        mine = run.graph.partitioning.owned_by(ctx.comm.rank)
        starts = ctx.comm.all_gather([(p, xxhash.xxh3_128_hexdigest(run.initial.digest(p))) for p in mine])
        added = [(n, c) for n, c in run.graph.attributes.items() if c is not graph.attributes.get(n)]
        attributes = [(name, p, column_digest(column, p)) for name, column in added for p in mine]
        params = [
            (name, functions[name].digest if name in functions else _parameter(name, value))
            for name, value in run.params.items()
        ]
        declared = [
            [str(program.value), str(program.message), combiner and combiner.digest],
            [aggregate.digest for aggregate in run.aggregates.values()],
            program.missing_ids,
            *([str(program.emits.kind), program.emits.vertices] if program.emits else []),
        ]
        self._format_1 = xxhash.xxh3_128_hexdigest(
            encode([*(code and code.digest for code in own), *declared])
        )
        parts = {
            "graph": graph.fingerprint(ctx),
            "program": [*(code and code.stable for code in own), *declared],
            _PARAMETERS: [params, run.seed],
            _INITIAL: sorted(item for found in starts for item in found),
            "set of awake vertices": run.first_awake,
            "set of globals": [code.opaque_digest() for code in codes if code and code.opaque],
            "set of attributes": sorted(ctx.comm.concatenate(attributes)),
        }
        self.digests = {name: xxhash.xxh3_128_hexdigest(encode(part)) for name, part in parts.items()}

    def differences(self, saved: dict[str, Any]) -> list[str]:
        """Return the parts in which a checkpoint's directory differs from this stage."""
        job, theirs = saved.get("job", self.job), dict(saved["identity"])
        if "job" not in saved and self._is_format_1_of_program(saved):
            del theirs["program"]
        parts = [part for part, own in self.job.items() if job[part] != own]
        parts += [part for part, digest in self.digests.items() if theirs.get(part, digest) != digest]
        return list(dict.fromkeys(parts))

    def is_outdated(self, saved: dict[str, Any], stage: int) -> bool:
        """Tell whether a checkpoint is of this versioned job on this graph, and yet cannot be resumed."""
        job, differences = saved.get("job"), set(self.differences(saved))
        if not self.job["version"] or (job and job | {"version": self.job["version"]} != self.job):
            return False
        if stage:  # the first stage has matched, and the steps since have taken another course
            return bool(differences - {_PARAMETERS} if job else differences)
        if job:
            return "version" in differences
        if changed := _CHANGED_SINCE_FORMAT_1.get(self.job["algorithm"]):
            messages, aggregators, parts = changed
            is_alike = (
                saved["messages"]["message"] in messages and list(saved["run"]["aggregators"]) == aggregators
            )
            return is_alike and differences <= {"program", *parts}
        return self.job["version"] != 1 and differences <= {_PARAMETERS}  # format 1 had version 1

    def _is_format_1_of_program(self, saved: dict[str, Any]) -> bool:
        """Format 1 names no job and knows a built-in by its old bytecode, so only types can be compared."""
        if not self.job["version"]:
            return bool(saved["identity"]["program"] == self._format_1)
        return bool(
            saved["messages"]["message"] == self._message
            and list(saved["run"]["aggregators"]) == self._aggregators
        )


def _parameter(name: str, value: Any) -> bytes:
    plain = np.asarray(value) if isinstance(value, np.ndarray) else value
    return encoded(plain, f"compare the parameter {name!r}")


def encoded(value: Any, purpose: str) -> bytes:
    """Return a value as a checkpoint holds it. An error says what the checkpoint needed it for."""
    try:
        return encode(value)
    except InputError as error:
        raise InputError(f"a checkpoint has to {purpose}, but {error}") from error
