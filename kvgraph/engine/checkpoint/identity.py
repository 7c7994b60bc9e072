"""What a checkpoint compares to know that it is of the same run."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import xxhash

from kvgraph.arrays.objects import encode
from kvgraph.compiler.fingerprint import TIME_CLASSES, Fingerprinted
from kvgraph.engine.run import Run
from kvgraph.errors import InputError
from kvgraph.graph.contents import Contents, column_digest

# Checkpoints hold their digests under such names, and errors quote them.
_PARAMETERS = "set of parameters"
_INITIAL = "set of initial values"
_MESSAGES = "set of first messages"


class _Format1Types(NamedTuple):
    #: The types that its messages may have had, and the names of its aggregators.
    messages: set[str]
    aggregators: list[str]


#: Format 1 names no job. These built-ins have other types now, so each is known by those that it had.
_CHANGED_SINCE_FORMAT_1: dict[Any, _Format1Types] = {
    "bfs": _Format1Types({"int32"}, []),
    "sssp": _Format1Types({"('<f8', (1,))", "('<f8', (2,))"}, []),
    "kcore": _Format1Types({"int32"}, ["on trial"]),
    "core_subgraph": _Format1Types({"int32"}, ["on trial"]),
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
        self.job = {"algorithm": name, "version": version, "graph": job_graph.fingerprint(run.ctx)}
        self._types = _Format1Types({str(run.program.message)}, list(run.aggregates))
        #: The program's function and its master, or None for that. A version takes the place of both.
        own: list[Fingerprinted | None] = []
        if not version:
            own = [run.code, Fingerprinted(run.program.master) if run.program.master else None]
        functions = {name: Fingerprinted(value) for name, value in run.params.items() if callable(value)}
        declared = _declarations(run)
        self._format_1 = _digest([*(code.digest if code else None for code in own), *declared])
        parts = {
            "graph": graph.fingerprint(run.ctx),
            "program": [*(code.stable if code else None for code in own), *declared],
            _PARAMETERS: [_parameters(run, functions), run.seed],
            _INITIAL: _initial_values(run),
            _MESSAGES: _first_messages(run),
            "set of awake vertices": run.first_awake,
            "set of globals": _globals([*own, *_combiners_code(run), *functions.values()]),
            "set of attributes": _added_attributes(run, graph),
        }
        self.digests = {name: _digest(part) for name, part in parts.items()}

    def differences(self, saved: dict[str, Any]) -> list[str]:
        """Return the parts in which a checkpoint's directory differs from this stage."""
        their_job = saved.get("job", self.job)
        their_digests = dict(saved["identity"])
        if "job" not in saved and self._is_format_1_of_program(saved):
            del their_digests["program"]
        their_digests.setdefault(_MESSAGES, _digest(None))  # a checkpoint that lacks the part had none
        parts = [part for part, own in self.job.items() if their_job[part] != own]
        for part, digest in self.digests.items():
            # An older format may lack a part, and then it cannot differ.
            if their_digests.get(part, digest) != digest and part not in parts:
                parts.append(part)
        return parts

    def is_outdated(self, saved: dict[str, Any], stage: int) -> bool:
        """Tell whether a checkpoint is of this versioned job on this graph, and yet cannot be resumed."""
        if not self.job["version"]:
            return False
        differences = set(self.differences(saved))
        their_job = saved.get("job")
        if not their_job:
            return self._is_format_1_outdated(saved, stage, differences)
        if (their_job["algorithm"], their_job["graph"]) != (self.job["algorithm"], self.job["graph"]):
            return False
        if stage:  # the first stage has matched, and the steps since have taken another course
            return bool(differences - {_PARAMETERS})
        return "version" in differences

    def _is_format_1_outdated(self, saved: dict[str, Any], stage: int, differences: set[str]) -> bool:
        if stage:
            return bool(differences)
        old_types = _CHANGED_SINCE_FORMAT_1.get(self.job["algorithm"])
        if old_types:
            return _has_types(saved, old_types) and differences <= {"program", _PARAMETERS, _INITIAL}
        return self.job["version"] != 1 and differences <= {_PARAMETERS}  # format 1 had version 1

    def _is_format_1_of_program(self, saved: dict[str, Any]) -> bool:
        """Format 1 names no job and knows a built-in by its old bytecode, so only types can be compared."""
        if not self.job["version"]:
            return bool(saved["identity"]["program"] == self._format_1)
        return _has_types(saved, self._types)


def _has_types(saved: dict[str, Any], types: _Format1Types) -> bool:
    aggregators = list(saved["run"]["aggregators"])
    return saved["messages"]["message"] in types.messages and aggregators == types.aggregators


def _digest(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(encode(value))


def _declarations(run: Run) -> list[Any]:
    """Return what the program declares beside its code."""
    program = run.program
    combiner = run.channels.combiner
    declared: list[Any] = [
        [str(program.value), str(program.message), combiner.digest if combiner else None],
        [aggregate.digest for aggregate in run.aggregates.values()],
        program.missing_ids,
    ]
    if program.emits:
        declared += [str(program.emits.kind), program.emits.vertices]
    if run.times.timeline and run.times.depends_on_zone:
        declared.append(run.times.timeline.zones)
    return declared


def _combiners_code(run: Run) -> list[Fingerprinted | None]:
    """Return the code of the messages' combiner and of each aggregator's. A built-in one has None."""
    combiners = [run.channels.combiner, *(aggregate.combiner for aggregate in run.aggregates.values())]
    return [combiner.code for combiner in combiners if combiner]


def _globals(codes: list[Fingerprinted | None]) -> list[Any]:
    """Return digests of the objects that some functions read, beyond those that their fingerprints cover."""
    return [code.opaque_digest() for code in codes if code and code.opaque]


def _parameters(run: Run, functions: dict[str, Fingerprinted]) -> list[tuple[str, Any]]:
    return [
        (name, functions[name].digest if name in functions else _parameter(name, value))
        for name, value in run.params.items()
    ]


def _initial_values(run: Run) -> list[tuple[int, str]]:
    """Return a digest of each partition's first values, from all workers."""
    mine = run.graph.partitioning.owned_by(run.ctx.comm.rank)
    digests = [(partition, xxhash.xxh3_128_hexdigest(run.initial.digest(partition))) for partition in mine]
    return sorted(run.ctx.comm.concatenate(digests))


def _first_messages(run: Run) -> list[tuple[int, bytes]] | None:
    """Return a digest of each partition's first messages, from all workers, or None if none were given."""
    if run.first_messages is None:
        return None
    mine = run.graph.partitioning.owned_by(run.ctx.comm.rank)
    return sorted(run.ctx.comm.concatenate([(p, run.first_messages.digest(p)) for p in mine]))


def _added_attributes(run: Run, graph: Contents) -> list[tuple[str, int, bytes]]:
    """Return a digest of each partition of the attributes that the run has and `graph` lacks."""
    mine = run.graph.partitioning.owned_by(run.ctx.comm.rank)
    digests = []
    for name, column in run.graph.attributes.items():
        if column is not graph.attributes.get(name):
            digests += [(name, partition, column_digest(column, partition)) for partition in mine]
    return sorted(run.ctx.comm.concatenate(digests))


def _parameter(name: str, value: Any) -> bytes:
    if type(value).__module__.startswith("pandas") and isinstance(value, TIME_CLASSES):
        value = repr(value)
    plain = np.asarray(value) if isinstance(value, np.ndarray) else value
    return encoded(plain, f"compare the parameter {name!r}")


def encoded(value: Any, purpose: str) -> bytes:
    """Return a value as a checkpoint holds it. An error says what the checkpoint needed it for."""
    try:
        return encode(value)
    except InputError as error:
        raise InputError(f"a checkpoint has to {purpose}, but {error}") from error
