"""What takes a real process: imports, pipes, signals and a full disk."""

import json
import os
import signal
import time
from pathlib import Path

import pytest

from benchmarks.disk import files_under

SPILLING = "--scratch scratch --message-memory 0"
ENDLESS = """\
import kvgraph as kg

@kg.program(compile=False)
def endless(v, messages, fail=False):
    v.send_to_neighbors(1.0)
    if v.superstep == 2 and v.index == 0:
        print("running", flush=True)
        assert not fail
"""


@pytest.fixture(autouse=True)
def endless_program(in_a_new_folder):
    Path("endless.py").write_text(ENDLESS)
    Path("scratch").mkdir()


def ending_of(process, given=None):
    out, err = process.communicate(given, timeout=300)
    lines = [line for line in err.splitlines() if not line.startswith("kvgraph: compiling")]
    return process.returncode, out, lines


def imported(lines):
    return {line.rpartition("|")[2].strip() for line in lines}


def test_help_imports_neither_numba_nor_pyarrow(start_kvgraph):
    status, out, lines = ending_of(start_kvgraph("pagerank --help", python=["-X", "importtime"]))
    assert status == 0 and "--memory" in out
    assert imported(lines) & {"typer", "numba", "pyarrow", "numpy"} == {"typer"}


def test_a_warm_run_from_a_pipe_is_silent_and_imports_nothing_needless(kvgraph, start_kvgraph):
    expected = kvgraph("pagerank edges.csv -o -").out
    process = start_kvgraph("pagerank - -o -", python=["-X", "importtime"])
    out, err = process.communicate(Path("edges.csv").read_text(), timeout=300)
    assert out == expected and "kvgraph: " not in err
    needless = {"pandas", "scipy.linalg", "scipy.sparse", "networkx", "distributed", "rocksdict", "lmdb"}
    assert imported(err.splitlines()) & {"numba", *needless} == {"numba"}


@pytest.mark.long
def test_a_first_run_says_once_that_it_is_compiling(start_kvgraph, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    out, err = start_kvgraph("generate uniform --vertices 2 --weights -o -").communicate(timeout=300)
    assert len(list(Path("cache").rglob("*.nbc"))) > 1 and len(out.splitlines()) == 33
    assert err.startswith("kvgraph: compiling") and err.count("\n") == 1


def test_a_broken_pipe_is_quiet(start_kvgraph):
    process = start_kvgraph("generate rmat --scale 30 -o -")
    assert process.stdout.readline() == "source,target\n"
    process.stdout.close()
    assert process.wait(60) == 141
    assert [line for line in process.stderr if "compiling" not in line] == []


@pytest.mark.parametrize("store", ["file", "lmdb", "rocksdb"])
def test_scratch_is_gone_after_success_and_after_an_exception(store, kvgraph):
    assert kvgraph(f"pagerank edges.csv {SPILLING} --store {store}").facts["spilled"] != "0B"
    assert os.listdir("scratch") == [] and files_under(Path("scratch")) == []
    assert (
        "AssertionError"
        in kvgraph(f"run endless.py edges.csv {SPILLING} --param fail=true --store", store).err
    )
    assert os.listdir("scratch") == [] and files_under(Path("scratch")) == []


@pytest.mark.long
@pytest.mark.parametrize(("number", "store"), [(signal.SIGINT, "lmdb"), (signal.SIGTERM, "rocksdb")])
def test_a_signal_removes_scratch_and_gives_the_usual_status(number, store, start_kvgraph):
    restore_ctrl_c = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    process = start_kvgraph(f"run endless.py edges.csv {SPILLING} --store {store} -o never.csv")
    signal.signal(signal.SIGINT, restore_ctrl_c)
    assert process.stdout.readline() == "running\n"
    assert bool(os.listdir("scratch")) == (store == "rocksdb")  # LMDB's file has no name
    process.send_signal(number)
    assert ending_of(process) == (128 + number, "", [])
    assert os.listdir("scratch") == [] and not Path("never.csv").exists()


@pytest.mark.long
def test_the_next_run_reclaims_a_killed_runs_scratch_but_not_a_live_ones(kvgraph, start_kvgraph):
    process = start_kvgraph(f"run endless.py edges.csv {SPILLING} --store rocksdb")
    assert process.stdout.readline() == "running\n"
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    held = set(Path("scratch").rglob("*"))
    assert kvgraph(f"pagerank edges.csv {SPILLING}").status == 0
    process.kill()
    process.wait()
    assert held and set(Path("scratch").rglob("*")) == held
    assert kvgraph(f"pagerank edges.csv {SPILLING}").status == 0
    assert os.listdir("scratch") == []


@pytest.mark.long
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_output_file_appears_whole_or_not_at_all(number, kvgraph, start_kvgraph):
    Path("out").mkdir()
    Path("out/big.csv").write_text("old")
    process = start_kvgraph("generate rmat --scale 24 -o out/big.csv")
    while sum(path.stat().st_size for path in Path("out").iterdir()) < 10_000:
        assert process.poll() is None
        time.sleep(0.005)
    process.send_signal(number)
    process.wait(60)
    assert Path("out/big.csv").read_text() == "old"
    if number == signal.SIGKILL:
        kvgraph("generate rmat --scale 2 -o out/big.csv")
    assert os.listdir("out") == ["big.csv"]


@pytest.mark.long
@pytest.mark.parametrize(
    "options", ["--scratch {} --message-memory 0", "--checkpoint {} --checkpoint-every 1", "-o {}/ranks.csv"]
)
def test_a_full_disk_is_an_error_that_names_the_folder(options, kvgraph, start_kvgraph, small_disk, tmp_path):
    kvgraph("generate uniform --vertices 20000 --degree 2 -o graph.txt")
    folder = tmp_path / "scratch"
    then_list = ["sh", "-c", '"$@"; status=$?; ls -A scratch; exit $status', "sh"]
    command = f"pagerank graph.txt {options.format(folder.name)}"
    status, left, (error,) = ending_of(start_kvgraph(command, under=[*small_disk(folder, "64k"), *then_list]))
    assert (status, left) == (1, "")
    assert error.startswith(f"kvgraph: error: the disk that holds {folder}") and "is full" in error


def test_statistics_on_standard_error_are_added_to_a_log(start_kvgraph):
    Path("log").write_text("earlier\n")
    logged = ["sh", "-c", '"$@" 2>>log', "sh"]
    assert ending_of(start_kvgraph("pagerank edges.csv --stats /dev/stderr", under=logged))[0] == 0
    log = Path("log").read_text()
    assert log.startswith("earlier\n") and "peak_memory" in json.loads(log[log.index("{") :])
