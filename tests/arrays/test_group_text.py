"""The order of byte strings, held against Python's."""

import itertools
import uuid
from random import Random

import numpy as np
import pytest

from kvgraph.arrays.ragged import Ragged
from kvgraph.arrays.text_sorting import group_text

MAKERS = {
    "uuids": lambda random: str(uuid.UUID(int=random.getrandbits(128))).encode(),
    "numbered": lambda random: b"user-%06d" % random.randrange(500),
    "urls": lambda random: b"https://example.org/" * random.choice([1, 9, 20]) + b"%d" % random.randrange(99),
    "bytes": lambda random: random.randbytes(random.randrange(4)),
    "nuls": lambda random: bytes(random.choices([0, 0, 0, 0, 1, 255], k=random.randrange(20))),
    "prefixes": lambda random: bytes(random.randrange(300)),
    "equal": lambda random: b"x" * 4096,
    "empty": lambda random: b"",
}


def column(strings):
    return Ragged.from_lengths(
        np.array(list(map(len, strings)), np.int64), np.frombuffer(b"".join(strings), "u1")
    )


def assert_grouped(ids, strings):
    order, starts = group_text(ids)
    assert order.dtype == starts.dtype == np.int64
    assert order.tolist() == sorted(range(len(strings)), key=strings.__getitem__)
    sizes = [len(list(group)) for _, group in itertools.groupby(sorted(strings))]
    assert starts.tolist() == [0, *itertools.accumulate(sizes)]


@pytest.mark.parametrize("name", MAKERS)
def test_strings_are_sorted_stably_and_grouped(name):
    random = Random(0)
    for count in (0, 1, 2, 3, 33, 100, 5000):
        distinct = [MAKERS[name](random) for _ in range(count)]
        for strings in (distinct, random.choices(distinct[:20], k=count), sorted(distinct) * 2):
            assert_grouped(column(strings), strings)


def test_a_slice_ignores_the_bytes_around_it():
    strings = [b"zz", b"ab", b"a", b"", b"ab\0", b"a", b"\xff" * 9]
    assert_grouped(column(strings)[1:-1], strings[1:-1])
