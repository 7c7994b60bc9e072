"""Every `python` and `sh` block of the README and the docs runs. A page's blocks run in order."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^( *)```(python|sh)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
#: Setting up, testing and benchmarking, with any lines that continue the command.
LEFT_OUT = re.compile(r"^(make|git|pip|python -m (benchmarks|pytest))\b(.*\\\n)*.*", re.MULTILINE)
#: CI runs the other pages in an install with no extras too.
NEED_AN_EXTRA = {
    "backends.md",
    "cluster.md",
    "commands.md",
    "networkx.md",
    "questions.md",
    "reading.md",
    "recipes.md",
    "running.md",
}
#: These start many processes, or compile many programs.
SLOW = {
    "algorithm-api.md",
    "checkpoints.md",
    "cluster.md",
    "commands.md",
    "operators.md",
    "patterns.md",
    "programs.md",
    "questions.md",
    "recipes.md",
    "records.md",
    "updating.md",
}


def marks_of(page):
    marks = []
    if page.name in NEED_AN_EXTRA:
        marks.append(pytest.mark.extra)
    if page.name in SLOW:
        marks.append(pytest.mark.long)
    return marks


PAGES = [
    pytest.param(page, id=page.name, marks=marks_of(page))
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(page.read_text())
]


@pytest.mark.parametrize("page", PAGES)
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch):
    for place in (tmp_path, tmp_path / "docs" / "examples"):
        shutil.copytree(ROOT / "docs" / "examples", place, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    module = types.ModuleType("__main__")  # as in a script, where dataclasses and pickle can find it
    monkeypatch.setitem(sys.modules, "__main__", module)
    text = page.read_text()
    for block in BLOCK.finditer(text):
        line, code = text.count("\n", 0, block.start(3)), textwrap.dedent(block[3])
        if block[2] == "python":
            exec(compile("\n" * line + code, page, "exec", dont_inherit=True), vars(module))
        else:
            script = ["sh", "-ec", LEFT_OUT.sub("", code)]
            done = subprocess.run(script, stdin=subprocess.DEVNULL, capture_output=True, text=True)
            assert done.returncode == 0, f"{page.name}, line {line}: {done.stderr}"
