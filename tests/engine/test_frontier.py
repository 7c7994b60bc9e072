"""The small-frontier loop gives the model's results, whether it is always on or comes and goes."""

import math
import signal
import tempfile
import threading
import warnings
from contextlib import contextmanager
from unittest import mock

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvgraph as kg
from kvgraph.engine import loop
from kvgraph.engine.runners.frontier import runner
from kvgraph.options import BACKENDS
from kvgraph.storage.budget import Budget
from tests.engine import test_against_model as programs
from tests.engine.cases import SETTINGS, cases, options, rows

#: Always on; or leaving because supersteps are too large, blocks do not fit or send buffers overflow.
MODES = st.sampled_from(["on", "capacity", "blocks", "buffers", "on"])
STORES = st.sampled_from(BACKENDS)


@contextmanager
def frontier(mode="on"):
    """Gives a list of how many supersteps each call of the compiled loop did."""
    done, original, capacity_for = [], runner.FrontierRunner.run_supersteps, runner.capacity_for

    def counted(self, count):
        done.append(len(counts := original(self, count)))
        return counts

    def is_small(self):
        return self._run.counts.awake + self._run.counts.messages <= loop.capacity_for(self._run)

    tighter = {
        "on": mock.patch.object(runner, "capacity_for", capacity_for),
        "capacity": mock.patch.object(runner, "capacity_for", lambda run: 25),
        "blocks": mock.patch.object(Budget, "for_one_thread", runner.STATE.itemsize + 300),
        "buffers": mock.patch("kvgraph.runtime.buffers._MAX_BIN", 100),
    }
    with (
        mock.patch.object(runner.FrontierRunner, "run_supersteps", counted),
        mock.patch.object(loop._Loop, "is_frontier_small", is_small),
        tighter[mode],
    ):
        yield done


@pytest.mark.parametrize("combiner", [None, "sum", "min", programs.lopsided])
def test_messages_arrive_in_one_order(small_partitions, combiner):
    shares = set()

    @settings(max_examples=40)
    @given(cases(), STORES, SETTINGS, MODES, programs.SALTS, programs.SHARES, st.sampled_from([1, 3]))
    def check(case, store, setting, mode, salt, share, repeats):
        params = {"salt": salt, "share": share, "repeats": repeats}
        model = case.model().run(programs.chatter, 0.1, params, combiner)
        graph, program = case.graph(small_partitions), kg.program(programs.chatter, combiner=combiner)
        with frontier(mode) as done:
            result = kg.run(graph, program, params=params, initial=0.1, **options(store, setting))
        assert (result.to_dict(), rows(result)) == (model.by_id(), model.steps)
        assert mode != "on" or done == [len(model.steps)]
        shares.add(0 < sum(done) < len(model.steps))

    check()
    assert shares == {False, True}


@settings(max_examples=30)
@given(
    cases(), STORES, SETTINGS, MODES, programs.SALTS, st.sampled_from([None, programs.blend]), st.booleans()
)
def test_records_aggregators_and_the_master(
    small_partitions, case, store, setting, mode, salt, combiner, led
):
    params, initial = {"salt": salt, "phase": 0}, programs.state(5, 0.5, 0.25)
    master = programs.conduct if led else None
    model = case.model().run(
        programs.gather, initial, params, combiner, programs.AGGREGATORS, master, programs.State._make
    )
    kinds = {"value": programs.STATE, "message": programs.STATE, "combiner": combiner}
    program = kg.program(programs.gather, **kinds, aggregators=programs.DECLARED, master=master)
    with frontier(mode):
        result = kg.run(
            case.graph(small_partitions), program, params=params, initial=initial, **options(store, setting)
        )
    assert [(int(row["mark"]), tuple(row["pair"].tolist())) for row in result.values] == list(
        model.values.values()
    )
    assert result.aggregated == {name: model.aggregated(name) for name in programs.AGGREGATORS}
    assert rows(result) == model.steps


@settings(max_examples=25)
@given(cases(), STORES, SETTINGS, MODES, programs.SALTS)
def test_lists(small_partitions, case, store, setting, mode, salt):
    model = case.model().run(programs.relay, 0, {"salt": salt})
    program = kg.program(programs.relay, value="int64", message="int64[]")
    with frontier(mode):
        result = kg.run(
            case.graph(small_partitions), program, params={"salt": salt}, **options(store, setting)
        )
    assert (result.to_dict(), rows(result)) == (model.by_id(), model.steps)


@settings(max_examples=10)
@given(cases(), st.permutations(BACKENDS), programs.SALTS, st.lists(MODES, min_size=4, max_size=4))
def test_caps_and_checkpoints(small_partitions, case, stores, salt, modes):
    params = {"salt": salt, "share": 60, "repeats": 1}
    model = case.model().run(programs.chatter, 0.1, params)
    graph, program = case.graph(small_partitions), kg.program(programs.chatter)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for store, cap, mode in zip(stores, (1, 3, 6, None), modes, strict=True):
            with frontier(mode):
                how = {"checkpoint": folder, "checkpoint_every": 2, "max_supersteps": cap, "store": store}
                result = kg.run(graph, program, params=params, initial=0.1, **how)
            assert rows(result) == model.steps[:cap]
    assert result.to_dict() == model.by_id()


@kg.program(
    value="int64", message="int64", combiner="sum", aggregators={"total": kg.Aggregator("sum", "int64")}
)
def relay(v, messages, fault, at):
    """Passes a count along a path, or round a ring for ever."""
    if messages or v.index == v.superstep == 0:
        v.value = v.superstep + 1 // (not (fault == "program" and v.superstep == at))
        for _ in range(2):
            v.send_to_neighbors(2**62 if fault == "messages" and v.superstep == at else 1)
            v.aggregate("total", 2**62 if fault == "aggregator" and v.superstep == at else 1)
    v.vote_to_halt()


def path(length):
    return kg.Graph.from_edges(np.arange(length - 1), np.arange(1, length))


def test_statistics_stay_bounded_over_many_supersteps():
    length = 300_000
    result = kg.run(path(length), relay, params={"fault": "", "at": 0})
    assert np.array_equal(result.values, np.arange(length) + 1)
    steps = result.stats.steps
    assert (result.stats.supersteps, result.stats.messages) == (length, 2 * length - 2)
    assert len(steps) < 3000
    assert [step["superstep"] for step in steps[1:]] == np.cumsum([s["supersteps"] for s in steps])[
        :-1
    ].tolist()
    assert all(step["active"] == step["supersteps"] for step in steps[1:])
    assert all(step.keys() == steps[0].keys() for step in steps)


@pytest.mark.parametrize(
    ("fault", "error", "text"),
    [
        ("program", kg.ProgramError, r"vertex 70 in superstep 70: ZeroDivisionError(.|\n)*v\.value = "),
        ("messages", kg.SumError, "the messages of vertex 71"),
        ("aggregator", kg.SumError, "the aggregator 'total'"),
    ],
)
def test_errors_are_worded_as_ever(fault, error, text):
    with frontier() as done, pytest.raises(error, match=text):
        kg.run(path(100), relay, params={"fault": fault, "at": 70})
    assert done == ([71, 0] if fault == "messages" else [])


takes_a_function = pytest.mark.filterwarnings("ignore:First-class function type")


@numba.njit
def pass_on(v):
    v.send(min(v.index + 1, 99), 1)
    v.send_to_neighbors(1)


@kg.program(value="int64", message="int64")
def delegate(v, messages, step):
    if not v.value and (len(messages) or v.index == 0):
        v.value = v.id + len(messages)
        step(v)
    v.vote_to_halt()


@takes_a_function
def test_sends_that_only_a_parameter_names_are_delivered():
    with frontier():
        result = kg.run(path(100), delegate, params={"step": pass_on})
    assert result.values.tolist() == [0, *range(3, 102)]


@takes_a_function
def test_converted_ids_count_against_the_memory_backend():
    """They are widened from int32, so the loop holds copies of its own, and has to leave to free them."""
    ids = np.arange(100, dtype=np.int32)
    graph = kg.Graph.from_edges(ids[:-1], ids[1:], store="memory")
    with frontier("blocks") as done:
        kg.run(graph, delegate, params={"step": pass_on})
    assert max(done) == 1


def test_ctrl_c_stops_an_endless_run():
    ring, params = kg.Graph.from_edges(np.arange(100), (np.arange(100) + 1) % 100), {"fault": "", "at": 0}
    with frontier(), warnings.catch_warnings(action="ignore"):
        kg.run(ring, relay, params=params, max_supersteps=5)
    timer = threading.Timer(0.3, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            kg.run(ring, relay, params=params)
    finally:
        signal.signal(signal.SIGINT, handler)


@kg.program
def doze(v, messages, alarms):
    if v.superstep == 0:
        v.sleep_until(alarms[v.index])
    else:
        v.value = v.superstep + v.priority / 1000
    v.vote_to_halt()


@pytest.mark.parametrize("count", [500, 40_000, 70_000])
def test_more_sleepers_than_the_heap_holds(count):
    alarms = np.random.default_rng(count).integers(1, 40, count).astype(float)
    alarms[::7] = math.inf
    with frontier() as done:
        result = kg.run(path(count), doze, params={"alarms": alarms})
    assert sum(done) >= 39 and len(done) < 5
    assert np.array_equal(result.values, np.where(alarms < math.inf, alarms + alarms / 1000, 0))
