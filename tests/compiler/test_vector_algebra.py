"""Products and norms compile without SciPy, and have the same bits in both modes."""

import math

import numpy as np
import pytest

import kvgraph as kg

both_modes = pytest.mark.parametrize("compiled", [True, False], ids=["compiled", "interpreted"])
PAIR = kg.Graph.from_edges([0], [1])
RANDOM = np.random.default_rng(0)
DOUBLES = RANDOM.normal(size=37) * 10.0 ** RANDOM.integers(-3, 4, 37)
SINGLES = RANDOM.normal(size=37).astype(np.float32)
BYTES = RANDOM.integers(-128, 128, 37).astype(np.int8)
MATRIX = RANDOM.normal(size=(3, 37))


def folded(first, second, kind=float):
    """Add the products from first to last, as Python's `sum` does not from version 3.12."""
    total = kind(0)
    for a, b in zip(first, second, strict=True):
        total = total + kind(a) * kind(b)
    return total


def algebra(v, messages, doubles, singles, small, matrix):
    v.value = (
        np.dot(doubles, doubles),
        doubles @ doubles[::-1],
        singles.dot(singles),
        np.dot(singles, doubles),
        small @ small,
        np.vdot(small, singles),
        np.vdot(doubles[:0], doubles[:0]),
        (matrix @ doubles)[2],
        (singles @ matrix.T)[1],
        np.dot(matrix, matrix.T)[0, 2],
        np.linalg.norm(doubles),
        np.linalg.norm(singles),
        np.linalg.norm(small, 1),
        np.linalg.norm(doubles, ord=np.inf),
    )
    if v.superstep:
        v.value[0] = doubles @ doubles[1:]


def run(compiled, supersteps):
    def stop(master):
        if master.superstep + 1 == supersteps:
            master.halt()

    program = kg.program(algebra, value=("float64", 14), master=stop, compile=compiled)
    params = {"doubles": DOUBLES, "singles": SINGLES, "small": BYTES, "matrix": MATRIX}
    return kg.run(PAIR, program, params=params).values[0].tolist()


@pytest.mark.long
@both_modes
def test_products_and_norms_add_from_first_to_last(compiled):
    assert run(compiled, 1) == [
        folded(DOUBLES, DOUBLES),
        folded(DOUBLES, DOUBLES[::-1]),
        float(folded(SINGLES, SINGLES, np.float32)),
        folded(SINGLES, DOUBLES),
        folded(BYTES, BYTES, int),
        folded(BYTES, SINGLES),
        0,
        folded(MATRIX[2], DOUBLES),
        folded(SINGLES, MATRIX[1]),
        folded(MATRIX[0], MATRIX[2]),
        math.sqrt(folded(DOUBLES, DOUBLES)),
        float(np.float32(math.sqrt(folded(SINGLES, SINGLES)))),
        sum(map(abs, BYTES.tolist())),
        max(map(abs, DOUBLES)),
    ]


@both_modes
def test_vectors_of_two_lengths_have_no_product(compiled):
    with pytest.raises(kg.ProgramError, match="shapes in a product do not match"):
        run(compiled, 2)
