"""Each algorithm's command and options, on graphs with known answers."""

import gzip
import json
import os
from pathlib import Path

import pyarrow.parquet as pq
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
        ("reachable --from a --time weight --after 2", "a>b:1 a>b:4 b>c:3 b>d:4", "a,2 b,4 c, d,4"),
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
        ("betweenness", "a>b b>c c>d", "a,0 b,2 c,2 d,0"),
        ("betweenness --source 1 --normalized", "1>2 2>3 3>4 4>5", f"1,0 2,0.25 3,{1 / 6} 4,{1 / 12} 5,0"),
        ("degrees", TANGLE, "a,4 b,4 c,5 d,1 e,2"),
        ("degrees --direction in --weighted", "a>b:2 a>b:0.5 b>c:1", "a,0 b,2.5 c,1"),
        ("harmonic", "a>b b>c", "a,0 b,1 c,1.5"),
        ("hits --weighted", "a>b:1 a>c:4", "a,0,1 b,0.25,0 c,1,0"),
        ("shortest-path --from 1 --to 3", "1>2:1 2>3:1 1>3:5", "0,1 1,2 2,3"),
        ("shortest-path --from 1 --to 3 --unweighted", "1>2:1 2>3:1 1>3:5", "0,1 1,3"),
        ("shortest-path --from 7 --to 007", "007>7", ""),
        ("neighborhood --from 2 --hops 2", "1>2 2>3 3>4 4>5", "2,3 3,4"),
        ("neighborhood --from 4 --hops 3 --inwards --max-degree 1", "1>2 2>3 5>3 3>4 4>6", "3,4"),
        ("neighborhood --from 2 --both-ways", "1>2 2>3 3>4", "1,2 2,3"),
        ("similar --top 1", "a>x b>x b>y c>x", "a,c,1 b,a,0.5 c,a,1"),
        ("similar --top 1 --all --measure common", "a>x b>x c>x", "a,b,1 a,c,1 b,a,1 b,c,1 c,a,1 c,b,1"),
    ],
)
def test_known_answers(words, edges, rows, kvgraph):
    write(edges)
    assert kvgraph(words, "edges.csv", "-o", "-").rows == [row.split(",") for row in rows.split()]


def test_similar_scores_a_file_of_pairs(kvgraph):
    write("a>x b>x b>y c>y")
    Path("pairs.csv").write_text("source,target\nc,a\nb,z\nb,a\n")
    command = "similar edges.csv --pairs pairs.csv --measure adamic_adar"
    assert "'z'" in kvgraph(command).error
    rows = kvgraph(command, "--skip-unknown", "-o", "-").rows
    assert [(a, b, round(float(score), 6)) for a, b, score in rows] == [("c", "a", 0), ("b", "a", 1.442695)]
    assert "not both" in kvgraph(command, "--all").error
    assert "pairs.csv" in kvgraph(command, "-o", "pairs.csv").error


@pytest.mark.long
def test_walks_take_biases_and_sources(kvgraph):
    write("1>2 2>3 3>4 4>5")
    command = "random-walks edges.csv --undirected --length 4 --source 1 -o -"
    assert kvgraph(command, "--p", 100, "--q", 0.01).out == "1 2 3 4\n"
    assert kvgraph(command, "--p", 0.01, "--q", 100).out == "1 2 1 2\n"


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


@pytest.mark.long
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


@pytest.mark.long
@pytest.mark.parametrize(("words", "file"), [("pagerank", "Wiki-Vote.txt"), ("sssp --from 1", "rome99.gr")])
def test_each_disk_backend_spills_and_writes_the_same_bytes(words, file, kvgraph, shared_data):
    def run(options):
        assert kvgraph(f"{words} {options} -o out.csv --stats stats.json", shared_data / file).status == 0
        return Path("out.csv").read_bytes(), json.loads(Path("stats.json").read_text())["spilled_bytes"]

    expected, _ = run("--store memory")
    for store in ("file", "lmdb", "rocksdb"):
        written, spilled = run(f"--store {store} --message-memory 0")
        assert written == expected and spilled > 0


@pytest.mark.parametrize(
    ("words", "edges", "facts"),
    [
        ("diameter", "1>2 3>2", {"diameter": "1"}),
        ("diameter --both-ways", "1>2 3>2", {"diameter": "2"}),
        ("assortativity --undirected", "1>2 1>3 1>4", {"assortativity": "-1.0"}),
        ("eigenvector --undirected", "1>2 2>3 3>1", {"eigenvalue": "2", "1": "1"}),
        ("shortest-path --from a --to c", "a>b b>c", {"hops": "2", "0": "a", "2": "c"}),
        ("shortest-path --from c --to a", "a>b b>c", {"hops": "there is no path"}),
        ("similar", "a>x b>x", {"rows": "2", "source": "target  score", "a": "b       1"}),
        ("random-walks --length 2 --walks 3 --top 1", "1>2", {"rows": "6", "[1, 2]": ""}),
    ],
)
def test_summaries_of_numbers_and_rows(words, edges, facts, kvgraph):
    write(edges)
    assert facts.items() <= kvgraph(words, "edges.csv").facts.items()


def test_walks_are_lines_of_ids_in_text_and_lists_elsewhere(kvgraph):
    write("007>7 7>é")
    assert kvgraph("random-walks edges.csv --length 3 -o -").out == "007 7 é\n7 é\né\n"
    write("1>-2")
    assert kvgraph("random-walks edges.csv --length 3 -o walks.txt.gz").status == 0
    assert gzip.decompress(Path("walks.txt.gz").read_bytes()) == b"-2\n1 -2\n"
    Path("edges.csv").write_text("source,target\nOslo,New York\n")
    assert "'New York' is not one word" in kvgraph("random-walks edges.csv --length 3 -o walks.txt").error
    assert kvgraph("random-walks edges.csv --length 3 -o walks.parquet").status == 0
    assert pq.read_table("walks.parquet")["walk"].to_pylist() == [["New York"], ["Oslo", "New York"]]
