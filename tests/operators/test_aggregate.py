"""aggregate_messages, against a loop over a list of edges."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvgraph as kg
from tests.operators.helpers import SETTINGS, Model, models, recording_backend, run_options
from tests.sweeps import examples

QUALIFIES = {
    None: lambda source, target: True,
    "source": lambda source, target: source,
    "target": lambda source, target: target,
    "either": lambda source, target: source or target,
    "both": lambda source, target: source and target,
}


def both_ends(e, scale=1.0):
    e.send_to_target(e.source_value * e.weight * scale)
    if e.source_index != e.target_index:
        e.send_to_source(e.target_value - e.weight)


def forward(e):
    e.send_to_target(e.source_value)


def backward(e):
    e.send_to_source(e.target_value)


def random_graph(vertices=300, edges=20_000):
    random = np.random.default_rng(0)
    return kg.Graph.from_edges(*random.integers(0, vertices, (2, edges)), random.random(edges))


@settings(max_examples=examples(50))
@given(models(), run_options, st.sampled_from(list(QUALIFIES)), st.randoms(use_true_random=True))
def test_against_a_plain_loop(small_partitions, model, options, end, random):
    values = {vertex: random.random() for vertex in model.ids}
    active = {vertex for vertex in model.ids if random.random() < 0.4}
    expected = dict.fromkeys(model.ids, 0.0)
    for source, target, weight in model.stored():
        if QUALIFIES[end](source in active, target in active):
            expected[target] += values[source] * weight * 3
            expected[source] += (values[target] - weight) * (source != target)
    options = options | ({"active": active, "active_end": end} if end else {})
    graph, values = model.load(small_partitions), list(values.values())
    found = kg.aggregate_messages(graph, both_ends, values=values, params={"scale": 3.0}, **options)
    assert found.to_dict() == pytest.approx(expected)


def test_the_same_bits_under_all_settings(small_partitions):
    with small_partitions(5, 9):
        graph = random_graph()
    found = [kg.aggregate_messages(graph, both_ends, values=lambda v: 1 / (v.id + 1), **o) for o in SETTINGS]
    assert len({result.values.tobytes() for result in found}) == 1


def test_only_what_is_read_is_sent_and_once_a_partition():
    graph = kg.map_vertices(random_graph(), {"unread": lambda v: np.ones((len(v), 100))})
    traffic = {}
    for send in (forward, backward):
        kg.aggregate_messages(graph, send, values=1.0)  # makes the reversed edges, which the graph keeps
        backend, read = recording_backend()
        result = kg.aggregate_messages(graph, send, values=1.0, store=backend, message_memory=0)
        assert result.stats.messages == result.values.sum() == 20_000
        traffic[send] = sum(read)
    assert traffic[forward] >= 20_000 * 8
    assert 300 * 8 <= traffic[backward] - traffic[forward] <= 300 * 16


@pytest.mark.parametrize("end", ["source", "target"])
def test_an_active_set_limits_the_blocks_that_are_scanned(small_partitions, monkeypatch, end):
    graph = Model(list(range(100)), [(v // 8, 99 - v // 8, 1.0) for v in range(800)], True).load(
        small_partitions
    )
    scanned, outbox = [], kg.Part.outbox
    monkeypatch.setattr(kg.Part, "outbox", lambda part: scanned.append(1) or outbox(part))
    result = kg.aggregate_messages(graph, backward, values=1.0, active={7}, active_end=end)
    assert (len(scanned), result.values.sum()) == (1, 8)


def test_records_and_a_merge_of_ones_own():
    def follower(e):
        e.send_to_target((e.source_age, e.source))

    def older(a, b):
        return a if a.age >= b.age else b

    graph = kg.join(kg.Graph.from_edges([1, 2, 3], [3, 3, 1]), {1: 30, 2: 50, 3: 20}, "age")
    result = kg.aggregate_messages(graph, follower, older, message=[("age", "i8"), ("who", "i8")])
    assert result.to_arrow().to_pydict() == {"id": [1, 2, 3], "age": [20, None, 50], "who": [3, None, 2]}


def test_vectors_and_an_earlier_result():
    graph = kg.Graph.from_edges([1, 2], [3, 3])
    pairs = kg.aggregate_messages(
        graph, forward, message=("f8", 2), values=np.array([[1.0, 2], [3, 4], [0, 0]])
    )
    found = kg.aggregate_messages(graph, backward, message=("f8", 2), values=pairs)
    assert found.values.tolist() == [[4, 6], [4, 6], [0, 0]]


def test_a_vertex_without_messages_has_a_null_or_the_default():
    graph = kg.Graph.from_edges([1, 2], [3, 3])
    assert kg.aggregate_messages(graph, forward, "min", values=5.0).to_dict() == {1: None, 2: None, 3: 5}
    assert kg.aggregate_messages(graph, forward, "min", values=5.0, default=9).to_dict() == {1: 9, 2: 9, 3: 5}


def test_resuming_from_a_checkpoint(tmp_path):
    graph = random_graph()
    with pytest.warns(kg.ConvergenceWarning):
        kg.aggregate_messages(graph, both_ends, values=2.0, checkpoint=tmp_path, max_supersteps=1)
    for other in ({"values": 3.0}, {"values": 2.0, "params": {"scale": 2.0}}):
        with pytest.raises(kg.CheckpointError):
            kg.aggregate_messages(graph, both_ends, checkpoint=tmp_path, **other)
    resumed = kg.aggregate_messages(graph, both_ends, values=2.0, checkpoint=tmp_path, memory="1MB")
    assert resumed.values.tobytes() == kg.aggregate_messages(graph, both_ends, values=2.0).values.tobytes()


@pytest.mark.long
def test_it_compiles_in_a_process_that_has_compiled_before():
    """Numba looks up attributes in the order their templates were loaded."""
    script = (
        "import numba, kvgraph as kg; numba.njit(lambda: 0)(); graph = kg.Graph.from_edges([1], [2]);"
        "print(kg.aggregate_messages(graph, lambda e: e.send_to_target(e.source)).values)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[0. 1.]\n"


def test_errors_name_the_cause():
    graph = kg.Graph.from_edge_tuples([("a", "b"), ("b", "c")])
    with pytest.raises(kg.CompileError, match=r"(?s)cannot read text.*source_index"):
        kg.aggregate_messages(graph, lambda e: e.send_to_target(e.source))
    with pytest.raises(kg.ProgramError, match="edge of vertex 'b': ZeroDivisionError"):
        kg.aggregate_messages(graph, lambda e: e.send_to_target(1 / (e.source_index - 1)))
    for bad, words in [
        ({"message": "int64[]"}, "use kg.run"),
        ({"active": {"a"}, "active_end": "out"}, "active_end must be"),
        ({"params": {"size": 1}}, "size"),
        ({"merge": "mean"}, "mean"),
        ({"values": "age"}, "no vertex attribute 'age'"),
    ]:
        with pytest.raises(kg.InputError, match=words):
            kg.aggregate_messages(graph, forward, **bad)
