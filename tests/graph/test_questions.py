"""Questions about a few ids, against plain dicts and lists."""

import datetime
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import kvgraph as kg
from kvgraph.arrays.arrow import serialize
from kvgraph.arrays.items import ItemType
from kvgraph.graph import out_edges
from kvgraph.graph.column_pages import pages_of
from kvgraph.graph.columns import VertexColumn
from kvgraph.options import Options
from kvgraph.runtime.context import ExecutionContext

#: Three partitions' worth.
COUNT = 9000
NAMES = {
    "text": lambda number: "é" * (number % 7) + str(number),
    "one width": lambda number: f"account-{3 * number:08}",
    "signed": lambda number: (number - COUNT // 2) * 10**14,
    "unsigned": lambda number: 2**64 - 1 - number * 2**50,
}


def model_edges(name):
    random = np.random.default_rng(1)
    sources = [*random.integers(0, COUNT, 2 * COUNT).tolist(), *[5] * 700]
    targets = random.integers(0, COUNT, len(sources)).tolist()
    return [(name(s), name(t), float(row)) for row, (s, t) in enumerate(zip(sources, targets, strict=True))]


def evict(graph):
    contents = graph.contents
    for block in [*contents.ids.all_blocks(), *contents.edges.all_blocks()]:
        block.evict()


def rows(table):
    return [tuple(row.values()) for row in table.to_pylist()]


@pytest.mark.parametrize("place", ["memory", "spilled", "saved"])
@pytest.mark.parametrize("kind", NAMES)
def test_answers_on_many_threads_equal_a_dict(kind, place, tmp_path, monkeypatch):
    edges = model_edges(NAMES[kind])
    ids = sorted({end for edge in edges for end in edge[:2]})
    by_source = {vertex: [] for vertex in ids}
    for edge in edges:
        by_source[edge[0]].append(edge)
    graph = kg.Graph.from_edge_tuples(edges)
    if place == "saved":
        graph.save(tmp_path / "graph.kvg")
        graph = kg.read(tmp_path / "graph.kvg")
    if place == "spilled":
        evict(graph)
    degrees = kg.degrees(graph, "out")
    if place != "memory":
        evict(graph)

    def ask(index):
        vertex = ids[index]
        assert graph.index_of(vertex) == index
        assert graph.id_at(index) == vertex
        assert graph.neighbors(vertex) == [target for _, target, _ in by_source[vertex]]
        assert degrees[vertex] == len(by_source[vertex])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(ask, [0, len(ids) - 1, 4095, 4096, *range(1, len(ids), 37)]))
    assert graph.indexes_of(ids[::-1]).tolist() == list(range(len(ids)))[::-1]
    for vertex in map(NAMES[kind], range(-20, COUNT + 20, 3)):
        assert (vertex in graph) == (vertex in degrees) == (vertex in by_source)
    asked = [*ids[::-41], NAMES[kind](5), ids[-1]]
    assert rows(degrees.get(asked)) == [(vertex, len(by_source[vertex])) for vertex in asked]
    monkeypatch.setattr(out_edges, "BLOCK_BYTES", 4000)  # so that the hub is in several batches
    found = graph.edges(sources=asked).read_all()
    assert rows(found) == [edge for vertex in asked for edge in by_source[vertex]]
    assert found.schema == graph.edges().schema


@pytest.mark.parametrize(
    "values",
    [
        pa.array(["a", None, "", "ünï"] * 300),
        pa.array([1, None, -3, 2**40] * 300),
        pa.array([True, None, False] * 400),
        pa.array([datetime.date(2020, 1, day) for day in range(1, 21)] * 60),
        pa.array([{"a": 1, "b": "x"}, None, {"a": None, "b": "y"}] * 400),
        pa.array([[1, 2], None, []] * 400),
    ],
    ids=lambda values: str(values.type),
)
def test_items_of_any_arrow_type_in_several_blocks(values):
    column = VertexColumn(values.type, {})
    with ExecutionContext(Options()) as ctx:
        column.write(ctx.allocator, 0, [values[:1024]], limit=700)
        column.put(ctx.allocator, 1, values[1024:])
    asked = np.random.default_rng(1).integers(0, len(values), 500)
    pages = pages_of(column, 10, None)
    assert pages.arrow(asked).equals(values.take(asked))
    assert pages.items(asked) == values.take(asked).to_pylist()
    assert pages.arrow(asked[:0]).equals(values[:0])


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (object, [{"a": 1}, None, "text"]),
        ("int32[]", [[1, 2], [], [3]]),
        (("float32", (2,)), [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]),
        ([("a", "int8"), ("b", "float64")], [(1, 2.0), (3, 4.0), (5, 6.0)]),
    ],
)
def test_items_of_any_type_of_value(kind, values):
    column = VertexColumn(ItemType.parse(kind), {})
    with ExecutionContext(Options()) as ctx:
        column.put(ctx.allocator, 0, column.kind.column(values))
    found = pages_of(column, 10, None).items(np.array([2, 0, 1]))
    plain = [item.tolist() if isinstance(item, np.ndarray) else item for item in found]
    assert plain == [values[2], values[0], values[1]]


def test_a_block_of_several_arrow_batches():
    chunks = pa.chunked_array([["a", "b"], ["c", "dd"]])
    with ExecutionContext(Options()) as ctx:
        column = VertexColumn(pa.string(), {0: [ctx.allocator.put(serialize(pa.table([chunks], [""])))]})
    pages = pages_of(column, 10, None, are_ids=True)
    assert pages.find(np.array([0, 2, 3]), b"ddb").tolist() == [3, 1]


def test_scalars_are_ids_and_other_things_are_not():
    text = kg.Graph.from_edge_tuples([("", "1"), ("1", "b")])
    numbers = kg.Graph.from_edges(np.array([1, -2], np.int8), np.array([0, 1], np.int8))
    assert [text.index_of(each) for each in ("", np.str_("1"), pa.scalar("b"))] == [0, 1, 2]
    assert [numbers.index_of(each) for each in (np.int64(-2), pa.scalar(0), np.array(1))] == [0, 1, 2]
    assert numbers.id_at(pa.scalar(0)) == numbers.id_at(np.uint8(0)) == -2
    for ids in ([1, -2], np.array([1, -2]), pa.chunked_array([[1], [-2]]), iter(pa.array([1, -2]))):
        assert numbers.indexes_of(ids).tolist() == [2, 0]
    assert not any(each in text for each in (1, None, b"b", "\ud800", "b\0", ["b"], pa.scalar(None)))
    assert not any(each in numbers for each in ("1", 1.0, True, 257, 2**70, np.datetime64(1, "ns")))
    for index in (-1, 3, 1.0, True):
        with pytest.raises(kg.InputError, match="at least 0 and below 3"):
            numbers.id_at(index)


def test_an_unknown_id_is_a_key_error_and_an_input_error():
    graph = kg.Graph.from_edge_tuples([("a", "b")])
    with pytest.raises(KeyError) as caught:
        graph.neighbors(7)
    assert isinstance(caught.value, kg.InputError)
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert str(error) == "the graph has no vertex with the id 7 (its ids are text)"
    with pytest.raises(KeyError, match="the result has no vertex with the id 'c'"):
        kg.degrees(graph).get(["a", "c"])
    with pytest.raises(TypeError, match="not iterable"):
        list(kg.degrees(graph))


def test_questions_after_a_program_has_changed_the_ids():
    @kg.program(compile=False)
    def change(v, messages):
        if v.id == 2 and v.superstep == 0:
            v.remove_vertex(v.index)
            v.add_vertex(-7, 5.0)
        v.vote_to_halt()

    graph = kg.Graph.from_edges([1, 1, 2], [2, 3, 3])
    result = kg.run(graph, change, initial={1: 1.0, 2: 2.0, 3: 3.0})
    assert rows(result.get([3, -7, 1])) == [(3, 3.0), (-7, 5.0), (1, 1.0)]
    assert 2 not in result
    assert (result.graph.neighbors(1), graph.neighbors(1)) == ([3], [2, 3])


def test_an_empty_graph_and_an_empty_list():
    empty = kg.Graph.from_edges([], [])
    assert 1 not in empty
    graph = kg.Graph.from_edge_tuples([("a", "b")], directed=False)
    assert len(graph.indexes_of([])) == len(graph.edges(sources=[]).read_all()) == 0
    assert len(kg.degrees(graph).get([])) == 0
    assert rows(graph.edges(sources="b", indexes=True).read_all()) == [(1, 0)]


@pytest.mark.parametrize(
    "call",
    [
        lambda graph, ids, **how: graph.indexes_of(ids, **how).tolist(),
        lambda graph, ids, **how: graph.edges(sources=ids, **how).read_all(),
        lambda graph, ids, **how: graph.vertices(ids=ids, **how).read_all(),
        lambda graph, ids, **how: kg.degrees(graph).get(ids, **how),
        lambda graph, ids, **how: kg.bfs(graph, ids, **how).to_dict(),
        lambda graph, ids, **how: kg.sssp(graph, ids, **how).to_dict(),
        lambda graph, ids, **how: kg.betweenness(graph, sources=ids, **how).to_dict(),
        lambda graph, ids, **how: kg.pagerank(graph, personalize={i: i for i in ids}, **how).to_dict(),
    ],
)
def test_unknown_ids_are_skipped_on_request(call):
    graph = kg.Graph.from_edges([1, 2, 3], [2, 3, 4])
    with pytest.raises(kg.UnknownIdError, match="id 9"):
        call(graph, [9, 3, 8, 1])
    with pytest.warns(kg.KvgraphWarning, match="skipped 2 unknown ids of 4"):
        assert call(graph, [9, 3, 8, 1], skip_unknown=True) == call(graph, [3, 1])


def test_a_search_needs_one_known_start():
    with pytest.raises(kg.UnknownIdError, match="no id is left"):
        kg.bfs(kg.Graph.from_edges([1], [2]), [9], skip_unknown=True)


def test_ids_are_kept_and_closing_frees_the_blocks():
    graph = kg.Graph.from_edge_tuples([("a", "b")])
    assert graph.ids is graph.ids
    with pytest.raises(ValueError, match="read-only"):
        graph.ids[0] = "z"
    assert graph.neighbors("a") == ["b"]
    blocks = [weakref.ref(next(part.all_blocks())) for part in (graph.contents.ids, graph.contents.edges)]
    gc.collect()
    gc.disable()
    try:
        graph.close()
        assert [block() for block in blocks] == [None, None]
    finally:
        gc.enable()
    with pytest.raises(kg.InputError, match="closed"):
        graph.index_of("a")


def test_a_flipped_byte_in_an_id_is_found(tmp_path):
    path = tmp_path / "graph.kvg"
    kg.Graph.from_edge_tuples(model_edges(NAMES["one width"])).save(path)
    path.write_bytes(path.read_bytes().replace(b"account-00000015", b"account-00000016"))
    with pytest.raises(kg.CorruptionError):
        kg.read(path).index_of("account-00000015")


def test_top_by_any_column_in_either_order():
    hops = kg.bfs(kg.Graph.from_edge_tuples([("c", "a"), ("a", "b"), ("d", "c")]), "c", predecessors=True)
    assert hops.top(2, ascending=True)["id"].to_pylist() == ["c", "a"]
    assert hops.top(2, largest=False) == hops.top(2, ascending=True)
    assert hops.top(3, column="predecessor")["predecessor"].to_pylist() == ["c", "a", None]
    assert hops.top(2, column="id", ascending=True)["id"].to_pylist() == ["a", "b"]
    assert (hops["b"], hops["d"]) == (2, None)
    with pytest.raises(kg.InputError, match="no column 'rank'"):
        hops.top(column="rank")
    with pytest.raises(kg.InputError, match="contradict"):
        hops.top(largest=True, ascending=True)
