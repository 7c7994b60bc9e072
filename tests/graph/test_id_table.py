"""The loader's table of ids, held against Python's own sets and dicts."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import kvgraph as kg
from kvgraph.arrays.ragged import Bytes
from kvgraph.graph.build import dictionary
from kvgraph.graph.build.id_table import NO_CODE, IdTable
from kvgraph.graph.build.source import EdgeBatch, Source
from kvgraph.io import paging


def near_twins():
    """Return ids of every short length that differ from a run of zeros in one byte, or in length alone."""
    runs = [bytes(length) for length in range(42)]
    return runs + [run[:at] + b"\1" + run[at + 1 :] for run in runs for at in range(len(run))]


def ids_by_code(table):
    found = {}
    limit = table.code_limit
    for shard in range(table.shards):
        for codes, ids in table.drain(shard):
            found.update(zip(range(limit)[codes], map(bytes, ids), strict=True))
    return found


def test_threads_give_each_id_one_code():
    # Among this many, some ids share all the bits of their hashes that a slot keeps.
    ids = [*near_twins(), b"x" * 70_000, *(b"%d" % number for number in range(300_000))]
    batches = [ids, ids[::-1], ids[::3], []]
    table = IdTable(shards=3)
    with ThreadPoolExecutor(4) as pool:
        codes = list(pool.map(lambda batch: table.codes(Bytes.of(batch)), batches))
    stored = ids_by_code(table)
    assert sorted(stored.values()) == sorted(ids)
    assert [[stored[code] for code in each.tolist()] for each in codes] == batches


def test_a_full_table_still_knows_its_ids():
    ids = near_twins()
    table = IdTable(take_room=lambda size: False)
    codes = table.codes(Bytes.of(ids)).tolist()
    assert table.codes(Bytes.of(ids)).tolist() == codes
    assert 0 < codes.count(NO_CODE) < len(ids)
    assert ids_by_code(table) == {code: x for code, x in zip(codes, ids, strict=True) if code != NO_CODE}


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("has_room", [True, False])
def test_small_huge_and_text_ids_in_one_input(monkeypatch, threads, has_room):
    monkeypatch.setattr(dictionary.Encoder, "_take_room", lambda self, size: has_room)
    ends = np.random.default_rng(0).integers(0, 5000, (2, 4000))
    words = [pa.array(end.astype(str)) for end in ends + 2500]
    batches = [EdgeBatch(*ends), EdgeBatch(*(ends << 40)), EdgeBatch(*words), EdgeBatch(*ends[::-1])]
    pairs = np.hstack([ends, ends << 40, ends + 2500, ends[::-1]]).astype(str).T.tolist()
    graph = kg.read(Source(batches), threads=threads)
    assert graph.ids.tolist() == sorted({end for pair in pairs for end in pair})
    found = [[row["source"], row["target"]] for row in graph.edges().read_all().to_pylist()]
    assert found == sorted(pairs, key=lambda pair: pair[0])


def test_row_groups_keep_their_order_on_threads(monkeypatch, tmp_path):
    """The first groups are longer than a thread reads ahead."""
    monkeypatch.setattr(paging, "_READER_BYTES", 1)
    targets = np.random.default_rng(0).integers(0, 1000, 700_000)
    table = pa.table({"source": np.zeros_like(targets), "target": targets})
    parquet.write_table(table, tmp_path / "edges.parquet", row_group_size=300_000)
    graph = kg.read(tmp_path / "edges.parquet", threads=2, memory="32MB")
    assert np.array_equal(graph.edges().read_all()["target"], targets)
