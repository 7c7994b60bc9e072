"""What the commands print and write, and what they refuse to."""

import json
import os
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import kvgraph as kg
from kvgraph.cli import files
from kvgraph.progress import notice

RANKS = pytest.approx({"p": 0.212766, "q": 0.212766, "r": 0.574468}, abs=1e-6)


def test_a_dash_gives_csv_at_full_precision(kvgraph):
    ending = kvgraph("pagerank edges.csv -o -")
    assert ending.out.startswith("id,value\np,") and ending.err == "" and ending.values == RANKS
    assert kvgraph("pagerank edges.csv -o ranks.parquet").out == ""
    assert pq.read_table("ranks.parquet")["value"].to_pylist() == list(ending.values.values())


def test_without_an_output_there_is_a_summary_with_the_top_rows(kvgraph):
    ending = kvgraph("pagerank edges.csv --iterations 1 --damping 0.5 --top 2")
    assert ending.facts["graph"] == "directed, 3 vertices, 2 edges"
    assert ending.out.endswith("\n\nid  value\nr   0.5555556\np   0.2222222\n")
    assert os.listdir() == ["edges.csv"]


def test_markup_and_control_characters_print_as_plain_text(kvgraph):
    Path("odd.csv").write_text('source,target,\x1b[2J\n[/bold],"\x1b[31m\nred",1\n:smile:,\u202eevil,1\n')
    summary = kvgraph("pagerank odd.csv").out
    assert all(name in summary for name in ("[/bold]", r"\x1b[31m\nred", ":smile:", r"\u202eevil"))
    info = kvgraph("info odd.csv --weight-column 2").out
    unknown = kvgraph("sssp odd.csv --from", "[red]\x1b[0m").error
    missing = kvgraph("info", "[/b]\x07.csv").error
    assert r"\x1b[2J" in info and r"[red]\x1b[0m" in unknown and r"[/b]\x07.csv" in missing
    assert (summary + info + unknown + missing).replace("\n", "").isprintable()


def test_stats_are_json_with_the_load_and_a_row_for_each_superstep(kvgraph):
    kvgraph("pagerank edges.csv --iterations 3 --stats stats.json -o ranks.csv")
    stats = json.loads(Path("stats.json").read_text(), parse_constant=pytest.fail)
    assert [stats[name] for name in ("supersteps", "converged", "messages", "spilled_bytes")] == [
        4,
        True,
        6,
        0,
    ]
    assert [step["messages"] for step in stats["steps"]] == [2, 2, 2, 0]
    assert stats["load"]["seconds"] > 0 and stats["peak_memory"] >= stats["load"]["peak_memory"] > 1e7
    assert json.loads(kvgraph("pagerank edges.csv --stats -").out).keys() == stats.keys()


def test_a_run_that_hits_its_cap_writes_its_result_and_exits_with_3(kvgraph):
    ending = kvgraph("pagerank edges.csv --max-supersteps 2 --stats stats.json -o ranks.csv")
    assert ending.status == 3 and len(Path("ranks.csv").read_text().splitlines()) == 4
    assert ending.err.startswith("kvgraph: warning: stopped at the cap of 2") and ending.err.count("\n") == 1
    assert json.loads(Path("stats.json").read_text())["converged"] is False


def test_a_warning_is_one_plain_line(kvgraph):
    Path("snap.txt").write_text("# Nodes: 3 Edges: 2\n1 2\n2 3\n3 1\n")
    ending = kvgraph("info snap.txt")
    assert (ending.status, ending.err) == (0, "kvgraph: warning: snap.txt declares 2 edges but holds 3\n")


def test_a_graph_without_edges_gives_an_empty_result(kvgraph):
    Path("none.csv").write_text("source,target\n")
    assert kvgraph("pagerank none.csv -o -").out == "id,value\n"
    assert kvgraph("pagerank none.csv").facts["graph"] == "directed, 0 vertices, 0 edges"
    assert kvgraph("info none.csv").facts["edges"] == "0"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("pagerank edges.csv -o nowhere/ranks.csv", "does not exist"),
        ("pagerank edges.csv -o ranks.xls", "the extension must be one of"),
        ("pagerank edges.csv -o parts", "it is a folder"),
        ("pagerank edges.csv --stats nowhere/stats.json", "does not exist"),
        ("pagerank edges.csv -o ./edges.csv", "an input of this command"),
        ("pagerank edges.csv -o link.csv", "an input of this command"),
        ("pagerank edges.csv --stats edges.csv", "an input of this command"),
        ("pagerank *.csv -o edges.csv", "an input of this command"),
        ("pagerank parts --vertices edges.csv -o edges.csv", "an input of this command"),
        ("info graph.e --stats graph.v", "an input of this command"),
        ("pagerank parts -o parts/ranks.csv", "a part of the input"),
        ("pagerank edges.csv -o ranks.csv --stats ./ranks.csv", "two outputs"),
        ("pagerank edges.csv -o - --stats -", "two outputs"),
        ("pagerank edges.csv --checkpoint graph.e", "--checkpoint"),
        ("pagerank edges.csv --checkpoint-every 5", "needs a folder"),
        ("pagerank edges.csv --memory lots", "a size such as"),
        ("pagerank edges.csv --store redis", "file, memory, lmdb, rocksdb"),
        ("build edges.csv -o edges.csv", "an input of this command"),
        ("build edges.csv -o graph.v", "is not a saved graph"),
        ("build edges.csv -o parts/1.csv", "is not a saved graph"),
        ("build edges.csv -o nowhere/graph.kvg", "does not exist"),
    ],
)
def test_mistakes_are_refused_before_the_graph_is_read(words, said, kvgraph, monkeypatch):
    Path("parts").mkdir()
    for name in ("parts/1.csv", "graph.e", "graph.v"):
        Path(name).write_text("1 2\n")
    Path("link.csv").symlink_to("edges.csv")
    before = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
    monkeypatch.setattr(files, "load", lambda _: pytest.fail("the graph was read"))
    assert said in kvgraph(words).error
    assert {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")} == before


def test_bad_input_names_its_line_and_leaves_an_old_output_alone(kvgraph):
    Path("bad.csv").write_text("source,target\n1,2\n2,\n")
    Path("ranks.csv").write_text("old")
    error = kvgraph("pagerank bad.csv -o ranks.csv").error
    assert "bad.csv" in error and "line 3" in error and error.count("\n") == 1
    assert Path("ranks.csv").read_text() == "old"


def test_the_same_command_resumes_and_says_so(kvgraph):
    command = "pagerank edges.csv -o - --checkpoint saved --checkpoint-every 2"
    assert kvgraph(command, "--max-supersteps", 5).status == 3
    assert "different set of parameters" in kvgraph(command, "--damping", 0.5).error
    ending = kvgraph(command, "--store", "lmdb")
    assert ending.out == kvgraph("pagerank edges.csv -o -").out
    assert "resuming at superstep 5" in ending.err and os.listdir("saved") == []


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="this system has no /dev/full")
def test_checkpoints_last_until_the_output_is_written(kvgraph):
    command = "pagerank edges.csv --iterations 12 --checkpoint saved -o"
    assert "No space left" in kvgraph(command, "/dev/full").error
    assert "resuming at superstep 10" in kvgraph(command, "ranks.csv").err
    assert os.listdir("saved") == []


def test_attributes_are_written_only_if_they_are_kept(kvgraph):
    Path("people.csv").write_text("id,name,age\np,Pia,30\n")
    command = "bfs edges.csv --vertices people.csv --from p"
    assert kvgraph(command, "-o", "-").out == "id,value\np,0\nq,\nr,1\n"
    kept = kvgraph(f"{command} --keep age --keep name -o -")
    assert kept.out == "id,value,age,name\np,0,30,Pia\nq,,,\nr,1,,\n"
    assert "Pia" not in kvgraph(command).out and "Pia" in kvgraph(f"{command} --keep name").out
    assert "['name', 'age']" in kvgraph(f"{command} --keep city").error


def test_the_librarys_errors_and_notices_spell_out_control_characters(capsys):
    with pytest.raises(kg.InputError) as caught:
        kg.read("\x1b[2J.csv")
    notice("\x1b[2J")
    for text in (str(caught.value), capsys.readouterr().err):
        assert "\x1b" not in text and r"\x1b[2J" in text
