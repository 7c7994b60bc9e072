"""What editors and mypy see of `kg.` from a user's script."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import kvgraph as kg

SCRIPT = """\
import kvgraph as kg

@kg.program(value="int64")
def count(v: kg.Vertex, messages: object) -> None:
    v.sned(0, 1)

reveal_type(kg.pagerank(kg.read("edges.csv"), memory="1GB"))
reveal_type(count)
"""


@pytest.mark.long
def test_mypy_sees_real_types_and_a_misspelled_member(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "script.py").write_text(SCRIPT + "".join(f"reveal_type(kg.{name})\n" for name in kg.__all__))
    # On PYTHONPATH, kvgraph is an installed package to mypy, which trusts it only with its py.typed.
    environment = os.environ | {"PYTHONPATH": str(Path(kg.__file__).parents[1])}
    command = [sys.executable, "-m", "mypy", "script.py"]
    said = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    (error,) = re.findall(r"error: (.*)", said)
    assert '"Vertex" has no attribute "sned"' in error
    result, program, *names = re.findall(r'Revealed type is "(.*)"', said)
    assert (result, program) == ("kvgraph.graph.result.Result", "kvgraph.engine.program.Program")
    assert [name for name, kind in zip(kg.__all__, names, strict=True) if kind == "Any"] == []


def test_every_public_name_can_be_imported():
    assert {"Vertex", "Part", "Master", "Edge", "Job"} <= {name for name in dir(kg) if getattr(kg, name)}
