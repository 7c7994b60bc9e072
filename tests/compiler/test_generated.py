"""Generated programs give the same results compiled, interpreted and on the plain-Python model.

For a long sweep, set KVGRAPH_SWEEP to a number of programs, and KVGRAPH_SWEEP_SEED to vary them. With
NUMBA_OPT=1 a program takes about a third of a second.
"""

import collections
import math
import os
import re

import numpy as np
import pytest

import kvgraph as kg
from tests.compiler import generated
from tests.compiler.generated import HELPERS, LENGTH, Marks, Writer, flat, held, unmarked
from tests.engine.model import Model

IS_SWEEP = "KVGRAPH_SWEEP" in os.environ
#: Programs that are compiled together, as branches of one.
BATCH = 40 if IS_SWEEP else 8
FIRST = int(os.environ.get("KVGRAPH_SWEEP_SEED", 0))
SEEDS = range(FIRST, FIRST + math.ceil(int(os.environ.get("KVGRAPH_SWEEP", 2 * BATCH)) / BATCH))
IDS = [3, 5, 8, 13]
EDGES = [(3, 5, 0.1), (3, 8, 2.5), (5, 8, -0.7), (8, 3, 4.0), (5, 3, 0.3), (3, 13, 1.0), (8, 5, 1e9)]
#: What compiled code may refuse although Python has an answer. docs/programs.md lists each.
REFUSALS = re.compile(
    r"past 2\*\*53|a uint64|in uint64|negative power|is complex"
    r"|number does not fit in (int64|u?int32|u?int8)\b"
)
#: It may refuse this only where the model has seen a result past int64.
OVERFLOW = "an integer result does not fit in int64"
AGGREGATORS = {"whole": (lambda a, b: (a % 1009 * 31) ^ b, "int64"), "real": ("sum", "float64")}


class Typed:
    """The model's vertex, with values and messages of a declared type."""

    def __init__(self, v, schema):
        vars(self).update(_v=v, _schema=schema)

    def __getattr__(self, name):
        return getattr(self._v, name)

    def __setattr__(self, name, item):
        self._v.value = held(self._schema, item)

    def send_to_neighbors(self, item):
        if self._v.neighbors:
            self._v.send_to_neighbors(held(self._schema, item))

    def aggregate(self, name, number):
        self._v.aggregate(name, generated.stored(AGGREGATORS[name][1], number))


def driver(count):
    branches = [f"    if which == {number}: program{number}(v, messages)" for number in range(count)]
    return "\n".join(["def run(v, messages, which):", *branches, "    if v.superstep == 2: v.vote_to_halt()"])


def stop(master):
    if master.superstep == 2:
        master.halt()


def first_value(schema):
    numbers = [
        {"bool": True, "uint64": 2**60 + 1}.get(each, 0.7 if "f" in each else 3) for each in schema.scalars
    ]
    vector = list(range(1, 1 + LENGTH))
    return (*numbers, vector, vector[::-1]) if schema.is_record else numbers[0] if numbers else vector


def on_model(scope, schema, which):
    def function(v, messages):
        scope["run"](Typed(v, schema), messages, which)

    def combine(a, b):
        return held(schema, scope["combine"](held(schema, a), held(schema, b)))

    aggregators = {name: (merge, True, 0) for name, (merge, _) in AGGREGATORS.items()}
    model, initial = Model(IDS, EDGES, True, len(IDS)), held(schema, first_value(schema))
    try:
        model.run(function, initial, {}, combine if "combine" in scope else None, aggregators, stop)
    except (ArithmeticError, ValueError, UnboundLocalError, TypeError) as error:
        return error
    return flat([model.values.values(), [model.aggregated(name) for name in AGGREGATORS]])


def on_engine(graph, scope, schema, which, compiled):
    program = kg.program(
        scope["run"],
        value=schema.dtype,
        message=schema.dtype,
        combiner=scope.get("combine"),
        aggregators={name: kg.Aggregator(*how, True, 0) for name, how in AGGREGATORS.items()},
        master=stop,
        compile=compiled,
    )
    initial = np.array([first_value(schema)] * len(IDS), np.dtype(schema.dtype).base)
    try:
        result = kg.run(graph, program, params={"which": which}, initial=initial, threads=1)
    except kg.ProgramError as error:
        return error
    return flat([result.values.tolist(), result.aggregated.values()])


def verdict(found, expected, compiled, has_overflowed):
    """Say how an outcome of the engine agrees with the model's, or return None if it does not."""
    if not isinstance(found, Exception):
        return "equal" if found == expected else None
    if compiled and has_overflowed and OVERFLOW in str(found):
        return "overflowed"
    if isinstance(expected, Exception):
        return "raised"
    if compiled and REFUSALS.search(str(found)):
        return "refused"
    return None


@pytest.mark.long
@pytest.mark.parametrize("seed", SEEDS)
def test_compiled_interpreted_and_plain_python_agree(seed, tmp_path, record_property):
    writer = Writer(seed)
    programs = [writer.program(f"program{number}") for number in range(BATCH)]
    combiner = writer.combiner() if seed % 3 == 1 else ""
    source = "\n\n".join([HELPERS, *programs, combiner, driver(BATCH)])
    marked = compile(source, "<model>", "exec")
    plain = {"math": math}
    file = tmp_path / "programs.py"  # so that an error quotes its line
    file.write_text(unmarked(source))
    exec(compile(file.read_text(), str(file), "exec"), plain)
    graph = kg.Graph.from_edge_tuples(EDGES)
    outcomes = collections.Counter()
    faults = []
    for which, program in enumerate(programs):
        for compiled in (False, True):
            marks = Marks(wraps=compiled)
            scope = marks.scope()
            exec(marked, scope)
            expected = on_model(scope, writer.schema, which)
            found = on_engine(graph, plain, writer.schema, which, compiled)
            agreement = verdict(found, expected, compiled, marks.has_overflowed)
            if agreement is None:
                faults.append(f"{unmarked(program)}\n{compiled=}\n{found=}\n{expected=}")
            elif compiled:
                outcomes[agreement] += 1
    record_property("outcomes", dict(outcomes))
    print(dict(outcomes))  # shown by -s or -rP
    assert not faults, "\n\n".join([str(writer.schema), unmarked(combiner), *faults])
    assert outcomes["equal"] or IS_SWEEP
