"""Random programs on random graphs give the model's results, to the bit, however they are run.

That is on every backend, at any budget and number of threads, compiled or not, and by every route.
"""

import tempfile
import warnings
from collections import namedtuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvgraph as kg
from kvgraph.engine.delivery.plan import Route
from kvgraph.engine.delivery.planner import asking_for
from kvgraph.options import BACKENDS
from tests.engine.cases import OPTIONS, cases, roll, rows
from tests.engine.routes import ANY_PLAN, PLANS, following
from tests.engine.test_mutations import assert_as_modelled, jobs
from tests.sweeps import examples

SALTS = st.integers(0, 10**6)
#: The percentage of vertices that broadcast: every slot is routed, or some are, or none.
SHARES = st.sampled_from([100, 60, 8])


def chatter(v, messages, salt, share, repeats):
    """Each message, and the order of them all, shows in the value. The salt picks the broadcasts."""
    total = v.value * 0.37 + v.id + v.num_vertices + v.in_degree + v.priority
    for message in messages:
        total = total * 0.73 + message
    v.value = total
    if v.superstep >= 4:
        if v.superstep < 9 and roll(salt, v, 6, 3) == 0:
            v.sleep_until(v.priority + roll(salt, v, 7, 4) - 1)
        elif v.superstep < 9 and not messages:
            v.send_to_neighbors(total)
        v.vote_to_halt()
        return
    for number in range(roll(salt, v, 0, 3)):
        v.send(roll(salt, v, 10 + number, v.num_vertices), total / (3 + number))
    if roll(salt, v, 1, 100) < share:
        for number in range(1 + roll(salt, v, 2, repeats)):
            if (salt + v.superstep) % 4 == 0:
                v.send_to_neighbors(total / (7 + number), weighted="multiply")
            elif (salt + v.superstep) % 4 == 1:
                v.send_both_ways(total / (7 + number), "add")
            else:
                v.send_to_neighbors(total / (7 + number))
    elif roll(salt, v, 3, 8) == 0:
        v.send_both_ways(-total)
    if roll(salt, v, 4, 4) == 0:
        for neighbor, weight in zip(v.neighbors, v.weights):  # noqa: B905 - Numba has no `strict`
            v.send(neighbor, total * weight)
        for neighbor, weight in zip(v.in_neighbors, v.in_weights):  # noqa: B905
            v.send(neighbor, total + weight)
    if share < 100 and roll(salt, v, 5, 2):
        v.sleep_until(roll(salt, v, 7, 4) * 0.5)


def lopsided(first, second):
    return first * 0.5 - second


#: The plans that `make test` tries.
QUICK = ("chosen", "edges", "frontier")


def check(case, graph, program, model, plan, how, **arguments):
    """Both modes agree with the model. Yields each one's result, and its supersteps by route."""
    for compiled in (True, False):
        with following(plan) as routes:
            result = kg.run(graph, program(compiled), **arguments, **how)
        assert result.converged
        assert result.ids.tolist() == sorted(case.ids)
        assert rows(result) == model.steps
        yield result, routes


@pytest.mark.parametrize(
    ("name", "combiner"),
    [
        pytest.param(
            name, combiner, marks=[] if combiner is lopsided and name in QUICK else [pytest.mark.long]
        )
        for combiner in (None, "sum", "min", "max", lopsided)
        for name in PLANS
        if combiner or name != "folding waves"
    ],
)
def test_messages_arrive_in_one_order(small_partitions, name, combiner):
    #: The shares of the runs that took the route asked for, and of those that took it only in part.
    taken = set()
    partly_taken = set()

    @settings(max_examples=15)
    @given(cases(), PLANS[name], OPTIONS, SALTS, SHARES, st.sampled_from([1, 1, 3]))
    def run_case(case, plan, how, salt, share, repeats):
        params = {"salt": salt, "share": share, "repeats": repeats}
        model = case.model().run(chatter, 0.1, params, combiner)

        def program(compiled):
            return kg.program(chatter, combiner=combiner, compile=compiled)

        graph = case.graph(small_partitions)
        runs = list(check(case, graph, program, model, plan, how, params=params, initial=0.1))
        for result, _ in runs:
            assert result.to_dict() == model.by_id()
        _, compiled_routes = runs[0]
        supersteps = compiled_routes[plan.route if plan else Route.TABLES]
        if name in ("frontier", "pages"):
            assert supersteps == len(model.steps)
        if supersteps:
            taken.add(share)
        if 0 < supersteps < len(model.steps):
            partly_taken.add(share)

    run_case()
    assert taken >= {100, 60}
    assert partly_taken or name in ("frontier", "pages")


@settings(max_examples=examples(14))
@given(cases(), st.permutations(BACKENDS), st.lists(ANY_PLAN, min_size=4, max_size=4), SALTS)
def test_a_checkpoint_resumes_by_any_route(small_partitions, case, stores, plans, salt):
    params = {"salt": salt, "share": 60, "repeats": 1}
    model = case.model().run(chatter, 0.1, params, "sum")
    graph = case.graph(small_partitions)
    program = kg.program(chatter, combiner="sum")
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for store, cap, plan in zip(stores, (1, 3, 6, None), plans, strict=True):
            how = {"checkpoint": folder, "checkpoint_every": 2, "max_supersteps": cap, "store": store}
            with asking_for(plan):
                result = kg.run(graph, program, params=params, initial=0.1, **how)
            assert rows(result) == model.steps[:cap]
    assert result.to_dict() == model.by_id()


@pytest.mark.long
def test_waves_through_mutations_and_checkpoints(small_partitions):
    taken = set()

    @settings(max_examples=8)
    @given(jobs("indexes"), st.permutations(BACKENDS), PLANS["copying waves"] | PLANS["folding waves"])
    def run_case(job, stores, plan):
        case, arguments, params, model = job
        graph = case.graph(small_partitions)
        program = kg.program(**arguments)
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(), following(plan) as routes:
            warnings.simplefilter("ignore", kg.ConvergenceWarning)
            for store, cap in zip(stores, (1, 2, 4, None), strict=True):
                how = {"checkpoint": folder, "max_supersteps": cap, "store": store}
                result = kg.run(graph, program, params=params, initial=7, **how)
        assert_as_modelled(result, model)
        taken.update(routes)

    run_case()
    assert taken & {Route.COPYING_WAVES, Route.FOLDING_WAVES}


State = namedtuple("State", "mark pair")
STATE = [("mark", "int32"), ("pair", "float64", 2)]


def gather(v, messages, salt, phase):
    """Records that hold vectors, with aggregators of each kind."""
    mark, left, right = v.value.mark + phase, v.value.pair[0], v.value.pair[1]
    for message in messages:
        mark = (mark * 31 + message.mark) % 1009
        left, right = right * 0.3 + message.pair[0], left - message.pair[1] * 0.1
    left += v.aggregated("sum") * 1e-3 + v.aggregated("folded") * 1e-2 + v.aggregated("visits")
    v.value = (mark, (left, right + min(v.aggregated("least"), 5.0)))
    v.aggregate("visits", 1)
    if roll(salt, v, 0, 3):
        v.aggregate("sum", left / 3)
        v.aggregate("folded", right + v.index)
        v.aggregate("least", left)
    if roll(salt, v, 1, 10) < 7 and v.superstep % 4 < 2:
        v.send_to_neighbors(state(mark, left / 7, v.index * 0.1))
        v.send(roll(salt, v, 2, v.num_vertices), state(v.index, right, 0.3))
    v.vote_to_halt()


def state(mark, left, right):
    return State(mark, (left, right))


def conduct(master):
    master.state["seen"] = master.state.get("seen", 0) + master.messages + master.awake + master.num_vertices
    if not master.messages:
        master.broadcast(phase=master.params["phase"] + master.state["seen"] % 5 + 1)
        master.set_aggregated("visits", master.aggregated("visits") % 7)
        master.wake_all()
    if master.superstep == 5:
        master.halt()


def blend(first, second):
    return state((first.mark * 3 + second.mark) % 1009, first.pair[1] + second.pair[0], second.pair[1])


AGGREGATORS = {
    "sum": ("sum", False, None),
    "least": ("min", False, None),
    "visits": ("sum", True, 3),
    "folded": (lopsided, True, None),
}
DECLARED = {
    name: kg.Aggregator(merge, "int64" if name == "visits" else "float64", persistent, first)
    for name, (merge, persistent, first) in AGGREGATORS.items()
}


@pytest.mark.long
@settings(max_examples=examples(50))
@given(cases(), ANY_PLAN, OPTIONS, SALTS, st.sampled_from([None, blend]), st.sampled_from([conduct, None]))
def test_records_aggregators_and_the_master(small_partitions, case, plan, how, salt, combiner, master):
    params, initial = {"salt": salt, "phase": 0}, state(5, 0.5, 0.25)
    model = case.model().run(gather, initial, params, combiner, AGGREGATORS, master, State._make)

    def program(compiled):
        kinds = {"value": STATE, "message": STATE, "combiner": combiner}
        return kg.program(gather, **kinds, aggregators=DECLARED, master=master, compile=compiled)

    graph = case.graph(small_partitions)
    for result, _ in check(case, graph, program, model, plan, how, params=params, initial=initial):
        found = [(int(row["mark"]), tuple(row["pair"].tolist())) for row in result.values]
        assert found == list(model.values.values())
        assert result.aggregated == {name: model.aggregated(name) for name in AGGREGATORS}


def relay(v, messages, salt):
    """Lists of any length, none included."""
    for message in messages:
        v.value = (v.value * 31 + len(message)) % 1000003
        for item in message:
            v.value = (v.value * 17 + item) % 1000003
    if v.superstep < 3:
        if roll(salt, v, 0, 3):
            v.send_to_neighbors(v.neighbors)
        v.send(roll(salt, v, 1, v.num_vertices), v.neighbors[: roll(salt, v, 2, 4)])
        v.send(0, (v.value, v.index))
        if messages:
            v.send(v.index, messages[-1])
    v.vote_to_halt()


@pytest.mark.long
@settings(max_examples=examples(45))
@given(cases(), PLANS["chosen"] | PLANS["frontier"] | PLANS["tight frontier"], OPTIONS, SALTS)
def test_lists(small_partitions, case, plan, how, salt):
    model = case.model().run(relay, 0, {"salt": salt})

    def program(compiled):
        return kg.program(relay, value="int64", message="int64[]", compile=compiled)

    graph = case.graph(small_partitions)
    for result, _ in check(case, graph, program, model, plan, how, params={"salt": salt}):
        assert result.to_dict() == model.by_id()


def swap(v, messages, salt):
    """Objects that msgpack alone would change."""
    v.value = [v.value, *messages][-4:]
    v.aggregate("names", {v.id})
    if v.superstep < 3:
        kinds = [
            (v.id, 1),
            {v.index, 2**70},
            {(1, 2): b"x"},
            np.float32(0.1),
            None,
            sorted(v.aggregated("names")),
        ]
        v.send_to_neighbors(kinds[roll(salt, v, 0, 6)])
        v.send(roll(salt, v, 1, v.num_vertices), kinds[roll(salt, v, 2, 6)])
    v.vote_to_halt()


def typed(value):
    return [typed(item) for item in value] if isinstance(value, list) else (type(value), value)


@settings(max_examples=examples(30))
@given(cases("é{}".format), OPTIONS, SALTS, st.sampled_from([None, lambda a, b: [a, b]]))
def test_objects(small_partitions, case, how, salt, combiner):
    model = case.model().run(swap, None, {"salt": salt}, combiner, {"names": (set.union, False, set())})
    names = kg.Aggregator(set.union, object, initial=set())
    program = kg.program(
        swap, value=object, message=object, compile=False, combiner=combiner, aggregators={"names": names}
    )
    result = kg.run(case.graph(small_partitions), program, params={"salt": salt}, **how)
    assert typed(result.values.tolist()) == typed(list(model.values.values()))
    assert result.aggregated == {"names": model.aggregated("names")}
    assert rows(result) == model.steps


def spread(v, messages):
    """What `spread_by_partition` does, a vertex at a time."""
    for message in messages:
        v.value = v.value * 0.73 + message
    if v.superstep < 3:
        v.send((v.index * 5 + v.superstep) % v.num_vertices, v.value + v.index)
        if v.index % 3:
            v.send_to_neighbors(v.value / 3)
    else:
        v.vote_to_halt()


def spread_by_partition(part):
    for local, offsets, messages in part.messages():
        for vertex, message in zip(np.repeat(local, np.diff(offsets)), messages, strict=True):
            part.values[vertex] = part.values[vertex] * 0.73 + message
    indexes = np.arange(part.size) + part.start
    if part.superstep < 3:
        part.send((indexes * 5 + part.superstep) % part.num_vertices, part.values + indexes)
        senders = np.flatnonzero(indexes % 3)
        part.send_to_neighbors(senders, part.values[senders] / 3)
    else:
        part.vote_to_halt()


@settings(max_examples=examples(50))
@given(cases(), ANY_PLAN, OPTIONS, st.sampled_from([None, "sum"]))
def test_a_program_by_partition(small_partitions, case, plan, how, combiner):
    model = case.model().run(spread, 0.1, {}, combiner)
    program = kg.program(spread_by_partition, combiner=combiner, per_partition=True)
    with asking_for(plan):
        result = kg.run(case.graph(small_partitions), program, initial=0.1, **how)
    assert result.to_dict() == model.by_id()
    assert rows(result) == model.steps
