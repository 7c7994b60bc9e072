"""The small-frontier loop's errors, statistics and limits. `test_against_model` has its results."""

import math
import signal
import threading
import warnings

import numba
import numpy as np
import pytest

import kvgraph as kg
from tests.engine.routes import frontier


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


@pytest.mark.long
def test_a_run_that_stays_small_takes_one_call():
    with frontier() as done:
        kg.run(path(100), relay, params={"fault": "", "at": 0})
    assert done == [100]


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
@pytest.mark.parametrize("mode", ["on", "pages"])
def test_errors_are_worded_as_ever(mode, fault, error, text):
    with frontier(mode) as done, pytest.raises(error, match=text):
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
@pytest.mark.parametrize("store", ["memory", "file"])
def test_converted_ids_that_do_not_fit_keep_the_loop_going(store):
    """They are widened from int32, so the loop has copies of its own, which it pages or makes again."""
    ids = np.arange(100, dtype=np.int32)
    graph = kg.Graph.from_edges(ids[:-1], ids[1:], store=store)
    with frontier("pages") as done:
        result = kg.run(graph, delegate, params={"step": pass_on}, max_supersteps=200)
    assert len(done) == 1
    assert result.values.tolist() == [0, *range(3, 102)]


@pytest.fixture
def saved_path(tmp_path):
    """The file of a path whose blocks are large enough to be worth reading by pages."""
    path(600_000).save(tmp_path / "path.kvg")
    return tmp_path / "path.kvg"


@pytest.mark.parametrize("mode", ["on", "pages"])
def test_a_flipped_byte_fails_only_the_run_that_reaches_its_page(saved_path, mode):
    targets = kg.read(saved_path).contents.edges.partitions[0].columns["target"][0].pages[0]
    data = bytearray(saved_path.read_bytes())
    data[targets.offset + 4 * 3000] ^= 1  # in the edge from vertex 3000
    saved_path.write_bytes(data)
    graph = kg.read(saved_path)
    params = {"fault": "", "at": 0}
    with frontier(mode), warnings.catch_warnings(action="ignore"):
        result = kg.run(graph, relay, params=params, max_supersteps=10)
        assert result.values[:11].tolist() == [*range(1, 11), 0]
        with pytest.raises(kg.CorruptionError, match=r"path\.kvg"):
            kg.run(graph, relay, params=params)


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
@pytest.mark.parametrize("mode", ["on", "pages"])
def test_more_sleepers_than_the_heap_holds(mode, count):
    alarms = np.random.default_rng(count).integers(1, 40, count).astype(float)
    alarms[::7] = math.inf
    with frontier(mode) as done:
        result = kg.run(path(count), doze, params={"alarms": alarms})
    assert sum(done) >= 39 and len(done) < 5
    assert np.array_equal(result.values, np.where(alarms < math.inf, alarms + alarms / 1000, 0))


@pytest.mark.parametrize("mode", ["on", "pages"])
def test_more_sleepers_wake_together_than_a_superstep_holds(mode):
    """The heap has all 70,000 of them, since it grows with the graph."""
    alarms = np.full(2_400_000, math.inf)
    alarms[:70_000] = 2
    alarms[-2:] = 1, 3
    with frontier(mode):
        result = kg.run(path(len(alarms)), doze, params={"alarms": alarms})
    assert np.array_equal(result.values, np.where(alarms < math.inf, alarms + alarms / 1000, 0))
