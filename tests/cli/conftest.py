import csv
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from kvgraph.cli import main


@dataclass
class Ending:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        """The CSV on standard output, without its header."""
        assert self.status == 0, self.err
        return list(csv.reader(self.out.splitlines(keepends=True)))[1:]

    @property
    def values(self):
        return {row[0]: float(row[1]) for row in self.rows}

    @property
    def facts(self):
        """The lines of a summary, by what is in their first column."""
        return {name: rest.strip() for name, _, rest in (x.partition("  ") for x in self.out.splitlines())}

    @property
    def error(self):
        assert (self.status, self.out) == (1, "") and self.err.startswith("kvgraph: error: "), self
        return self.err


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    """It holds edges.csv, with p>r and q>r."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("edges.csv").write_text("source,target\np,r\nq,r\n")


@pytest.fixture
def kvgraph(capsys):
    """Runs a command in this process. The words of the first argument are split, later ones are not."""

    def run(words, *more):
        with pytest.raises(SystemExit) as ending:
            main([*words.split(), *map(str, more)])
        out, err = capsys.readouterr()
        lines = [line for line in err.splitlines(keepends=True) if not line.startswith("kvgraph: compiling")]
        return Ending(ending.value.code, out, "".join(lines))

    return run


@pytest.fixture
def start_kvgraph():
    """Starts a command in a new process, with pipes. Whatever outlives the test is killed."""
    processes = []

    def start(words, under=(), python=()):
        command = [*under, sys.executable, *python, "-m", "kvgraph", *words.split()]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        processes.append(subprocess.Popen(command, text=True, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()
