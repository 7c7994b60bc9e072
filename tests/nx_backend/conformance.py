"""Runs NetworkX's own tests on the backend, and counts those that kvgraph really answered.

    python -m tests.nx_backend.conformance [--quick] [--only PATTERN] [--calls N] [pytest's arguments]

It takes every test module that calls a registered function. Whatever kvgraph lacks or declines falls back to
NetworkX, so that a test gets as far as its calls of those functions. A call takes milliseconds, and a few
tests make hundreds of thousands, hence `--calls`.
"""

import argparse
import os
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import networkx as nx
import pytest

from kvgraph.nx_backend import interface
from kvgraph.nx_backend.functions import FUNCTIONS
from kvgraph.nx_backend.registry import Function

ROOT = Path(nx.__file__).parent
#: The modules that test the registered functions themselves.
QUICK = """
    pagerank degree_centrality connected weakly_connected strongly_connected core cluster quality leiden
    unweighted weighted generic bfs dag bridges mst
    hits eigenvector_centrality betweenness_centrality harmonic_centrality correlation ego
"""
#: These expect the very partitions, or the number of levels, that NetworkX's own random draws lead to.
OWN_DRAWS = (
    "test_partitions_yields_copy",
    "test_resolution_kwarg_cpm",
    "test_expected_stable_across_code_changes_cpm",
    "test_cpm_node_weights_on_G",
)


class Counting:
    """A pytest plugin. An answer is a result, or any exception but the one that declines."""

    def __init__(self, most_calls):
        self.answers, self.declined, self.cut = [], False, False
        self.tests, self.by_function = Counter(), Counter()
        patch, call, can_run = pytest.MonkeyPatch(), Function.__call__, interface.can_run

        def counted_call(function, *args, **kwargs):
            self.answers.append(function.answer.__name__)
            try:
                return call(function, *args, **kwargs)
            except NotImplementedError:
                self.answers.pop()
                self.declined = True
                raise

        def counted_can_run(*arguments):
            if len(self.answers) >= most_calls:
                self.cut = True
                return False
            return can_run(*arguments)

        patch.setattr(Function, "__call__", counted_call)
        patch.setattr(interface, "can_run", counted_can_run)

    def pytest_runtest_logreport(self, report):
        if report.when == "call" and report.passed:
            self.tests[self.outcome()] += 1
            self.by_function.update(set(self.answers))
        self.answers, self.declined, self.cut = [], False, False

    def outcome(self):
        if not self.answers:
            return "declined every call" if self.declined else "was not asked"
        if self.cut:
            return "answered as many calls as --calls allows"
        return "answered some calls and declined others" if self.declined else "answered every call"

    def pytest_terminal_summary(self, terminalreporter):
        write = terminalreporter.write_line
        write(", ".join(f"{name} {self.by_function[name]}" for name in sorted(self.by_function)))
        write(f"Of the tests of NetworkX {nx.__version__} that passed, kvgraph")
        for outcome, count in sorted(self.tests.items()):
            write(f"{count:6} {outcome}")


def modules(quick):
    call = re.compile("|".join(rf"\b{name}\(|nx\.{name}\b" for name in FUNCTIONS))
    for path in sorted(ROOT.glob("**/tests/test_*.py")):
        wanted = not quick or path.stem.removeprefix("test_") in QUICK.split()
        if wanted and call.search(path.read_text()):
            yield str(path)


def main(arguments):
    os.environ.update(NETWORKX_TEST_BACKEND="kvgraph", NETWORKX_FALLBACK_TO_NX="True")
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--quick", action="store_true", help="only the modules about those functions")
    parser.add_argument("--only", default="", help="only the modules whose paths match this pattern")
    parser.add_argument("--calls", type=int, default=20, help="NetworkX answers a test's further calls")
    own, rest = parser.parse_known_args(arguments)
    if not (paths := [path for path in modules(own.quick) if re.search(own.only, path)]):
        parser.error("no module matches")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # some of the tests write files
        settings = ["-q", "-c", os.devnull, f"--rootdir={ROOT}", f"--confcutdir={ROOT}", "-pno:cacheprovider"]
        settings += [f"--deselect=algorithms/community/tests/test_leiden.py::{name}" for name in OWN_DRAWS]
        return pytest.main([*settings, *rest, *paths], [Counting(own.calls)])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
