"""`kvgraph run` goes on from an earlier output."""

import subprocess
import sys

PROGRAM = """
import kvgraph as kg

@kg.program(compile=False)
def add(v, messages):
    v.value += sum(messages)
    v.vote_to_halt()
"""


def test_initial_default_and_messages(tmp_path):
    (tmp_path / "add.py").write_text(PROGRAM)
    (tmp_path / "edges.csv").write_text("source,target\np,q\nq,r\n")
    (tmp_path / "old.csv").write_text("id,value\np,1.5\nq,2\ngone,9\n")
    (tmp_path / "inbox.csv").write_text("id,message\nq,10\nq,20\n")
    line = [
        "run",
        "add.py",
        "edges.csv",
        "--initial",
        "old.csv",
        "--default",
        "inf",
        "--messages",
        "inbox.csv",
        "-o",
        "-",
    ]
    done = subprocess.run(
        [sys.executable, "-m", "kvgraph", *line], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    rows = [row.split(",") for row in done.stdout.split()[1:]]
    assert {vertex: float(value) for vertex, value in rows} == {"p": 1.5, "q": 32, "r": float("inf")}
