"""Columns that are cut into several blocks a partition give the same answers as any others."""

import itertools

import numpy as np
import pyarrow as pa
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

import kvgraph as kg
from kvgraph.arrays.cutting import BLOCK_BYTES, in_blocks, row_bytes
from kvgraph.graph.contents import column_digest

pytestmark = pytest.mark.long

COUNT = 4500
NAMES = [f"{n:05}".ljust(1000 + n % 1001, "x") for n in range(COUNT)]
TEXT = [None if n % 7 == 0 else str(n) * 500 for n in range(COUNT)]
VECTORS = np.arange(COUNT, dtype=np.float32)[:, None] + np.zeros(400, np.float32)
SOURCES, TARGETS = np.arange(COUNT), np.arange(COUNT) * 11 % COUNT


@pytest.fixture(scope="module", params=["8MB", "4GB"])
def graph(request):
    ends = [[NAMES[n] for n in end] for end in (SOURCES, TARGETS)]
    graph = kg.Graph.from_edges(*ends, memory=request.param)
    rows = pa.table({"id": NAMES, "text": TEXT}).take(np.random.default_rng(0).permutation(COUNT))
    return kg.map_vertices(kg.join(graph, rows), {"vector": VECTORS})


def vectors(column):
    return column.combine_chunks().flatten().to_numpy().reshape(len(column), -1)


def test_blocks_are_bounded_and_saved(graph, tmp_path):
    graph.save(tmp_path / "wide.kvg")
    opened = kg.read(tmp_path / "wide.kvg")
    for column in (opened.contents.ids, *opened.contents.attributes.values()):
        assert len(column.blocks[0]) > 1
        assert column.block_bytes < 1.01 * BLOCK_BYTES
    table = opened.vertices().read_all()
    assert (table["id"].to_pylist(), table["text"].to_pylist()) == (NAMES, TEXT)
    assert np.array_equal(vectors(table["vector"]), VECTORS)
    assert [opened.index_of(NAMES[n]) for n in (0, 4000, 4499)] == [0, 4000, 4499]


def test_triplets(graph):
    table = kg.triplets(graph).read_all()
    for end, indexes in (("source", SOURCES), ("target", TARGETS)):
        assert table[end].to_pylist() == [NAMES[n] for n in indexes]
        assert table[f"{end}_text"].to_pylist() == [TEXT[n] for n in indexes]
        assert np.array_equal(vectors(table[f"{end}_vector"]), VECTORS[indexes])


def test_functions_of_vertices_and_edges(graph):
    sums = kg.map_edges(graph, {"sum": lambda e: e.source_vector + 2 * e.target_vector})
    assert sums.contents.edges.block_bytes <= BLOCK_BYTES
    assert np.array_equal(vectors(sums.edges(indexes=True).read_all()["sum"]), VECTORS + 2 * VECTORS[TARGETS])
    rising = kg.subgraph(graph, edges=lambda e: e.source < e.target)
    assert rising.num_edges == np.count_nonzero(SOURCES < TARGETS)
    table = kg.subgraph(graph, vertices=lambda v: v.vector[:, 0] % 10 > 0).vertices().read_all()
    assert table["text"].to_pylist() == [text for n, text in enumerate(TEXT) if n % 10]


def forward(e):
    e.send_to_target(e.source_vector[0] + 2 * e.target_vector[1])


@pytest.mark.parametrize("directed", [True, False])
def test_aggregate_messages(directed):
    graph = kg.map_vertices(kg.Graph.from_edges(SOURCES, TARGETS, directed=directed), {"vector": VECTORS})
    expected = np.bincount(TARGETS, SOURCES + 2 * TARGETS)
    if not directed:
        expected += (TARGETS + 2 * SOURCES) * (SOURCES != TARGETS)
    assert np.array_equal(kg.aggregate_messages(graph, forward).values, expected)


@kg.program(value=("float32", 400), compile=False)
def change(v, messages):
    if v.index == 1:
        v.remove_vertex(4000)
        v.add_edge(1, v.by_id("new"))
    v.vote_to_halt()


def test_a_program_that_changes_the_vertices(graph):
    result = kg.run(graph, change, initial="vector")
    table = result.graph.vertices().read_all()
    assert table["id"].to_pylist() == [*NAMES[:4000], *NAMES[4001:], "new"]
    assert table["text"].to_pylist() == [*TEXT[:4000], *TEXT[4001:], None]
    assert np.array_equal(result.values[:-1], np.delete(VECTORS, 4000, axis=0))


def test_a_digest_is_that_of_the_uncut_column(graph):
    assert column_digest(graph.contents.attributes["text"], 0) == xxhash.xxh3_128_digest(
        repr(TEXT[:4096]).encode()
    )


def test_a_clash_in_a_wide_column_names_its_vertex(graph):
    with pytest.raises(kg.InputError, match=r"vertex '04000x+' is listed twice"):
        kg.join(graph, pa.table({"id": [*NAMES, NAMES[4000]], "text": [*TEXT, "other"]}))


@given(
    st.lists(st.none() | st.lists(st.text(max_size=9), max_size=4), min_size=1),
    st.sets(st.integers(0, 20)),
    st.integers(1, 80),
)
def test_cuts_do_not_depend_on_the_pieces(rows, places, limit):
    array = pa.array(rows, pa.list_(pa.string()))
    pieces = [array[start:stop] for start, stop in itertools.pairwise([0, *sorted(places), 10**6])]
    blocks = list(in_blocks(pieces, limit))
    assert [block.to_pylist() for block in blocks] == [b.to_pylist() for b in in_blocks([array], limit)]
    assert pa.concat_arrays(blocks).equals(array)
    assert all(len(block) == 1 or row_bytes(block).sum() <= limit for block in blocks)


def test_threads_are_fitted_to_wide_blocks_alone(graph):
    narrow = kg.Graph.from_edges(np.arange(300_000), np.arange(300_000), np.ones(300_000))
    with narrow.context(memory="600MB", threads=16) as ctx, graph.context(memory="600MB", threads=16) as wide:
        assert 2 <= wide.threads.count < ctx.threads.count == 16


@pytest.mark.parametrize("compile", [True, False])
def test_a_program_reads_an_attribute_of_several_blocks(compile):
    rows = np.arange(3000.0)[:, None] + np.zeros(512)
    graph = kg.map_vertices(kg.Graph.from_edges(range(3000), range(3000)), {"row": rows})
    assert len(graph.contents.attributes["row"].blocks[0]) > 1

    @kg.program(compile=compile)
    def last(v, messages):
        v.value = v.attribute("row")[511]
        v.vote_to_halt()

    assert kg.run(graph, last).values.tolist() == list(range(3000))
