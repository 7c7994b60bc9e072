"""The checkpoint folder: its lock, the names of its files, and which of them to resume from or remove."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kvgraph.engine.checkpoint.identity import Identity
from kvgraph.engine.checkpoint.snapshot import RunSnapshot
from kvgraph.engine.run import Run
from kvgraph.errors import CheckpointError, CorruptionError
from kvgraph.progress import notice
from kvgraph.runtime.communicator import Communicator
from kvgraph.storage.archive import Archive, write_archive
from kvgraph.storage.atomic import remove_if_abandoned, storage_error
from kvgraph.storage.locks import lock_file

FORMAT_VERSION = 3
#: The checkpoints that a stage keeps, so that it has another if the newest is damaged.
_KEPT = 2
_LOCK_FILE = ".kvgraph-checkpoints.lock"
#: A worker's file of a checkpoint, and the same while it is being written.
_NAME = re.compile(r"kvgraph-(?P<stage>\d+)-(?P<superstep>\d+)-\d+of(?P<workers>\d+)\.checkpoint")
_PARTIAL = re.compile(rf"\.{_NAME.pattern}\.kvgraph-partial-[0-9a-f]+")


@contextmanager
def locked_folder(folder: Path, comm: Communicator) -> Iterator[None]:
    """Hold a checkpoint folder for one job. The lock dies with the process."""
    with ExitStack() as cleanup:
        if comm.rank == 0:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                cleanup.enter_context(lock_file(folder / _LOCK_FILE))
                for path in _files(folder, _PARTIAL):  # the lock may not bind other hosts
                    remove_if_abandoned(path)
            except BlockingIOError:
                raise CheckpointError(f"another run is using the checkpoint folder {folder}") from None
            except OSError as error:
                advice = "Name another folder with checkpoint= (--checkpoint)."
                raise storage_error(error, folder, advice) from error
        comm.barrier()
        yield


def remove_checkpoints(folder: Path, first_stage: int = 0) -> None:
    """Remove a job's files, from a stage on. The folder must be locked."""
    for path in _files(folder, _PARTIAL) + _files(folder, _NAME):
        stage = int(path.name.split("-")[1])
        if stage >= first_stage:
            path.unlink()


def _files(folder: Path, pattern: re.Pattern[str]) -> list[Path]:
    """Return the matching files, last stage first: the first identifies the job, so it is removed last."""
    return [path for path in sorted(folder.iterdir(), reverse=True) if pattern.fullmatch(path.name)]


class Checkpoints:
    """The checkpoints of one stage of a job. The folder must be locked."""

    def __init__(self, folder: Path, stage: int, run: Run, identity: Identity) -> None:
        self._folder = folder
        self._stage = stage
        self._run = run
        self._comm = run.ctx.comm
        self._identity = identity
        self._snapshot = RunSnapshot(run)
        #: The superstep of the newest checkpoint.
        self._saved = 0

    def resume(self) -> bool:
        """Restore the newest whole checkpoint into the run, and return whether there was one."""
        # All workers go by what the first one finds.
        checkpoints = self._comm.all_gather(self._found(self._stage))[0]
        if self._comm.all_gather(self._is_outdated(checkpoints))[0]:
            self._start_over()
            return False
        for superstep, paths in checkpoints:
            damage = self._restore(paths)
            if not damage:
                self._say(f"resuming at superstep {superstep} from the checkpoint in {self._folder}")
                self._saved = superstep
                return True
            self._say(f"the checkpoint of superstep {superstep} is damaged, and is not used: {damage}")
            self._run.rewind()
            self._drop(paths)
        if checkpoints:
            self._say("no earlier checkpoint is left, so those supersteps are run again")
        return False

    def _start_over(self) -> None:
        """Remove the checkpoints of this stage and of later ones, which are of another version."""
        what = f"its stage {self._stage + 1}" if self._stage else "it"
        self._say(
            f"the checkpoint in {self._folder} is of another version of this algorithm, so {what} starts over"
        )
        if self._comm.rank == 0:
            remove_checkpoints(self._folder, self._stage)
        self._comm.barrier()

    def _restore(self, paths: list[Path]) -> str:
        """Restore one checkpoint into the run. Return the damage that any worker has found, if any."""
        own_damage = ""
        try:
            archives = self._open(paths)
            self._snapshot.restore(archives)
        except CorruptionError as error:
            own_damage = str(error)
        damage = max(self._comm.all_gather(own_damage))
        if not damage:
            self._snapshot.adopt(archives)
        return damage

    def save(self) -> None:
        """Write a checkpoint. Keep the one before it, and the last of each earlier stage."""
        run = self._run
        comm = self._comm
        if run.superstep == self._saved:
            return
        name = f"kvgraph-{self._stage:03}-{run.superstep:08}-{comm.rank}of{comm.size}.checkpoint"
        with write_archive(self._folder / name, "checkpoint", FORMAT_VERSION) as archive:
            archive.directory.update(identity=self._identity.digests, job=self._identity.job)
            self._snapshot.write(archive)
        self._saved = run.superstep
        comm.barrier()
        old = self._found(self._stage)[_KEPT:] + self._found(self._stage - 1)[1:]
        self._drop([path for _, paths in old for path in paths])

    def _is_outdated(self, checkpoints: list[tuple[int, list[Path]]]) -> bool:
        """Judge by the newest file that can be read."""
        for _, paths in checkpoints:
            for path in paths:
                with suppress(CorruptionError):
                    saved = Archive(path, "checkpoint", FORMAT_VERSION).directory
                    return self._identity.is_outdated(saved, self._stage)
        return False

    def _open(self, paths: list[Path]) -> list[Archive]:
        archives = [Archive(path, "checkpoint", FORMAT_VERSION) for path in paths]
        for archive in archives:
            if others := self._identity.differences(archive.directory):
                raise CheckpointError(
                    f"the checkpoint in {self._folder} is of a run with a different {' and '.join(others)}. "
                    "Run that one to its end, name another folder, or delete the .checkpoint files."
                )
        workers = int(paths[0].stem.rpartition("of")[2])
        if len(paths) < workers:
            raise CorruptionError("a worker's part of it is missing")
        return archives

    def _found(self, stage: int) -> list[tuple[int, list[Path]]]:
        """Return the superstep and the files of each of a stage's checkpoints, newest first."""
        found: dict[tuple[int, int], list[Path]] = {}
        for path in sorted(self._folder.iterdir()):
            match = _NAME.fullmatch(path.name)
            if match and int(match["stage"]) == stage:
                key = int(match["superstep"]), int(match["workers"])
                found.setdefault(key, []).append(path)
        return [(superstep, paths) for (superstep, _), paths in sorted(found.items(), reverse=True)]

    def _drop(self, paths: list[Path]) -> None:
        if self._comm.rank == 0:
            for path in paths:
                path.unlink(missing_ok=True)

    def _say(self, text: str) -> None:
        if self._comm.rank == 0:
            notice(text)
