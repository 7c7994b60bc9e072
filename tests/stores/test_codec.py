"""The store's kernels, against its plain Python and against `sorted`."""

import random

import numpy as np
import pytest

from kvgraph.arrays.message_types import parse_message
from kvgraph.arrays.ragged import Bytes
from kvgraph.stores.codec import Codec
from kvgraph.stores.rows import Added, common_ids, in_order

COUNT = 12_000
POOLS = {
    "close integers": list(range(-50, 5000)),
    "far integers": [-(2**63), 2**63 - 1, *(n * 3**33 for n in range(-900, 900))],
    "bytes": [b"", b"\0", b"a", b"a\0", b"\xff" * 30, b"\0" * 300, *(b"u%d" % n for n in range(3000))],
}


def column_of(ids):
    return Bytes.of(ids) if isinstance(ids[0], bytes) else np.array(ids)


def listed(rows):
    counts = np.diff(rows.offsets).tolist()
    ids = [vertex for vertex, count in zip(rows.ids.tolist(), counts, strict=True) for _ in range(count)]
    assert len(set(ids)) == len(rows.ids)
    return list(zip(ids, rows.key_array().tolist(), rows.messages.tolist(), strict=True))


@pytest.mark.long
@pytest.mark.parametrize("keys", [(7,), (-1, 0, 1), range(-(2**40), 2**40)], ids=["one", "few", "many"])
@pytest.mark.parametrize("message", ["int32", "text"])
@pytest.mark.parametrize("pool", POOLS)
def test_kernels_sort_encode_and_decode_as_plain_python_does(pool, message, keys):
    rng = random.Random(1)
    kind = parse_message(message)
    ids = [rng.choice(POOLS[pool][: rng.choice([6, None])]) for _ in range(COUNT)]
    row_keys = [rng.choice(keys) for _ in ids]
    messages = [n if message == "int32" else str(n) * (n % 4) for n in range(COUNT)]
    expected = sorted(zip(ids, row_keys, messages, strict=True), key=lambda row: row[:2])

    added = Added(column_of(ids), keys[0] if len(keys) == 1 else np.array(row_keys), kind.column(messages))
    runs = [in_order([added.part(start, start + COUNT // 2)], compiled=True) for start in (0, COUNT // 2)]
    rows = in_order(runs, compiled=True)
    assert listed(rows) == expected
    assert listed(in_order(runs, compiled=False)) == expected

    codec = Codec(pool != "bytes", kind)
    batches = [rows.part(0, 5001), rows.part(5001, COUNT)]
    lots = list(codec.encode_run(batches, 400, compiled=True))
    assert lots == list(codec.encode_run(batches, 400, compiled=False))
    blocks = [block for lot in lots for block in lot.blocks]
    blocks.insert(3, codec.empty_leaf().block)
    assert listed(codec.decode_blocks(blocks, compiled=True)) == expected
    assert listed(codec.decode_blocks(blocks, compiled=False)) == expected


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("pool", POOLS)
def test_common_ids_are_those_of_both_sets(pool, compiled):
    rng = random.Random(2)
    for our_count, their_count in [(1, 1), (5, 1500), (1500, 5), (1500, 1500)]:
        ours = sorted(rng.sample(POOLS[pool], our_count))
        theirs = sorted(rng.sample(POOLS[pool], their_count))
        our_places, their_places = common_ids(column_of(ours), column_of(theirs), compiled)
        both = sorted(set(ours) & set(theirs))
        assert [ours[place] for place in our_places] == both
        assert [theirs[place] for place in their_places] == both
