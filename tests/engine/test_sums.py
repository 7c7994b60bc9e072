"""kvgraph's own integer sums are judged on their totals. The right answers come from Python's integers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvgraph as kg
from tests.sweeps import examples

BIG = 2**62


@settings(max_examples=examples(40))
@given(data=st.data(), kind=st.sampled_from(["int64", "uint64", "int8"]), spill=st.booleans())
def test_a_store_gives_the_total_or_an_error(data, kind, spill):
    low, high = np.iinfo(kind).min, np.iinfo(kind).max
    numbers = st.sampled_from([low, low // 2, 0, 1, high // 2, high])
    adds = data.draw(st.lists(st.lists(numbers, min_size=1, max_size=3), min_size=1, max_size=4))
    total = sum(map(sum, adds))
    with kg.open_store(message=kind, combiner="sum", message_memory=0 if spill else None) as store:
        for messages in adds:
            store.add(0, [7] * len(messages), messages)
        if low <= total <= high:
            assert [(vertex, found.tolist()) for vertex, found in store.read(0)] == [(7, [total])]
        else:
            with pytest.raises(kg.SumError, match=f"vertex 7 .* {kind}"):
                list(store.read(0))


@pytest.mark.long
def test_a_total_that_comes_back_only_in_a_later_batch_is_right():
    messages = np.repeat([BIG, -BIG, 5], [400_000, 400_000, 1])
    with kg.open_store(message="int64", combiner="sum", memory="1MB") as store:
        store.add(0, np.zeros(len(messages), np.int64), messages)
        assert [found.tolist() for _, found in store.read(0)] == [[5]]


@pytest.mark.parametrize(
    ("kind", "fits", "too_much"),
    [([("x", "f8"), ("n", "i8")], (0.5, -BIG), (0.5, BIG)), (("i8", (2, 1)), [[1], [-BIG]], [[1], [BIG]])],
)
def test_each_field_and_item_has_its_own_total(kind, fits, too_much):
    with kg.open_store(message=kind, combiner="sum") as store:
        store.add(0, [1] * 4, [too_much, too_much, fits, fits])
        assert np.ravel(dict(store.read(0))[1][0].tolist()).tolist() in ([2.0, 0], [4, 0])
        store.add(0, [1, 1], [too_much, too_much])
        with pytest.raises(OverflowError):
            list(store.read(0))


def adding(v, messages, to_vertex):
    if v.superstep == 0 and to_vertex:
        v.send_to_neighbors(v.value)
    elif v.superstep == 0:
        v.aggregate("total", v.value)
    else:
        v.value = messages[0]
    v.vote_to_halt()


@pytest.mark.parametrize("compile", [True, False])
@pytest.mark.parametrize("message_memory", [None, 0])
def test_combiners_and_aggregators_in_a_run(compile, message_memory, small_partitions):
    program = kg.program(
        adding,
        value="int64",
        message="int64",
        combiner="sum",
        aggregators={"total": kg.Aggregator("sum", "int64")},
        compile=compile,
    )
    with small_partitions():
        star = kg.Graph.from_edges(range(1, 9), [0] * 8, message_memory=message_memory)

    def run(values, to_vertex):
        return kg.run(star, program, initial=np.array([0, *values]), params={"to_vertex": to_vertex})

    cancelling, overflowing = [BIG] * 4 + [-BIG] * 3 + [3], [BIG, 0, 0, 0, 0, 0, 0, BIG]
    assert run(cancelling, True).to_dict()[0] == run(cancelling, False).aggregated["total"] == BIG + 3
    with pytest.raises(kg.SumError, match="messages of vertex 0 does not fit in int64"):
        run(overflowing, True)
    with pytest.raises(kg.SumError, match="aggregator 'total'"):
        run(overflowing, False)


def test_merging_edges_does_not_wrap_timestamps():
    graph = kg.Graph.from_edges([1] * 6, [2] * 6, attributes={"time": np.full(6, 17 * 10**17)})
    with pytest.raises(kg.SumError, match="'time' over parallel edges from 1"):
        kg.merge_edges(graph)
    assert kg.merge_edges(graph, "max").edges().read_all()["time"].to_pylist() == [17 * 10**17]
