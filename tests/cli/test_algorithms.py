"""Each algorithm's command and options, on graphs with known answers."""

import json
import os
from pathlib import Path

import pytest

TANGLE = "a>b b>a a>b b>c c>a c>c c>d e>e"


def write(edges):
    """`a>b:2` is an edge with a weight."""
    header = "source,target,weight" if ":" in edges else "source,target"
    Path("edges.csv").write_text("\n".join([header, *edges.replace(">", ",").replace(":", ",").split()]))


@pytest.mark.parametrize(
    ("words", "edges", "rows"),
    [
        ("sssp --from a", "a>b:9 a>b:4 b>c:0 d>a:1", "a,0 b,4 c,4 d,inf"),
        ("sssp --from -3 --from 7 --predecessors", "-3>1:2.5 7>1:4 7>8:1", "-3,0, 1,2.5,-3 7,0, 8,1,7"),
        ("bfs --from 007", "007>7 7>8 9>7", "007,0 7,1 8,2 9,"),
        ("bfs --from 7", "007>7 7>8 9>7", "007, 7,0 8,1 9,"),
        ("bfs --from 8 --undirected --predecessors", "7>8 9>7", "7,1,8 8,0, 9,2,7"),
        ("components", "5>1 5>2 7>2 8>9", "1,1 2,1 5,1 7,1 8,8 9,8"),
        ("components --threshold 0.9", "p>q:0.97 q>r:0.6 r>s:0.9", "p,p q,p r,r s,r"),
        ("scc", TANGLE, "a,a b,a c,a d,d e,e"),
        ("communities --iterations 1 --undirected", "u>v", "u,v v,u"),
        ("kcore", TANGLE, "a,2 b,2 c,2 d,1 e,0"),
        ("triangles", TANGLE, "a,1 b,1 c,1 d,0 e,0"),
        ("lcc --undirected", TANGLE, f"a,1 b,1 c,{1 / 3} d,0 e,0"),
    ],
)
def test_known_answers(words, edges, rows, kvgraph):
    write(edges)
    assert kvgraph(words, "edges.csv", "-o", "-").rows == [row.split(",") for row in rows.split()]


def test_pagerank_can_be_personalised_and_weighted(kvgraph):
    write("p>q q>r z>r")
    expected = {"p": 0.388727, "q": 0.330418, "r": 0.280855, "z": 0}
    assert kvgraph("pagerank edges.csv --personalize p -o -").values == pytest.approx(expected, abs=1e-6)
    write("a>b a>b a>b a>c")
    by_repeats = kvgraph("pagerank edges.csv -o -").values
    write("a>b:3 a>c:1")
    assert kvgraph("pagerank edges.csv --weighted -o -").values == pytest.approx(by_repeats)


def test_pairs_can_be_ordered_and_their_repeats_dropped(kvgraph):
    write("b>a a>b b>a c>b")
    assert kvgraph("build edges.csv --order-pairs -o -").rows == [["a", "b"], ["b", "c"]]


@pytest.mark.parametrize(
    ("words", "facts"),
    [
        ("bfs --from a", {"reached": "4", "farthest": "3"}),
        ("sssp --from c", {"reached": "4", "farthest": "2"}),
        ("components", {"components": "2"}),
        ("scc", {"components": "3"}),
        ("triangles", {"triangles": "1"}),
        ("lcc --undirected", {"mean": "0.4666667"}),
    ],
)
def test_a_summary_has_the_algorithms_own_figures(words, facts, kvgraph):
    write(TANGLE)
    assert kvgraph(words, "edges.csv").facts.items() >= facts.items()


@pytest.mark.parametrize("start", ["3", "x", "1.0", "9" * 19])
def test_an_unknown_start_is_named(start, kvgraph):
    write("1>2")
    assert start in kvgraph("sssp edges.csv --from", start).error


@pytest.mark.parametrize(
    "words",
    [
        "sssp --from 0",
        "bfs --from 0",
        "components",
        "scc",
        "communities",
        "kcore",
        "triangles",
        "lcc",
        "leiden",
    ],
)
def test_every_algorithm_resumes_from_every_superstep(words, kvgraph):
    kvgraph("generate uniform --vertices 30 --degree 2 --weights -o edges.csv")
    command = f"{words} edges.csv -o -"
    expected = kvgraph(command).rows
    for cap in range(1, 200):
        ending = kvgraph(command, "--checkpoint", "saved", "--max-supersteps", cap)
        assert ending.status in (0, 3) and ("resuming" in ending.err) == (cap > 1), ending.err
        if ending.status == 0:
            break
    assert ending.rows == expected and os.listdir("saved") == []


def test_wiki_vote_has_the_ranks_that_igraph_gives(kvgraph, shared_data):
    top = [
        line.split() for line in kvgraph("pagerank --top 2", shared_data / "Wiki-Vote.txt").out.splitlines()
    ]
    assert top[-2:] == [["4037", "0.004607174"], ["15", "0.003679864"]]


def test_rome_has_the_distances_that_igraph_gives(kvgraph, shared_data):
    distances = kvgraph("sssp --from 1 -o -", shared_data / "rome99.gr").values.values()
    assert (len(distances), max(distances), sum(distances)) == (3353, 69_102, 116_006_476)


@pytest.mark.parametrize(("words", "file"), [("pagerank", "Wiki-Vote.txt"), ("sssp --from 1", "rome99.gr")])
def test_each_disk_backend_spills_and_writes_the_same_bytes(words, file, kvgraph, shared_data):
    def run(options):
        assert kvgraph(f"{words} {options} -o out.csv --stats stats.json", shared_data / file).status == 0
        return Path("out.csv").read_bytes(), json.loads(Path("stats.json").read_text())["spilled_bytes"]

    expected, _ = run("--store memory")
    for store in ("file", "lmdb", "rocksdb"):
        written, spilled = run(f"--store {store} --message-memory 0")
        assert written == expected and spilled > 0
