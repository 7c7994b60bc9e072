"""Being told: progress in a notebook, the word of compiling, and compiling's share of the statistics."""

import functools
import queue
import sys
import types

import pytest
from numba.core import event

import kvgraph as kg
from kvgraph import clock, notebook, progress
from kvgraph.graph.build import loading

HOUR = 3600


def compile_something(meanwhile=lambda: None):
    """Send the events that Numba sends when a kernel and its helper are not in the cache."""
    with event.trigger_event("numba:compile", data={}):
        with event.trigger_event("numba:compile", data={}):
            pass
        meanwhile()


@functools.cache
def loop():
    return kg.Graph.from_edges([1], [1])


def run_calling(action, **options):
    """Run two supersteps, and call `action` in the second."""

    @kg.program(value="int64", compile=False)
    def acting(v, messages):
        if v.superstep == 1:
            action()
            v.vote_to_halt()

    return kg.run(loop(), acting, **options)


class Kernel:
    """Stands in for IPython in a notebook. `shown` gets each text that is displayed or updated."""

    def __init__(self):
        self.kernel = object()
        self.execution_count = 1
        self.shown = queue.Queue()
        self.places = 0

    def display(self, bundle, raw, display_id):
        self.places += 1
        self.update(bundle, raw)
        return self

    def update(self, bundle, raw):
        self.shown.put(bundle["text/plain"])

    def wait_for(self, words):
        while words not in (text := self.shown.get(timeout=30)):
            pass
        return text


@pytest.fixture
def kernel(monkeypatch):
    run_calling(lambda: None)  # whatever kvgraph itself has to compile
    shell = Kernel()
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", types.SimpleNamespace(display=shell.display))
    monkeypatch.setattr(notebook, "_REFRESH_SECONDS", 0.001)
    monkeypatch.setattr(progress, "_TOLD", set())
    return shell


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("asked", [None, True])
def test_a_notebook_shows_progress_in_one_place_and_empties_it(kernel, capsys, asked):
    seen = []

    def watch():
        seen.append(kernel.wait_for("superstep 1"))
        compile_something(lambda: seen.append(kernel.wait_for("compiling")))

    run_calling(watch, progress=asked, max_supersteps=4)
    assert seen[0].startswith("acting  25%  superstep 1: 1 active  0:")
    assert seen[1].startswith("acting  25%")
    assert kernel.places == 1 and kernel.shown.queue[-1] == ""
    assert capsys.readouterr() == ("", "kvgraph: compiling for a first run; later runs start faster\n")


def test_a_quick_call_leaves_nothing_in_its_cell(kernel, monkeypatch):
    monkeypatch.setattr(notebook, "_REFRESH_SECONDS", HOUR)
    run_calling(lambda: None)
    assert kernel.places == 0


def test_each_cell_is_told_of_compiling_once(kernel, capsys):
    told = []
    for kernel.execution_count in (1, 1, 2):
        run_calling(compile_something)
        told.append(capsys.readouterr().err.count("compiling"))
    assert told == [1, 0, 1]


def test_a_notebook_can_ask_for_silence(kernel, capsys):
    run_calling(compile_something, progress=False)
    compile_something()  # the user's own use of Numba
    assert kernel.places == 0 and capsys.readouterr() == ("", "")


def test_a_script_with_no_terminal_is_told_nothing(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_TOLD", set())
    run_calling(compile_something)
    assert capsys.readouterr() == ("", "")


@pytest.fixture
def compile_for_an_hour(monkeypatch):
    """Stop the time, but for an hour in each call of the function that this gives."""
    now = [0.0]
    monkeypatch.setattr(clock, "perf_counter", lambda: now[0])
    monkeypatch.setattr(clock, "_compiling", clock._Compiling(0.0, None))

    def wait():
        now[0] += HOUR

    return lambda: compile_something(wait)


def test_compiling_is_no_part_of_a_superstep(compile_for_an_hour):
    stats = run_calling(compile_for_an_hour).stats
    assert [step["compile_seconds"] for step in stats.steps] == [0, HOUR]
    assert (stats.seconds, stats.compile_seconds) == (0, HOUR)
    assert (stats.steps[1]["seconds"], stats.steps[1]["compute_seconds"]) == (0, 0)


def test_compiling_is_no_part_of_loading(compile_for_an_hour, monkeypatch):
    shown = loading.progress

    def compile_first(options, title, **more):
        if title == "Building":
            compile_for_an_hour()
        return shown(options, title, **more)

    monkeypatch.setattr(loading, "progress", compile_first)
    stats = kg.Graph.from_edges([1], [2]).load_stats
    assert (stats["seconds"], stats["compile_seconds"]) == (0, HOUR)


def test_only_the_run_that_compiles_a_program_counts_it():
    def fresh(v, messages):
        v.value = v.index + 41
        v.vote_to_halt()

    program = kg.program(value="int64")(fresh)
    graph = kg.Graph.from_edges([1], [2])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kvgraph.compiler.cache._folders", list)
        first, second = kg.run(graph, program).stats, kg.run(graph, program).stats
    assert first.compile_seconds >= first.steps[0]["compile_seconds"] > 0
    assert second.compile_seconds == 0
