"""What a function reads is found however it is named, and a change in it is noticed."""

import dataclasses
import decimal
from collections import deque
from functools import partial

import numba
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import kvgraph as kg
from kvgraph.algorithms import pagerank
from kvgraph.engine.job import Job

COLUMN = "weight"


@pytest.fixture
def graph():
    return kg.Graph.from_edges([1, 2], [3, 3], [10, 20])


def by_global(e):
    e.send_to_target(e[COLUMN])


def by_closure(column):
    return lambda e: e.send_to_target(e[column])


@pytest.mark.parametrize("send", [by_global, by_closure("weight")])
def test_a_column_that_a_variable_names(graph, send):
    assert kg.aggregate_messages(graph, send).to_dict()[3] == 30


def test_a_member_that_a_string_names(graph):
    @kg.program(compile=False)
    def counting(v, messages, name="in_degree"):
        v.value = getattr(v, name)
        v.vote_to_halt()

    assert kg.run(graph, counting).to_dict() == {1: 0, 2: 0, 3: 2}


def test_a_read_that_is_hidden_is_an_error(graph):
    weigh = numba.extending.register_jitable(lambda e: e.weight)
    weigh.__module__ = "math"  # as a library's function is, it is not looked into
    with pytest.raises(kg.CompileError, match="weight"):
        kg.aggregate_messages(graph, lambda e: e.send_to_target(weigh(e)))


class Slotted:
    __slots__ = ("step",)

    def __init__(self, step):
        self.step = step


HOLDERS = {
    "arrow": lambda step: pa.array([step]),
    "table": lambda step: pa.table({"a": [step]}),
    "frame": lambda step: pd.DataFrame({"a": [step]}),
    "objects": lambda step: np.array([step], object),
    "masked": lambda step: np.ma.array([1, 1], mask=[step == 1, False]),
    "deque": lambda step: deque([step]),
    "decimal": decimal.Decimal,
    "slots": Slotted,
    "method": lambda step: {"a": step}.get,
    "result": lambda step: kg.degrees(kg.Graph.from_edges([1] * step, [2] * step)),
    "vectorized": lambda step: numba.vectorize(lambda x: x + step),
}


@pytest.mark.parametrize("hold", HOLDERS)
def test_a_checkpoint_notices_a_changed_global_of_any_kind(hold, graph, tmp_path):
    def job(step):
        held = HOLDERS[hold](step)

        @kg.program(compile=False)
        def reads(v, messages):
            v.value += held.step if v.superstep < 0 else 1

        return partial(kg.run, graph, reads, checkpoint=tmp_path)

    for cap in (1, 2):
        with pytest.warns(kg.ConvergenceWarning):
            assert set(job(1)(max_supersteps=cap).values) == {cap}
    with pytest.raises(kg.CheckpointError, match="different set of globals"):
        job(2)(max_supersteps=3)


def test_a_built_in_resumes_after_an_edit_and_starts_over_after_a_new_method(
    graph, tmp_path, monkeypatch, capsys
):
    expected, original = kg.pagerank(graph).to_dict(), pagerank._pagerank

    def edited(master):
        original.master(master)

    def next_version(graph, name, version, **options):
        return Job(graph, name, version + 1, **options)

    for change, said in (
        ((pagerank, "_pagerank", dataclasses.replace(original, master=edited)), "resuming at superstep 2"),
        ((kg, "Job", next_version), "starts over"),
    ):
        with pytest.warns(kg.ConvergenceWarning):
            kg.pagerank(graph, checkpoint=tmp_path, max_supersteps=2)
        monkeypatch.setattr(*change)
        assert kg.pagerank(graph, checkpoint=tmp_path).to_dict() == expected
        assert said in capsys.readouterr().err
