"""Broadcasts in waves of every width give the model's results, and a small budget chooses them."""

import tempfile
import warnings
from contextlib import contextmanager, nullcontext
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvgraph as kg
from kvgraph.engine.delivery import waves
from kvgraph.options import BACKENDS
from tests.engine import test_against_model as programs
from tests.engine.cases import SETTINGS, cases, options, rows
from tests.engine.test_frontier import frontier
from tests.engine.test_mutations import assert_as_modelled, jobs

SHARES = st.sampled_from([100, 60])
WIDTHS, STRIPE_BYTES = st.sampled_from([2, 1, 3, 5, 16]), st.sampled_from([64, 1, 200])


@contextmanager
def waves_of(width, stripe_bytes=None):
    """With a stripe's size, they fold where they can. Gives a set of (kind, whether all have sent)."""
    chosen = set()

    def choose(run, slots, everyone):
        kind = waves.FoldingWaves if stripe_bytes and waves.FoldingWaves.suits(run) else waves.CopyingWaves
        chosen.add((kind, everyone))
        return kind, width

    with mock.patch.multiple(waves, choose_waves=choose, BLOCK_BYTES=stripe_bytes):
        yield chosen


@pytest.mark.parametrize("combiner", [None, "sum", programs.lopsided])
def test_messages_arrive_in_one_order(small_partitions, combiner):
    chosen = set()

    @settings(max_examples=25)
    @given(cases(), st.sampled_from(BACKENDS), SETTINGS, programs.SALTS, SHARES, WIDTHS, STRIPE_BYTES)
    def check(case, store, setting, salt, share, width, size):
        params = {"salt": salt, "share": share, "repeats": 1}
        model = case.model().run(programs.chatter, 0.1, params, combiner)
        for compiled, stripe_bytes in (True, None), (True, size), (False, size):
            program = kg.program(programs.chatter, combiner=combiner, compile=compiled)
            with waves_of(width, stripe_bytes) as used:
                graph, how = case.graph(small_partitions), options(store, setting)
                result = kg.run(graph, program, params=params, initial=0.1, **how)
            assert (result.to_dict(), rows(result)) == (model.by_id(), model.steps)
            chosen.update(used)

    check()
    assert len(chosen) == (4 if combiner else 2)


@settings(max_examples=20)
@given(cases(), SETTINGS, st.sampled_from([None, "sum"]), WIDTHS)
def test_a_program_by_partition(small_partitions, case, setting, combiner, width):
    model = case.model().run(programs.spread, 0.1, {}, combiner)
    program = kg.program(programs.spread_by_partition, combiner=combiner, per_partition=True)
    with waves_of(width):
        result = kg.run(case.graph(small_partitions), program, initial=0.1, **setting)
    assert (result.to_dict(), rows(result)) == (model.by_id(), model.steps)


def test_through_mutations_and_checkpoints(small_partitions):
    chosen = []

    @settings(max_examples=8)
    @given(jobs("indexes"), st.permutations(BACKENDS), WIDTHS)
    def check(job, stores, width):
        case, arguments, params, model = job
        graph, program = case.graph(small_partitions), kg.program(**arguments)
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(), waves_of(width, 64) as used:
            warnings.simplefilter("ignore", kg.ConvergenceWarning)
            for store, cap in zip(stores, (1, 2, 4, None), strict=True):
                how = {"checkpoint": folder, "max_supersteps": cap, "store": store}
                result = kg.run(graph, program, params=params, initial=7, **how)
        assert_as_modelled(result, model)
        chosen.extend(used)

    check()
    assert chosen


def weigh(v, messages, way):
    for message in messages:
        v.value = message
    if v.superstep < 2 and way == "add":
        v.send_both_ways(v.value, weighted="add")
    elif v.superstep < 2:
        v.send_to_in_neighbors(v.value, weighted="multiply")
    v.vote_to_halt()


@pytest.mark.parametrize("way", ["add", "multiply"])
@pytest.mark.parametrize("route", ["edges", "tables", "waves", "frontier"])
def test_weights_change_the_first_field_of_a_record(small_partitions, way, route):
    """Around a ring, a vertex ends with the value from two edges on."""
    random, kind = np.random.default_rng(0), np.dtype([("pair", "float32", 2), ("tag", "int16")])
    first, weights = np.zeros(30, kind), random.uniform(-3, 3, 30)
    first["pair"], first["tag"] = random.random((30, 2)), np.arange(30)
    expected, operation = first, np.add if way == "add" else np.multiply
    for _ in range(2):
        expected = np.roll(expected, -1)
        expected["pair"] = operation(expected["pair"], weights[:, None])
    with small_partitions():
        ring = kg.Graph.from_edges(np.arange(30), (np.arange(30) + 1) % 30, weights=weights)
    routes = {
        "edges": mock.patch("kvgraph.engine.delivery.broadcast._ROUTED_SHARE", 9),
        "tables": nullcontext(),
        "waves": waves_of(3),
        "frontier": frontier(),
    }
    with routes[route]:
        result = kg.run(ring, kg.program(weigh, value=kind, message=kind), params={"way": way}, initial=first)
    assert result.values.tobytes() == expected.tobytes()


def test_a_graph_with_other_weights_does_not_get_the_first_ones(small_partitions):
    with small_partitions():
        graph = kg.Graph.from_edges([0, 0, 1, 2], [1, 2, 0, 0], weights=[1.0, 3.0, 1.0, 1.0])
    first = kg.pagerank(graph, weighted=True).values
    flipped = kg.pagerank(kg.map_edges(graph, {"weight": lambda e: 4 - e.weight}), weighted=True).values
    assert first[1] < first[2] and np.allclose(flipped, first[[0, 2, 1]])


def scale(v, messages):
    v.send_to_neighbors(1, weighted="multiply")


@pytest.mark.parametrize(("compiled", "error"), [(True, kg.CompileError), (False, kg.ProgramError)])
def test_only_floats_take_weights(compiled, error):
    with pytest.raises(error, match=r"a weighted message is a float, .* not int64"):
        kg.run(kg.Graph.from_edges([1], [2]), kg.program(scale, message="int64", compile=compiled))


def pass_on(part):
    for local, _, messages in part.messages():
        part.values[local] = messages
    if part.superstep < 2:
        part.send_to_neighbors(np.arange(part.size), part.values)
    else:
        part.vote_to_halt()


def test_copies_that_outgrow_the_budget_are_not_spilled(small_partitions):
    """The messages take 0.8 MB, and their copies 12 MB."""
    random, count = np.random.default_rng(0), 32_768
    sources, targets = np.arange(count).repeat(16), random.integers(0, count, 16 * count)
    expected = first = random.integers(0, 1000, (count, 3))
    for _ in range(2):
        sent, expected = expected[sources], np.zeros_like(first)
        np.add.at(expected, targets, sent)
    with small_partitions(8, 17):
        graph = kg.Graph.from_edges(sources, targets)
    program = kg.program(
        pass_on, value=("int64", 3), message=("int64", 3), combiner="sum", per_partition=True
    )
    result = kg.run(graph, program, initial=first, memory="8MB", threads=2)
    assert np.array_equal(result.values, expected)
    assert result.stats.steps[2]["spilled_bytes"] == 0
