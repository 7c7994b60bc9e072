"""`--plot` and `--verbose`."""

import re
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(("name", "start"), [("plot.PNG", b"\x89PNG"), ("plot.svg", b"<?xml")])
def test_a_plot_is_written_beside_the_output(kvgraph, monkeypatch, name, start):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)  # importing it would fail
    assert kvgraph("components edges.csv -o - --plot", name).rows == [["p", "p"], ["q", "p"], ["r", "p"]]
    assert Path(name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("pagerank missing.csv --plot ranks.png.gz", "must be one of .png, .svg, .pdf"),
        ("pagerank missing.csv --plot -", "must be one of .png, .svg, .pdf"),
        ("pagerank missing.csv --plot nowhere/ranks.png", "nowhere does not exist"),
        ("pagerank missing.csv --plot a.png --stats a.png", "two outputs"),
        ("bridges missing.csv --plot a.png", "this command gives a graph"),
        ("modularity missing.csv --label-column x --plot a.png", "this command gives one number"),
    ],
)
def test_a_plot_is_refused_before_the_graph_is_read(kvgraph, words, cause):
    assert cause in kvgraph(words).error


def test_the_missing_extra_is_named(kvgraph, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert 'pip install "kvgraph[plot]"' in kvgraph("pagerank missing.csv --plot ranks.png").error


def test_verbose_tells_of_reading_the_budget_routes_and_spills(kvgraph):
    Path("edges.csv").rename(name := "%s\x1b[2J.csv")
    words = f"pagerank {name} -o - --memory 80MB --threads 2 --message-memory 0"
    told, quiet = kvgraph(words, "-v"), kvgraph(words)
    assert (quiet.err, quiet.rows) == ("", told.rows)
    expected = [
        "budget of 80MB: 30MB of working buffers for 2 threads, and a pool of 50MB with up to 0B for",
        r"reading %s\\x1b\[2J.csv",
        "read as format='delimited', separator='comma'",
        "directed, 3 vertices, 2 edges, text ids",
        "pagerank: compiled",
        "pagerank: from superstep 1, with routed broadcasts",
        r"pagerank: \d+ supersteps in .* spilled .*B of messages",
    ]
    assert re.search(".*".join(expected), told.err, re.DOTALL), told.err


def test_verbose_lines_are_whole_beside_a_progress_bar(kvgraph, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    told = kvgraph("pagerank edges.csv -o - -v --progress").err
    # The bar's line is erased, and the log's line takes its place.
    assert re.search(
        r"\x1b\[2Kkvgraph: \[ *[\d.]+\] pagerank: from superstep 1, with routed broadcasts\n", told
    )
