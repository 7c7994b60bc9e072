"""`kvgraph run`."""

from pathlib import Path

import pytest

PROGRAMS = """\
import kvgraph as kg
from neighbouring_module import OFFSET

@kg.program(value="int64", aggregators={"total": "sum"})
def scaled(v, messages, factor):
    v.value += v.out_degree * factor + OFFSET
    v.aggregate("total", v.out_degree)
    v.vote_to_halt()

@kg.program(value=object, compile=False)
def echo(v, messages, anything=None, text=""):
    v.value = repr((anything, text, v.random()))
    v.vote_to_halt()

@kg.program(value=object, compile=False)
def fails(v, messages):
    if v.superstep == 2:
        v.value = 1 / v.out_degree

@kg.program(value=object, compile=False)
def mixed(v, messages):
    v.value = {1} if v.out_degree else (1, "a")
    v.vote_to_halt()

@kg.program(compile=False)
def prune(v, messages):
    if v.id == "p":
        v.remove_vertex(v.index)
    v.vote_to_halt()

def plain(v, messages): ...

if __name__ == "__main__":
    raise SystemExit("the main block ran")
"""


@pytest.fixture(autouse=True)
def programs(in_a_new_folder):
    Path("jobs").mkdir()
    Path("jobs/mine.py").write_text(PROGRAMS)
    Path("jobs/neighbouring_module.py").write_text("OFFSET = 100\n")


def test_a_program_runs_with_its_parameters_and_first_values(kvgraph):
    command = "run jobs/mine.py:scaled edges.csv --param factor=3"
    assert kvgraph(command, "-o", "-").values == {"p": 103, "q": 103, "r": 100}
    assert kvgraph(command, "--initial", -100).facts.items() >= {"aggregator total": "2", "p": "3"}.items()
    Path("ages.csv").write_text("id,age\np,10\nq,20\nr,30\n")
    assert kvgraph(f"{command} --vertices ages.csv --initial age -o -").values == {
        "p": 113,
        "q": 123,
        "r": 130,
    }


def test_parameters_are_literals_unless_they_are_declared_as_text(kvgraph):
    command = "run jobs/mine.py:echo edges.csv --param anything=(1,2.5) --param text=12"
    first, again, other = (kvgraph(command, "--seed", seed, "-o", "-").rows for seed in (1, 1, 2))
    assert first[0][1].startswith("((1, 2.5), '12', 0.") and first == again != other
    assert "((1, 2.5), '12', 0." in kvgraph(command).facts["p"]


def test_objects_that_make_no_column_are_written_as_text(kvgraph):
    ending = kvgraph("run jobs/mine.py:mixed edges.csv -o -")
    assert ending.rows == [["p", "{1}"], ["q", "{1}"], ["r", "(1, 'a')"]] and "become text" in ending.err


def test_a_changed_graph_can_be_written(kvgraph):
    ending = kvgraph("run jobs/mine.py:prune edges.csv --graph-output left.kvg")
    assert ending.facts["changed to"] == "directed, 2 vertices, 1 edges"
    assert kvgraph("build left.kvg -o -").rows == [["q", "r"]]


def test_an_exception_names_the_vertex_the_superstep_and_the_line(kvgraph):
    error = kvgraph("run jobs/mine.py:fails edges.csv").error
    assert "vertex 'r' in superstep 2: ZeroDivisionError" in error
    assert 'mine.py", line 18\n    v.value = 1 / v.out_degree' in error and "Traceback" not in error


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("jobs/mine.py:missing", "has no program 'missing'; it has scaled, echo, fails"),
        ("jobs/mine.py", "name a program"),
        ("jobs/mine.py:plain", "@kg.program"),
        ("missing.py:scaled", "missing.py: no such file"),
        ("edges.csv", "FILE.py:PROGRAM"),
        ("jobs/mine.py:scaled", "needs the parameter 'factor'"),
        ("jobs/mine.py:scaled --param factr=2", "no parameter 'factr'"),
        ("jobs/mine.py:scaled --param factor", "NAME=VALUE"),
        ("jobs/mine.py:echo --stats jobs/mine.py", "an input of this command"),
    ],
)
def test_mistakes_in_naming_a_program_are_explained(words, said, kvgraph):
    assert said in kvgraph("run", *words.split(), "edges.csv").error


@pytest.mark.parametrize(
    ("line", "kind"), [("def (", "SyntaxError"), ("import missing", "ModuleNotFoundError")]
)
def test_a_file_that_cannot_be_loaded_is_quoted(line, kind, kvgraph):
    Path("broken.py").write_text(f"\n{line}\n")
    error = kvgraph("run broken.py:anything edges.csv").error
    assert f"cannot load broken.py: {kind}" in error and f"line 2\n    {line}" in error.replace(
        ", in <module>", ""
    )


EMITTING = """
import kvgraph as kg

@kg.program(emits=[("to", "vertex"), ("digits", "int64")])
def listing(v, messages):
    for neighbor in v.neighbors:
        v.emit((neighbor, len(str(10**20))))  # too large for compiled code
    v.vote_to_halt()

@kg.program
def silent(v, messages):
    v.vote_to_halt()
"""


def test_an_interpreted_programs_emitted_rows_are_written(kvgraph):
    Path("rows.py").write_text(EMITTING)
    words = "run rows.py:listing edges.csv --no-compile"
    assert kvgraph(words, "--emitted", "-").rows == [["r", "21"], ["r", "21"]]
    assert kvgraph(words, "--emitted", "rows.csv").facts["emitted rows"] == "2"
    assert Path("rows.csv").read_text() == "to,digits\nr,21\nr,21\n"
    assert "an input of this command" in kvgraph(words, "--emitted", "edges.csv").error
    assert "extension" in kvgraph("run rows.py:listing missing.csv --emitted rows.png").error
    assert "declares emits=" in kvgraph("run rows.py:silent missing.csv --emitted rows.csv").error
