"""kvgraph on systems other than Linux, as far as Linux can stand in for them."""

import errno
import fcntl
import os
import re
import subprocess
import sys
import types
from pathlib import Path

import pytest

import kvgraph as kg
from kvgraph import machine

ROOT = Path(__file__).parents[1]
F_FULLFSYNC = 51


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="it hides what only Linux has")
@pytest.mark.parametrize(
    "tests",
    [
        "tests/stores/test_contract.py -k TestFile",
        "tests/stores/test_contract.py -k TestLmdb",
        "tests/stores/test_contract.py -k TestRocksDb",
        "tests/stores/test_surroundings.py -k copying",
        "tests/test_docs.py -k README",
    ],
)
def test_nothing_needs_what_macos_lacks(tests, tmp_path, monkeypatch, run_python):
    (tmp_path / "proc").symlink_to("/proc")
    monkeypatch.setenv("PROC_FOR_PSUTIL", str(tmp_path / "proc"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests" / "like_macos"), prepend=os.pathsep)
    assert run_python("import os; print(hasattr(os, 'fdatasync'))") == "False"
    command = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'tests'}", *tests.split()]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_only_one_module_asks_the_system():
    particular = re.compile(
        r'sys\.platform|"/(proc|sys)/|CDLL|fdatasync|os\.fsync|sched_getaffinity|getrusage|F_OFD|psutil'
    )
    package = Path(kg.__file__).parent
    asking = [path.name for path in package.rglob("*.py") if particular.search(path.read_text())]
    assert asking == ["machine.py"]


@pytest.fixture
def full_syncs(monkeypatch):
    """Has kvgraph take this for macOS. Each F_FULLFSYNC calls the function that the test passes."""

    def install(on_full_sync):
        def control(descriptor, command):
            assert command == F_FULLFSYNC
            on_full_sync(descriptor)

        monkeypatch.setattr(machine, "sys", types.SimpleNamespace(platform="darwin"))
        monkeypatch.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
        monkeypatch.setattr(fcntl, "fcntl", control)

    return install


@pytest.mark.parametrize("backend", ["file", "rocksdb"])  # LMDB flushes the drive by itself
def test_a_commit_on_macos_flushes_the_drive_before_and_after_its_record(backend, full_syncs, tmp_path):
    if backend == "rocksdb":
        pytest.importorskip("rocksdict")
    flushed = []
    with kg.open_store(backend, path=tmp_path / "store") as store:
        store.add(0, [1], [0.5])
        full_syncs(flushed.append)
        store.commit()
        assert len(flushed) == 2


@pytest.mark.parametrize(("number", "falls_back"), [(errno.ENOTSUP, True), (errno.EIO, False)])
def test_macos_falls_back_to_fsync_only_where_the_drive_cannot_be_flushed(
    number, falls_back, full_syncs, monkeypatch
):
    def refuse(descriptor):
        raise OSError(number, os.strerror(number))

    synced = []
    full_syncs(refuse)
    monkeypatch.setattr(os, "fsync", synced.append)
    if falls_back:
        machine.sync_file(7)
        assert synced == [7]
    else:
        with pytest.raises(OSError, match="Input/output error"):
            machine.sync_file(7)


def test_on_windows_the_first_use_says_to_use_wsl(run_python):
    script = """
        import os, signal, sys
        import kvgraph.cli  # with the libraries that it uses, which have to see the real system

        for name in [name for name in sys.modules if name.startswith("kvgraph")]:
            del sys.modules[name]
        sys.platform = "win32"
        sys.modules.update(fcntl=None, resource=None)
        del os.register_at_fork, signal.SIGHUP, signal.SIGPIPE
        import kvgraph as kg
        import kvgraph.nx_backend  # NetworkX imports this, whether or not it is wanted
        from kvgraph.cli import main

        for use in (lambda: kg.read("edges.csv"), lambda: main(["pagerank", "edges.csv"])):
            try:
                use()
            except (OSError, SystemExit) as error:
                print(error)
    """
    advice = "kvgraph runs on Linux and macOS. On Windows, install and run it in WSL."
    assert run_python(script).splitlines() == [advice, f"kvgraph: error: {advice}"]
