"""`kvgraph find`."""

import json
from pathlib import Path

import pytest

RING = "(a)-[x]->(b); (b)-[y]->(c); (c)-[z]->(a)"


@pytest.fixture(autouse=True)
def payments(in_a_new_folder):
    """One ring, which is in time order from q, and a loop."""
    rows = ["p,q,2026-01-10,10/1/2026", "q,r,2026-01-02,2/1/2026", "r,p,2026-01-09,9/1/2026", "s,s,,"]
    Path("pay.csv").write_text("\n".join(["from,to,Time,written", *rows]))


def test_rings_in_time_order(kvgraph):
    ring = ["q", "2026-01-02", "r", "2026-01-09", "p", "2026-01-10"]
    assert kvgraph("find --increasing Time -o - pay.csv", RING).rows == [ring]
    assert kvgraph("find --increasing time --edge-attribute Time -o - pay.csv", RING).rows == [ring]
    assert kvgraph("find --increasing written --time-format %d/%m/%Y -o - pay.csv", RING).rows == [ring]
    kvgraph("build pay.csv --edge-attribute Time -o pay.kvg")
    summary = kvgraph("find --increasing Time --stats stats.json pay.kvg", RING)
    assert summary.facts["matches"] == "1"
    assert summary.out.split()[-6:] == ring
    assert json.loads(Path("stats.json").read_text())["matches"] == 1


@pytest.mark.parametrize(("flags", "count"), [("", 4), ("--distinct", 3), ("--limit 2", 2)])
def test_counts_and_rows(kvgraph, flags, count):
    assert kvgraph(f"find --count {flags} pay.csv", RING).facts["matches"] == str(count)
    assert len(kvgraph(f"find -o - {flags} pay.csv", RING).rows) == count


def test_errors(kvgraph):
    assert "--time-format" in kvgraph("find --increasing written pay.csv", RING).error
    assert "name two or more" in kvgraph("find --increasing Time pay.csv", "(a)-[]->(b)-[]->(a)").error
    assert "at '->(b)'" in kvgraph("find absent.csv", "(a)->(b)").error
    kvgraph("build pay.csv -o pay.kvg")
    assert "the edge attributes are []" in kvgraph("find --increasing Time pay.kvg", RING).error
