"""Folders as network file systems have them: no locks, locks on one host only, no syncing of folders."""

import errno
import os
import stat
import sys

import pytest

import kvgraph as kg
from kvgraph.engine.checkpoint.folder import locked_folder
from kvgraph.runtime.communicator import Communicator
from kvgraph.storage.atomic import atomic_file
from kvgraph.storage.scratch import Scratch

# Leaves scratch and an unfinished file, under a lock that the test's process does not see.
WRITER = """
    import fcntl, socket, sys
    from pathlib import Path
    from kvgraph import machine
    from kvgraph.storage.atomic import atomic_file
    from kvgraph.storage.scratch import Scratch

    fcntl.flock = lambda *_: None
    if "name" in sys.argv[2]:
        socket.gethostname = lambda: "another"
    if "kernel" in sys.argv[2]:
        machine.boot_id = lambda: b"another"
    scratch = Scratch(Path(sys.argv[1]))
    with atomic_file(Path(sys.argv[1], "out")) as file:
        file.write(b"theirs")
        file.flush()
        print("writing", flush=True)
        sys.stdin.readline()
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has containers")


def failing(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


def fail_on_folders(monkeypatch, number):
    def sync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(number, os.strerror(number))

    monkeypatch.setattr("kvgraph.storage.atomic.sync_file", sync)


def left_after_a_run(folder):
    Scratch(folder).close()
    with atomic_file(folder / "out") as file:
        file.write(b"ours")
    return len(set(os.listdir(folder)) - {"out"})


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL])
def test_a_run_needs_neither_locks_nor_synced_folders(monkeypatch, tmp_path, number):
    monkeypatch.setattr("fcntl.flock", failing(number))
    fail_on_folders(monkeypatch, number)
    options = {"scratch": tmp_path, "message_memory": 0}
    kg.bfs(kg.Graph.from_edges([1, 2], [2, 3]), 1, **options).write(tmp_path / "hops.csv")
    assert (tmp_path / "hops.csv").read_text().split()[1:] == ["1,0", "2,1", "3,2"]
    assert os.listdir(tmp_path) == ["hops.csv"]


def test_a_disk_that_fails_to_sync_is_still_an_error(monkeypatch, tmp_path):
    fail_on_folders(monkeypatch, errno.EIO)
    with pytest.raises(kg.StorageError, match="Input/output error"):
        left_after_a_run(tmp_path)


def test_another_hosts_files_are_left_alone(start_python, tmp_path):
    process = start_python(WRITER, tmp_path, "name and kernel")
    assert process.stdout.readline() == "writing\n"
    assert left_after_a_run(tmp_path) == 2
    process.communicate("\n", timeout=60)
    assert process.returncode == 0 and (tmp_path / "out").read_text() == "theirs"


@pytest.mark.parametrize(
    ("differences", "locks", "left"),
    [
        ("", False, 0),
        pytest.param("name", True, 0, marks=on_linux),
        ("name", False, 2),
        ("name and kernel", True, 2),
    ],
    ids=["this host", "a container", "a container without locks", "another host"],
)
def test_files_are_removed_once_their_owner_is_known_to_be_dead(
    start_python, monkeypatch, tmp_path, differences, locks, left
):
    if not locks:
        monkeypatch.setattr("fcntl.flock", failing(errno.ENOSYS))
    process = start_python(WRITER, tmp_path, differences)
    assert process.stdout.readline() == "writing\n"
    assert left_after_a_run(tmp_path) == 2
    process.kill()
    process.wait()
    assert left_after_a_run(tmp_path) == left


def test_files_from_before_a_restart_are_removed(start_python, tmp_path):
    process = start_python(WRITER, tmp_path, "kernel")
    assert process.stdout.readline() == "writing\n"
    process.kill()
    process.wait()
    assert len(os.listdir(tmp_path)) == 2 and left_after_a_run(tmp_path) == 0


def test_a_checkpoint_folder_without_locks_still_refuses_a_second_run(monkeypatch, tmp_path):
    monkeypatch.setattr("fcntl.flock", failing(errno.ENOLCK))
    graph = kg.Graph.from_edges([1, 2], [2, 3])
    with locked_folder(tmp_path, Communicator()), pytest.raises(kg.CheckpointError, match="another run"):
        kg.bfs(graph, 1, checkpoint=tmp_path)
    assert kg.bfs(graph, 1, checkpoint=tmp_path, checkpoint_every=1).to_dict() == {1: 0, 2: 1, 3: 2}
    assert os.listdir(tmp_path) == []


def test_another_hosts_unfinished_checkpoint_stays_until_the_job_ends(tmp_path):
    partial = tmp_path / f".kvgraph-000-00000010-1of2.checkpoint.kvgraph-partial-{'0' * 32}"
    partial.write_text("theirs")
    with locked_folder(tmp_path, Communicator()):
        assert partial.exists()
    kg.bfs(kg.Graph.from_edges([1], [2]), 1, checkpoint=tmp_path)
    assert os.listdir(tmp_path) == []
