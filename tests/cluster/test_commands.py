"""The command line on a cluster."""

import json
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from kvgraph.cli import main

pytestmark = pytest.mark.long

PROGRAM = """
import kvgraph as kg
from neighbor import weigh

@kg.program(compile=False)
def weighed(v, messages):
    v.value = weigh(v.out_degree)
    v.vote_to_halt()
"""


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("edges.csv").write_text("source,target\n1,2\n1,3\n2,3\n")


def status(*words):
    with pytest.raises(SystemExit) as ending:
        main(words)
    return ending.value.code


def test_a_program_and_its_neighbour_go_to_a_running_cluster(client):
    Path("mine.py").write_text(PROGRAM)
    Path("neighbor.py").write_text("def weigh(degree):\n    return degree / 2\n")
    assert status("run", "mine.py", "edges.csv", "--scheduler", client.scheduler.address, "-o", "out/") == 0
    assert pq.read_table("out").to_pydict() == {"id": [1, 2, 3], "value": [1.0, 0.5, 0.0]}


def test_workers_are_started_on_loopback_and_leave_nothing(tmp_path, capsys):
    words = ["pagerank", "edges.csv", "-o", "-"]
    more = ["--workers", "2", "--stats", "stats.json", "--message-memory", "0", "--scratch", "scratch"]
    done = subprocess.run([sys.executable, "-m", "kvgraph", *words, *more], capture_output=True, text=True)
    assert (done.returncode, status(*words)) == (0, 0), done.stderr
    assert done.stdout == capsys.readouterr().out
    addresses = [worker["address"] for worker in json.loads(Path("stats.json").read_text())["workers"]]
    assert [address.rpartition(":")[0] for address in addresses] == ["tcp://127.0.0.1"] * 2
    assert not list(Path("scratch").iterdir())


def test_both_flags_at_once(capsys):
    assert status("info", "edges.csv", "--workers", "1", "--scheduler", "tcp://127.0.0.1:1") == 1
    assert "choose one" in capsys.readouterr().err


def test_the_log_and_a_plot_come_to_the_client(client, capsys):
    assert status("scc", "edges.csv", "--scheduler", client.scheduler.address, "-v", "--plot", "a.png") == 0
    told = capsys.readouterr().err
    assert told.count("directed, 3 vertices, 3 edges") == 1 and "worker 0: budget of" in told
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")
