"""Scratch goes away when its process ends, or else with the next run, and nothing else does."""

import re
import signal
import stat
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

import kvgraph as kg
from kvgraph.errors import StorageError
from kvgraph.storage.scratch import Scratch, default_parent

# Makes a folder on a worker thread, as a run does, and then does what its standard input says.
OWNER = """
    import os, signal, sys, time
    from concurrent.futures import ThreadPoolExecutor
    from pathlib import Path
    from kvgraph.storage.scratch import Scratch

    signal.signal(signal.SIGINT, signal.default_int_handler)
    scratch = ThreadPoolExecutor().submit(Scratch, Path(sys.argv[1])).result()
    (scratch.path / "block").write_text("data")
    print(scratch.path, flush=True)
    exec(sys.stdin.readline())
"""


def test_a_folder_is_empty_private_and_gone_after_close(tmp_path):
    scratch = Scratch(tmp_path / "not" / "there")
    assert list(scratch.path.iterdir()) == []
    assert [stat.S_IMODE(path.stat().st_mode) for path in (scratch.path, scratch.path.parent)] == [0o700] * 2
    (scratch.path / "block").write_text("data")
    scratch.close()
    scratch.close()
    assert list((tmp_path / "not" / "there").iterdir()) == []


def test_a_folder_is_gone_after_collection(tmp_path):
    scratch = Scratch(tmp_path)
    assert scratch.path.is_dir()
    del scratch
    assert list(tmp_path.iterdir()) == []


def test_an_unusable_parent_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match=rf"{tmp_path}/file.*--scratch"):
        Scratch(tmp_path / "file")


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("pass", 0),
        ("1 / 0", 1),
        ("os.kill(os.getpid(), signal.SIGINT); time.sleep(60)", -signal.SIGINT),
    ],
    ids=["success", "exception", "ctrl-c"],
)
def test_a_folder_is_gone_when_the_process_ends(start_python, tmp_path, ending, status):
    process = start_python(OWNER, tmp_path)
    assert Path(process.stdout.readline().strip(), "block").exists()
    process.communicate(ending, timeout=60)
    assert process.returncode == status
    assert list(tmp_path.iterdir()) == []


# Spills for ever, and says when it has written 8 MB.
SPILLER = """
    import sys
    import numpy as np
    import kvgraph as kg

    store = kg.open_store(sys.argv[1], scratch=sys.argv[2], message_memory=0)
    for step in range(100_000):
        store.clear(step % 10)
        store.add(step % 10, range(100_000), np.ones(100_000))
        if step == 10:
            print("writing", flush=True)
"""


@pytest.mark.long
@pytest.mark.parametrize("backend", ["file", "lmdb"])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["sigkill", "sigterm"])
def test_a_run_that_is_killed_while_it_spills_leaves_no_bytes(
    start_python, scratch_files, tmp_path, backend, number
):
    process = start_python(SPILLER, backend, tmp_path)
    assert process.stdout.readline() == "writing\n"
    assert sum(scratch_files(tmp_path)) >= 8_000_000
    process.send_signal(number)
    assert process.wait(60) == -number
    assert scratch_files(tmp_path) == [] and list(tmp_path.iterdir()) == []


def test_a_killed_runs_rocksdb_folder_goes_with_the_next_spill_to_any_backend(start_python, tmp_path):
    pytest.importorskip("rocksdict")
    process = start_python(SPILLER, "rocksdb", tmp_path)
    assert process.stdout.readline() == "writing\n"
    process.terminate()
    assert process.wait(60) == -signal.SIGTERM
    assert len(list(tmp_path.iterdir())) == 1
    with kg.open_store("file", scratch=tmp_path, message_memory=0) as store:
        store.add(0, [1], [0.5])
        assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(sys.platform != "linux", reason="reads the caught signals from /proc")
def test_spilling_sets_no_signal_handler(tmp_path, disk_backend):
    def catches_sigterm():
        caught = re.search(r"SigCgt:\s*(\w+)", Path("/proc/self/status").read_text())[1]
        return bool(int(caught, 16) & 1 << (signal.SIGTERM - 1))

    earlier = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        with kg.open_store(disk_backend, scratch=tmp_path, message_memory=0) as store:
            store.add(0, [1], [0.5])
            assert not catches_sigterm()
    finally:
        signal.signal(signal.SIGTERM, earlier)


def test_a_backend_that_cannot_start_names_the_folder(tmp_path, disk_backend):
    (tmp_path / "file").touch()
    with (
        kg.open_store(disk_backend, scratch=tmp_path / "file", message_memory=0) as store,
        pytest.raises(StorageError, match=rf"cannot write in {tmp_path}/file.*Choose another"),
    ):
        store.add(0, [1], [0.5])


def test_the_next_run_reclaims_only_what_a_killed_one_left(start_python, tmp_path):
    parent, elsewhere = tmp_path / "parent", tmp_path / "elsewhere"
    killed, live = start_python(OWNER, parent), start_python(OWNER, parent)
    left, in_use = (Path(process.stdout.readline().strip(), "block") for process in (killed, live))
    others = [parent / "kvgraph-notes" / "kvgraph.lock", parent / f"kvgraph-{'a' * 16}" / "thesis"]
    others.append(elsewhere / "kvgraph.lock")
    for file in others:
        file.parent.mkdir()
        file.touch()
    (parent / f"kvgraph-{'b' * 16}").symlink_to(elsewhere)
    killed.kill()
    killed.wait()
    assert left.exists()
    Scratch(parent).close()
    assert not left.parents[1].exists()
    assert all(file.exists() for file in (in_use, *others))


def test_runs_that_start_together_keep_their_folders(tmp_path):
    together = threading.Barrier(4)

    def start_runs(_):
        together.wait()
        for _ in range(50):
            scratch = Scratch(tmp_path)
            (scratch.path / "block").write_text("data")
            assert (scratch.path / "block").read_text() == "data"
            scratch.close()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(start_runs, range(4)))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.long
def test_a_forked_child_leaves_its_parents_store_alone(run_python, tmp_path, disk_backend):
    script = """
        import os, signal, sys
        import numpy as np
        import kvgraph as kg

        store = kg.open_store(sys.argv[1], scratch=sys.argv[2], message_memory=0)
        store.add(0, range(1_000_000), np.ones(1_000_000))
        for ending in (sys.exit, lambda: signal.raise_signal(signal.SIGTERM)):
            if not (child := os.fork()):
                signal.alarm(20)
                ending()
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        print(len(os.listdir(sys.argv[2])), sum(piece.messages.sum() for piece in store.scan(0)))
    """
    folders = "1" if disk_backend == "rocksdb" else "0"
    assert run_python(script, disk_backend, tmp_path).split() == ["0", "-15", folders, "1000000.0"]
    assert list(tmp_path.iterdir()) == []


def test_tmpdir_is_used_unless_it_is_a_ram_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    mounts = {"/": "ext4", f"{tmp_path}-other": "tmpfs"}

    def listed(all):
        return [SimpleNamespace(mountpoint=place, fstype=kind) for place, kind in mounts.items()]

    monkeypatch.setattr("psutil.disk_partitions", listed)
    assert default_parent() == tmp_path
    mounts[str(tmp_path.parent)] = "tmpfs"
    assert default_parent() == Path("/var/tmp")
    mounts[str(tmp_path)] = "ext4"
    assert default_parent() == tmp_path
    mounts.update({"/": "tmpfs", str(tmp_path): "ramfs"})
    with pytest.raises(StorageError, match="--scratch"):
        default_parent()


def test_at_exit_a_backend_is_closed_before_its_folder_goes(run_python, tmp_path):
    script = """
        import sys, weakref
        weakref.finalize(sys, int)  # as other libraries do, before kvgraph is imported
        import kvgraph as kg
        from kvgraph.storage.backends.file import FileBackend

        class Telling(FileBackend):
            needs_folder = True

            def close(self):
                print(self.directory.exists())

        store = kg.open_store(Telling, scratch=sys.argv[1], message_memory=0)
        store.add(0, [1], [0.5])
    """
    assert run_python(script, tmp_path) == "True"
    assert not list(tmp_path.iterdir())
