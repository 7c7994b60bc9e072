"""Random graphs, written here or by other libraries in each format, and read in chunks of any size."""

import csv
import io
import json

import networkx as nx
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
import scipy.io
import scipy.sparse
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kvgraph.errors import InputError
from kvgraph.io.export import write_table
from kvgraph.io.reading import open_source
from kvgraph.io.settings import ReadSettings
from kvgraph.options import Options
from tests.io.helpers import load

quick = settings(
    max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
INTEGERS = st.integers(-(2**63), 2**63 - 1) | st.integers(0, 9)
SMALL = st.integers(1, 9)
TEXT = st.text(' \t\r\n",;|#%\\a7é😀', max_size=5).flatmap(lambda s: st.sampled_from([f"{s}x", f"x{s}"]))
WORDS = st.text("ab#%é7", max_size=3).map("x{}".format)
SIZES = st.sampled_from([256, 1024, 1 << 20])
BREAKS = st.sampled_from(["\n", "\r\n", "\r"])


def graphs(*ids):
    weights = st.floats(allow_nan=False)
    return st.one_of(st.lists(st.tuples(kind, kind, weights), min_size=1, max_size=25) for kind in ids)


def lines(rows, end="\n"):
    return "".join(" ".join(map(str, row)) + end for row in rows)


def table(edges):
    return pa.table([list(column) for column in zip(*edges, strict=True)], ["source", "target", "weight"])


@quick
@given(graphs(INTEGERS, TEXT), st.sampled_from(",;|\t "), BREAKS, SIZES)
def test_delimited(file, edges, separator, end, size):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=end, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([("source", "target", "weight"), *edges])
    assert load(file(text.getvalue()), size).edges == edges


@quick
@given(graphs(INTEGERS, WORDS), BREAKS, SIZES)
def test_snap(file, edges, end, size):
    assert load(file(lines([["# a comment"], *edges], end)), size).edges == edges


@quick
@given(graphs(SMALL), BREAKS, SIZES)
def test_konect_dimacs_and_ldbc(file, edges, end, size):
    assert load(file(lines([["% asym weighted"], *edges], end), "out.k"), size).edges == edges
    arcs = [["p sp 9", len(edges)], *(["a", *edge] for edge in edges)]
    file(lines([[i] for i in range(1, 10)], end), "g.v")
    for path in (file(lines(arcs, end), "g.gr"), file(lines(edges, end), "g.e")):
        loaded = load(path, size)
        assert (loaded.edges, loaded.ids) == (edges, set(range(1, 10)))


@quick
@given(graphs(SMALL), SIZES)
def test_matrix_market(tmp_path, edges, size):
    rows, columns, weights = zip(*((s - 1, t - 1, w) for s, t, w in edges), strict=True)
    matrix = scipy.sparse.coo_array((weights, (rows, columns)), shape=(9, 9))
    scipy.io.mmwrite(tmp_path / "m.mtx", matrix, symmetry="general")
    assert load(tmp_path / "m.mtx", size).edges == edges


@quick
@given(graphs(INTEGERS, WORDS), SIZES)
def test_adjacency(tmp_path, edges, size):
    network = nx.MultiDiGraph(edge[:2] for edge in edges)
    nx.write_adjlist(network, tmp_path / "g.adjlist")
    loaded = load(tmp_path / "g.adjlist", size)
    assert sorted(loaded.edges) == sorted(edge[:2] for edge in edges)


@quick
@given(graphs(INTEGERS, TEXT), SIZES)
def test_giraph(file, edges, size):
    vertices = sorted({edge[0] for edge in edges})
    rows = [[v, i, [[t, w] for s, t, w in edges if s == v]] for i, v in enumerate(vertices)]
    loaded = load(file("\n".join(map(json.dumps, rows)), "g.jsonl"), size)
    assert loaded.edges == sorted(edges, key=lambda edge: edge[0])
    assert loaded.listed == {v: {"value": i} for i, v in enumerate(vertices)}


@quick
@given(graphs(INTEGERS, TEXT), SIZES)
def test_parquet_and_arrow(tmp_path, edges, size):
    pyarrow.parquet.write_table(table(edges), tmp_path / "one", row_group_size=7)
    pyarrow.feather.write_feather(table(edges), tmp_path / "two", chunksize=7)
    with pa.ipc.new_stream(tmp_path / "three", table(edges).schema) as writer:
        writer.write_table(table(edges))
    for name in ("one", "two", "three"):
        assert load(tmp_path / name, size).edges == edges


@pytest.mark.parametrize("name", ["e.csv", "e.tsv.gz"])
@quick
@given(graphs(INTEGERS, TEXT))
def test_written_text_reads_back(tmp_path, name, edges):
    write_table(tmp_path / name, table(edges).schema, table(edges).to_batches(7))
    assert load(tmp_path / name).edges == edges
    with pa.input_stream(tmp_path / name) as stream:
        text = io.StringIO(stream.read().decode(), newline="")
    rows = list(csv.reader(text, delimiter="," if "csv" in name else "\t"))[1:]
    assert [(s, t, float(w)) for s, t, w in rows] == [(str(s), str(t), w) for s, t, w in edges]


@pytest.mark.filterwarnings("ignore::kvgraph.errors.KvgraphWarning")
@settings(quick, max_examples=150)
@given(
    st.sampled_from(
        ["", "from,to,weight\n", "1 2\n", "% sym\n", "p edge 9 1\n", "[1,2,[]]\n", "%%MatrixMarket matrix "]
    ),
    st.lists(st.sampled_from([*'12a,, \t\n\n\r";#%.-[]:é', "1,2", "1 2\n", "e 1 2", "007"]), max_size=20),
    st.sampled_from(["e.txt", "e.adj"]),
)
def test_any_text_gives_one_answer_or_an_input_error(file, start, pieces, name):
    def outcome(size):
        try:
            loaded = load(path, size)
            return repr(loaded.edges), loaded.ids
        except InputError:
            return None

    path = file(start + "".join(pieces), name)
    assert outcome(64 if name == "e.txt" else 2048) == outcome(1 << 20)


@pytest.mark.parametrize("name", ["e.csv", "e.csv.gz", "e.parquet", "e.arrow"])
def test_batches_are_small_under_a_small_budget(tmp_path, name):
    ids = pa.array([f"{i % 7:x>500}" for i in range(20_000)])
    rows = pa.table([ids, ids], ["source", "target"])
    write_table(tmp_path / name, rows.schema, rows.to_batches())
    options = Options().updated(memory="16MB", threads=2)
    batches = list(open_source(tmp_path / name, ReadSettings(), options).batches)
    assert sum(len(batch.sources) for batch in batches) == 20_000
    assert max(batch.sources.nbytes + batch.targets.nbytes for batch in batches) < options.workspace / 4
