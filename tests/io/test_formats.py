"""The formats that say more than an edge list does."""

import pytest

from kvgraph.errors import InputError, KvgraphWarning
from tests.io.helpers import load

MTX = "%%MatrixMarket matrix coordinate "


@pytest.mark.parametrize(
    ("name", "content", "settings", "edges", "ids", "directed"),
    [
        ("m", MTX + "pattern symmetric\n4 4 2\n2 1\n3 3\n", {}, [(2, 1), (3, 3)], {1, 2, 3, 4}, False),
        (
            "m",
            MTX + "pattern symmetric\n2 2 2\n2 1\n2 2\n",
            {"directed": True},
            [(2, 1), (2, 2), (1, 2)],
            {1, 2},
            True,
        ),
        ("m", MTX + "real skew-symmetric\n%\n2 2 1\n2 1 .5\n", {}, [(2, 1, 0.5), (1, 2, -0.5)], {1, 2}, True),
        ("m", MTX + "complex general\n2 2 1\n1 2 1 1\n", {"weight": False}, [(1, 2)], {1, 2}, True),
        ("m", "c x\np sp 3 1\nc y\na 1 2 7\n", {}, [(1, 2, 7.0)], {1, 2, 3}, True),
        ("m.col", "p edge 2 1\ne 1 2\n", {}, [(1, 2)], {1, 2}, False),
        ("out.k", "% bip\n1 1\n2 1\n", {}, [("L1", "R1"), ("L2", "R1")], {"L1", "L2", "R1"}, False),
        (
            "out.k",
            "% asym positive\n1 2 3 99\n",
            {"edge_attributes": ["timestamp"]},
            [(1, 2, 3, 99)],
            {1, 2},
            True,
        ),
        ("out.k", "% sym unweighted\n1 2\n", {}, [(1, 2)], {1, 2}, False),
        (
            "a.adj",
            "# x\n1 2 3\r\n\n2:\t3, 1 \n9\n% z\n# y",
            {},
            [(1, 2), (1, 3), (2, 3), (2, 1)],
            {1, 2, 3, 9},
            True,
        ),
        ("a.txt", "a:b c#\n", {"format": "adjacency"}, [("a:b", "c#")], {"a:b", "c#"}, True),
        ("g.txt", "[0,0,[[1,2.5]]]\n[5,1,[]]\n", {}, [(0, 1, 2.5)], {0, 1, 5}, True),
        ("g.json", '["a",null,[["b",null]]]', {"weight": False}, [("a", "b")], {"a", "b"}, True),
    ],
)
def test_read(file, name, content, settings, edges, ids, directed):
    loaded = load(file(content, name), **settings)
    assert (loaded.edges, loaded.ids, loaded.directed) == (edges, ids, directed)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.mtx", "2 2 1\n1 2\n", "line 1: expected a banner"),
        ("m.mtx", "%%MatrixMarket matrix array real general\n", "dense"),
        ("m.mtx", MTX + "real general\n2 3 0\n", "line 2: .*square"),
        ("m.mtx", MTX + "real general\n", "line 2: expected the numbers"),
        ("m.mtx", MTX + "pattern general\n2 2 2\n1 2\n", "declares 2 entries but holds 1"),
        ("m.mtx", MTX + "pattern general\n2 2 1\n0 1\n", "line 3: vertex 0 is outside"),
        ("m.mtx", MTX + "pattern general\n2 2 1\nx 1\n", "line 3: the id 'x'"),
        ("d.gr", "p sp 2 2\na 1 2 1\n", "declares 2 edges but holds 1"),
        ("d.gr", "p sp 2 1\nv 1 2 1\n", "line 2: expected a line that starts with 'a'"),
        ("d.gr", "p sp 999999999999 0\n", "the limit is 2,147,483,647"),
        ("d.gr", "a 1 2 1\n", "line 1: expected 'p sp"),
        ("a.adj", "1 2\n\n2 3.0\n", "line 3: the ids look like floats"),
        ("a.adj", "1 2:0.5 3:1\n", "line 1: .*no weights"),
        ("g.json", "[0,0,[]]\n[1,0,[[2,1]\n", "line 2: .* is not JSON"),
        ("g.json", "[1, 2]\n", r"line 1: expected \[id, value"),
        ("g.json", '[0,0,[]]\n[1,0,[[2,"x"]]]\n', "line 2: the weight 'x'"),
        ("g.json", "[0,0,[]]\n[1,0,[[2.5,1]]]\n", "line 2: ids must be"),
        ("g.json", '[0,0,[]]\n[1,"x",[]]\n', "line 2: the value 'x'"),
        ("p.parquet", "1 2\n", "p.parquet cannot be read as Parquet"),
        ("p.arrow", "", "p.arrow is empty"),
    ],
)
def test_refused(file, name, content, message):
    with pytest.raises(InputError, match=message):
        load(file(content, name))


def test_a_setting_that_cannot_apply_is_refused(file):
    with pytest.raises(InputError, match="header does not apply to dimacs"):
        load(file("p sp 1 0\n"), header=True)


def test_konect_count(file):
    with pytest.warns(KvgraphWarning, match="declares 3 edges but holds 1"):
        load(file("% sym unweighted\n% 3 2 2\n1 2\n"))


def test_ldbc_from_any_of_its_files(file, tmp_path):
    paths = [
        file("1 2 0.5\n", "g.e"),
        file("1\n2\n3\n", "g.v"),
        file("graph.g.directed = false\n", "g.properties"),
    ]
    for path in [*paths, tmp_path]:
        loaded = load(path)
        assert (loaded.edges, loaded.ids, loaded.directed) == ([(1, 2, 0.5)], {1, 2, 3}, False)
    paths[1].unlink()
    with pytest.raises(InputError, match=r"\.v file"):
        load(paths[0])


def test_an_adjacency_line_has_no_limit(file):
    line = "hub " + " ".join(map(str, range(200_000)))
    assert load(file(f"{line}\nx y\n", "a.adj")).edges == [
        *(("hub", str(i)) for i in range(200_000)),
        ("x", "y"),
    ]


def test_a_long_adjacency_line_with_a_colon(file):
    assert load(file("1:" + ",".join(map(str, range(500))), "a.adj"), 4096).edges == [
        (1, i) for i in range(500)
    ]


def test_giraph_values(file):
    assert load(file("[1,2,[]]\n[2,null,[]]\n")).listed == {1: {"value": 2.0}, 2: {"value": None}}
    assert load(file('[1,"a",[]]\n[2,[1],[]]\n')).listed == {1: {"value": "a"}, 2: {"value": "[1]"}}
