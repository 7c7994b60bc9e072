"""`info`, `build` and `generate`, and the options for reading."""

import dataclasses
import json
from collections import Counter
from pathlib import Path

import pytest

from kvgraph.cli import app, flags
from kvgraph.io.settings import ReadSettings
from kvgraph.options import Options


def names(*classes):
    return {field.name for each in classes for field in dataclasses.fields(each)}


def test_every_read_setting_and_run_option_has_a_flag():
    assert names(flags.Reading) == names(ReadSettings)
    assert names(Options) - names(flags.Resources, flags.Supersteps) <= {"cluster", "keep_checkpoints"}


@pytest.mark.parametrize("command", [command.name for command in app.registered_commands])
def test_help_gives_an_example(command, kvgraph):
    ending = kvgraph(command, "--help")
    assert ending.status == 0 and f"Example: kvgraph {command} " in ending.out


@pytest.mark.parametrize("words", ["--help", "-h", ""])
def test_the_overview_names_every_command_and_fits_a_screen(kvgraph, words):
    lines = kvgraph(words).out.splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 80
    listed = [name for line in lines if line.startswith(" ") for name in line.split()]
    assert listed == [command.name for command in app.registered_commands]


def test_info_says_what_was_read_and_how(kvgraph):
    Path("sheet.csv").write_text("From;To;Weight\n1;2;0,5\n1;3;1\n3;3;2\n")
    expected = {
        "format": "delimited",
        "separator": "semicolon",
        "header": "yes",
        "id type": "integer",
        "direction": "directed",
        "vertices": "3",
        "edges": "3",
        "loops": "1",
        "out degree": "min 0, median 1, p99 2, max 2, mean 1",
        "edge attributes": "weight",
    }
    assert kvgraph("info sheet.csv").facts.items() >= expected.items()
    described = json.loads(kvgraph("info edges.csv --undirected --stats -").out)
    assert (described["direction"], described["id_type"], described["degree"]["max"]) == (
        "undirected",
        "text",
        2,
    )


def test_the_options_for_reading_reach_the_reader(kvgraph):
    Path("odd.dat").write_bytes('title\na|b|km|cost\n"é|007|1,5|9\n'.encode("cp1252"))
    Path("more.txt").write_text("x,alone\n")
    options = (
        "--format csv --encoding cp1252 --skip-lines 1 --separator | --header --no-quotes --decimal , "
        "--ids text --source-column b --target-column 0 --weight-column km --edge-attribute cost "
        "--vertices more.txt --no-vertex-header --vertex-id 1"
    )
    assert kvgraph(f"build odd.dat {options} -o -").out == 'source,target,weight,cost\n007,"""é",1.5,9\n'
    assert kvgraph(f"info odd.dat {options}").facts["isolated"] == "1"
    assert "contradict" in kvgraph(f"info odd.dat {options} --no-weight").error


def test_weights_can_be_left_out(kvgraph):
    Path("weighted.txt").write_text("1 2 7.5\n")
    assert kvgraph("sssp weighted.txt --from 1 -o -").values == {"1": 0, "2": 7.5}
    assert kvgraph("sssp weighted.txt --from 1 -o - --no-weight").values == {"1": 0, "2": 1}


def test_a_built_graph_gives_the_same_result_and_can_be_built_again(kvgraph):
    kvgraph("build edges.csv --undirected -o graph.kvg")
    assert kvgraph("build edges.csv -o graph.kvg --stats stats.json").facts == {
        "graph.kvg": "directed, 3 vertices, 2 edges",
        "columns": "source = source, target = target, weight = none",
    }
    assert json.loads(Path("stats.json").read_text())["load"]["peak_memory"] > 1e7
    assert kvgraph("pagerank graph.kvg -o -").rows == kvgraph("pagerank edges.csv -o -").rows
    Path("graph.kvg").write_bytes(Path("graph.kvg").read_bytes()[:-9])
    assert "graph.kvg is cut short" in kvgraph("pagerank graph.kvg").error


def test_generated_graphs_follow_their_size_and_seed(kvgraph):
    rmat = kvgraph("generate rmat --scale 5 --edge-factor 3 --seed 1 -o -").rows
    assert len(rmat) == 96 and max(int(end) for row in rmat for end in row) < 32
    assert rmat == kvgraph("generate --scale 5 --edge-factor 3 --seed 1 --threads 1 -o -").rows
    assert rmat != kvgraph("generate rmat --scale 5 --edge-factor 3 --seed 2 -o -").rows
    uniform = kvgraph("generate uniform --vertices 4 --degree 3 --weights -o -").rows
    assert Counter(source for source, _, _ in uniform) == dict.fromkeys("0123", 3)


@pytest.mark.parametrize("name", ["graph.kvg", "graph.parquet"])
def test_a_generated_file_keeps_its_direction(name, kvgraph):
    kvgraph("generate uniform --vertices 10 --degree 2 --undirected -o", name)
    facts = kvgraph("info", name).facts
    assert (facts["direction"], facts["vertices"], facts["edges"]) == ("undirected", "10", "20")


@pytest.mark.parametrize("size", ["rmat", "rmat --scale 3 --vertices 8", "uniform --scale 3"])
def test_each_model_has_its_own_kind_of_size(size, kvgraph):
    assert "give a size" in kvgraph(f"generate {size} -o -").error


def test_build_adds_files_to_a_saved_graph(kvgraph):
    Path("day.csv").write_text("source,target\np,a\n")
    assert kvgraph("build edges.csv -o old.kvg").status == 0
    assert kvgraph("build old.kvg day.csv -o -").rows == [["p", "r"], ["p", "a"], ["q", "r"]]
    assert "is an input" in kvgraph("build day.csv old.kvg -o old.kvg").error
