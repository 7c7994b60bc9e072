"""Gather, the id lookup, relabel and simplify, each against plain lists."""

import random

import numpy as np
import pytest

import kvgraph as kg
from kvgraph.graph.deriving import derived, make_column
from kvgraph.graph.gather import gather, gather_targets
from kvgraph.graph.lookup import indexes_of
from kvgraph.graph.relabel import relabel
from kvgraph.graph.simplify import MUTUAL, EdgeMerge, simplify

COUNT = 23
SEEDED = random.Random(7)
#: Between indexes, with loops and repeats, and in the order that a graph stores them.
EDGES = sorted(
    ((SEEDED.randrange(12), SEEDED.randrange(COUNT), float(n)) for n in range(150)), key=lambda edge: edge[0]
)
IDS = {"integers": [3 * n - 20 for n in range(COUNT)], "text": [f"v{n:02}" for n in range(COUNT)]}


@pytest.fixture(params=IDS)
def ids(request):
    return IDS[request.param]


@pytest.fixture
def graph(small_partitions, ids):
    with small_partitions():
        graph = kg.Graph.from_edge_tuples([(ids[s], ids[t], w) for s, t, w in EDGES], vertices=ids)
        yield kg.map_vertices(graph, {"square": np.arange(COUNT) ** 2})


@pytest.fixture(
    params=[{"threads": 1}, {"threads": 3, "message_memory": 0}, {"memory": 1}],
    ids=["alone", "spilling", "no mirror"],
)
def ctx(request, graph):
    with graph.context(**request.param) as ctx:
        yield ctx


def column_of(ctx, graph, values):
    partitioning, values = graph.contents.partitioning, np.array(values)
    kind = values.dtype, values.shape[1:]
    return make_column(
        ctx, partitioning, kind, lambda p: values[partitioning.start(p) :][: partitioning.size(p)]
    )


def edges_of(graph, ctx, contents):
    table = derived(graph, ctx, contents).edges(indexes=True, both_ways=True).read_all()
    return [tuple(row.values()) for row in table.to_pylist()]


def test_gather_reads_the_vertices_that_a_column_names(ctx, graph, ids):
    named = [-1, *random.Random(1).choices(range(COUNT), k=COUNT - 1)]
    contents, indexes = graph.contents, column_of(ctx, graph, named)
    squares = gather(ctx, contents.partitioning, contents.attributes["square"], indexes)
    assert squares.to_numpy().tolist() == [max(index, 0) ** 2 for index in named]
    found = gather(ctx, contents.partitioning, contents.ids, indexes, arrow=True)
    found = [vertex for p in sorted(found.blocks) for vertex in found.arrow(p).to_pylist()]
    assert found == [ids[index] if index >= 0 else None for index in named]


@pytest.mark.parametrize(("width", "sparse"), [(2, False), (2, True), (40, False)])
def test_either_method_gathers_the_targets_values(ctx, graph, width, sparse):
    values = [[index + 0.5] * width for index in range(COUNT)]
    take = gather_targets(ctx, graph.contents, column_of(ctx, graph, values), sparse=sparse)
    partitions = range(graph.contents.partitioning.partitions)
    assert [row for p in partitions for block in take(p) for row in block.tolist()] == [
        values[target] for _, target, _ in EDGES
    ]


def test_ids_are_found_in_any_order(ctx, graph, ids):
    chosen = random.Random(2).choices(range(COUNT), k=40)
    assert indexes_of(ctx, graph.contents, [ids[index] for index in chosen]).tolist() == chosen


@pytest.mark.parametrize("missing", [-21, -19, 999, 2**70, "a", "v015", "z", True, None, [1]])
def test_a_missing_id_is_named(ctx, graph, ids, missing):
    with pytest.raises(kg.InputError, match="no vertex with the id") as caught:
        indexes_of(ctx, graph.contents, [ids[3], missing])
    assert repr(missing) in str(caught.value)


def test_text_ids_are_told_apart_by_all_their_bytes(small_partitions):
    ids = sorted(["", "a", "a\0", "ab", "\\ud800", "é", "\uffff", "😀"])
    with small_partitions(bits=1):
        graph = kg.Graph.from_edges(ids, ids)
    assert [graph.index_of(vertex) for vertex in ids] == list(range(len(ids)))
    for missing in ("\0", "a\0\0", "aa", "\ud800", "😀😀"):
        with pytest.raises(kg.InputError, match="no vertex with the id"):
            graph.index_of(missing)
    joined = kg.join(graph, {vertex: len(vertex) for vertex in ["aa", *reversed(ids)]}, "length")
    assert joined.vertices().read_all()["length"].to_pylist() == list(map(len, ids))


def test_a_graph_without_vertices_has_no_id(graph, ids):
    empty = kg.subgraph(graph, vertices=set())
    with pytest.raises(kg.InputError, match="no vertex with the id"):
        empty.index_of(ids[0])
    assert kg.join(empty, {ids[0]: 1}, "x").vertices().read_all()["x"].to_pylist() == []


def test_relabel_moves_edges_and_columns(ctx, graph, ids):
    old = random.Random(3).sample(range(COUNT), 15)
    new = [old.index(index) if index in old else -1 for index in range(COUNT)]
    contents = relabel(ctx, graph.contents, column_of(ctx, graph, np.int32(new)), len(old))
    expected = [(new[s], new[t], w) for s, t, w in EDGES if s in old and t in old]
    assert edges_of(graph, ctx, contents) == sorted(expected, key=lambda edge: edge[0])
    assert contents.num_edges == len(expected)
    assert contents.ids.to_numpy().tolist() == [ids[index] for index in old]
    assert contents.attributes["square"].to_numpy().tolist() == [index**2 for index in old]


def test_simplify_drops_loops_and_repeats(ctx, graph):
    pairs = list(dict.fromkeys((s, t) for s, t, _ in EDGES if s != t))
    directed = simplify(ctx, graph.contents, directed=True)
    assert (edges_of(graph, ctx, directed), directed.num_edges) == (pairs, len(pairs))
    undirected = simplify(ctx, graph.contents, mutual=True)
    expected = {(*ends, (t, s) in pairs) for s, t in pairs for ends in ((s, t), (t, s))}
    assert sorted(edges_of(graph, ctx, undirected)) == sorted(expected)
    assert (list(undirected.edges.attributes), undirected.num_edges) == ([MUTUAL], len(expected) // 2)


def test_simplify_folds_repeats_in_their_order(ctx, graph):
    merge = EdgeMerge({"last": np.dtype("f8")}, lambda b: {"last": b.messages["weight"][b.offsets[1:] - 1]})
    last = {(s, t): w for s, t, w in EDGES}
    merged = simplify(ctx, graph.contents, directed=True, merge=merge)
    assert edges_of(graph, ctx, merged) == sorted((*pair, w) for pair, w in last.items())
