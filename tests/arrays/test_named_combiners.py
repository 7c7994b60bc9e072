"""The folds in NumPy, held against the kernels' folds."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from kvgraph.arrays.combiners import Combiner
from kvgraph.arrays.items import Batch, ItemType
from kvgraph.arrays.named_combiners import fold_with_numpy
from kvgraph.arrays.ragged import Packed

FOLDS = [
    ("sum", "float64"),
    ("sum", "(3,)float32"),
    ("sum", "int8"),
    ("sum", "int64"),
    ("sum", "(2,)uint64"),
    ("min", "float64"),
    ("max", "(3,)float32"),
    ("min", "int64"),
    ("max", "bool"),
    ("or", "uint8"),
]


@pytest.mark.parametrize(("name", "spec"), FOLDS)
def test_numpy_gives_the_bits_of_the_kernel(name, spec):
    kind = ItemType.parse(spec)
    combiner = Combiner(name, kind)
    base = kind.dtype.base
    near_zero = st.sampled_from([-0.0, 0.0, 1.0, -1.0] if base.kind == "f" else [0, 1])
    answers = []

    @settings(max_examples=60, derandomize=True, deadline=None, database=None)
    @given(
        st.lists(st.integers(1, 20), min_size=1, max_size=3), st.sampled_from([None, near_zero]), st.data()
    )
    def check(sizes, numbers, data):
        offsets = np.cumsum([0, *sizes])
        messages = data.draw(arrays(base, (int(offsets[-1]), *kind.dtype.shape), elements=numbers))
        folded = fold_with_numpy(name, messages, offsets)
        if folded is None:
            return
        expected, carries = combiner.fold(Batch(np.arange(len(sizes)), offsets, messages))
        assert not carries.any()
        assert (folded.dtype, folded.shape) == (expected.dtype, expected.shape)
        assert folded.tobytes() == expected.tobytes()
        answers.append(folded)

    check()
    assert len(answers) > 10


def test_floats_are_added_from_first_to_last():
    messages = np.random.default_rng(1).normal(size=1000)
    total = 0.0
    for message in messages.tolist():
        total += message
    assert fold_with_numpy("sum", messages, np.array([0, 1000])).tolist() == [total]


def test_messages_outside_the_groups_are_left_out():
    assert fold_with_numpy("sum", np.arange(10), np.array([2, 4, 7])).tolist() == [2 + 3, 4 + 5 + 6]
    assert fold_with_numpy("sum", np.arange(10), np.array([2])).tolist() == []


@pytest.mark.parametrize(
    ("name", "messages"),
    [
        ("sum", np.array([100, 100], np.int8)),
        ("sum", np.array([-(2**63), -1])),
        ("sum", np.array([np.inf, -np.inf])),
        ("min", np.array([1.0, np.nan])),
        ("min", np.zeros(2, "i4,i4")),
        ("sum", Packed.of([1, 2])),
    ],
)
def test_doubtful_folds_are_left_to_the_kernel(name, messages):
    assert fold_with_numpy(name, messages, np.array([0, 2])) is None
