"""Scratch folders go away however their process ends, and nothing else does."""

import os
import signal
import stat
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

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
        ("os.kill(os.getpid(), signal.SIGTERM); time.sleep(60)", -signal.SIGTERM),
    ],
    ids=["success", "exception", "ctrl-c", "sigterm"],
)
def test_a_folder_is_gone_when_the_process_ends(start_python, tmp_path, ending, status):
    process = start_python(OWNER, tmp_path)
    assert Path(process.stdout.readline().strip(), "block").exists()
    process.communicate(ending, timeout=60)
    assert process.returncode == status
    assert list(tmp_path.iterdir()) == []


def test_sigterm_removes_a_store_that_is_being_written(start_python, tmp_path, disk_backend):
    script = """
        import sys, threading, time
        import numpy as np
        import kvgraph as kg

        store = kg.open_store(sys.argv[1], scratch=sys.argv[2], message_memory=0)

        def write():
            for step in range(100_000):
                store.clear(step % 4)
                store.add(step % 4, range(100_000), np.zeros(100_000))
                if step == 10:
                    print("writing", flush=True)

        threading.Thread(target=write).start()
        time.sleep(60)
    """
    process = start_python(script, disk_backend, tmp_path)
    assert process.stdout.readline() == "writing\n"
    process.terminate()
    assert process.wait(60) == -signal.SIGTERM
    assert list(tmp_path.iterdir()) == []


def test_a_programs_own_sigterm_handler_stays(run_python, tmp_path):
    script = """
        import signal, sys
        from pathlib import Path
        from kvgraph.storage.scratch import Scratch

        scratch = Scratch(Path(sys.argv[1]))
        signal.signal(signal.SIGTERM, lambda *_: print("mine"))
        scratch.close()
        signal.raise_signal(signal.SIGTERM)
        scratch = Scratch(Path(sys.argv[1]))
        signal.raise_signal(signal.SIGTERM)
        print(scratch.path.exists())
    """
    assert run_python(script, tmp_path).split() == ["mine", "mine", "True"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads the caught signals from /proc")
def test_sigterm_is_handled_only_while_there_is_scratch(run_python, tmp_path):
    script = r"""
        import re, signal, sys
        from concurrent.futures import ThreadPoolExecutor
        import kvgraph as kg

        def say_if_caught():
            caught = int(re.search(r"SigCgt:\s*(\w+)", open("/proc/self/status").read())[1], 16)
            print(caught >> (signal.SIGTERM - 1) & 1)

        graph = kg.Graph.from_edges([1], [2])
        stores = [kg.open_store("file", scratch=sys.argv[1], message_memory=0) for _ in range(2)]
        say_if_caught()
        with ThreadPoolExecutor() as pool:
            for store in stores:
                pool.submit(store.add, 0, [1], [1.0]).result()
            for store in stores:
                say_if_caught()
                pool.submit(store.close).result()
        say_if_caught()
        print(signal.getsignal(signal.SIGTERM).name)
    """
    assert run_python(script, tmp_path).split() == ["0", "1", "1", "0", "SIG_DFL"]


def test_sigterm_does_not_wait_for_a_long_c_call(start_python, tmp_path):
    process = start_python(OWNER, tmp_path)
    assert Path(process.stdout.readline().strip()).exists()
    process.stdin.write(
        "import hashlib; print(flush=True); hashlib.pbkdf2_hmac('sha1', b'', b'', 2**31 - 1)\n"
    )
    process.stdin.flush()
    process.stdout.readline()
    time.sleep(0.1)
    process.terminate()
    assert process.wait(10) == -signal.SIGTERM
    assert list(tmp_path.iterdir()) == []


def test_sigterm_to_a_new_fork_leaves_the_parent_alone(run_python, tmp_path):
    script = """
        import os, signal, sys, time
        from pathlib import Path
        from kvgraph.storage.scratch import Scratch

        scratch, endings = Scratch(Path(sys.argv[1])), set()
        for _ in range(20):
            if not (child := os.fork()):
                time.sleep(20)
                os._exit(0)
            os.kill(child, signal.SIGTERM)
            endings.add(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        print(*endings, scratch.path.exists())
    """
    assert run_python(script, tmp_path) == "-15 True"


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
    assert run_python(script, disk_backend, tmp_path).split() == ["0", "-15", "1", "1000000.0"]
    assert list(tmp_path.iterdir()) == []


def test_tmpdir_is_used_unless_it_is_a_ram_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    device, mounts = tmp_path.stat().st_dev, tmp_path / "mountinfo"
    line = f"36 35 {os.major(device)}:{os.minor(device)} / /somewhere rw shared:1 - {{}} none rw\n"
    mounts.write_text(line.format("ext4"))
    assert default_parent(mounts) == tmp_path
    mounts.write_text(line.format("tmpfs"))
    try:
        assert default_parent(mounts).stat().st_dev != device
    except StorageError as error:  # every candidate lies on that one device
        assert "--scratch" in str(error)


def test_at_exit_a_backend_is_closed_before_its_folder_goes(run_python, tmp_path):
    script = """
        import sys, weakref
        weakref.finalize(sys, int)  # as other libraries do, before kvgraph is imported
        import kvgraph as kg
        from kvgraph.storage.backends.file import FileBackend

        class Telling(FileBackend):
            def close(self):
                print(self.directory.exists())

        store = kg.open_store(Telling, scratch=sys.argv[1], message_memory=0)
        store.add(0, [1], [0.5])
    """
    assert run_python(script, tmp_path) == "True"
    assert not list(tmp_path.iterdir())
