import json
from pathlib import Path

import pytest

#: Two triangles with a weak link between them, and a pair.
SCORES = "source,target,weight\na,b,1\nb,c,1\nc,a,1\nc,x,0.25\nx,y,1\ny,z,1\nz,x,0.5\np,q,0.75\n"


@pytest.fixture(autouse=True)
def scores(in_a_new_folder):
    Path("edges.csv").write_text(SCORES)
    Path("labels.csv").write_text("id,value,kind\na,7,1\nb,7,1\nc,7,2\np,8,1\nq,8,2\nx,9,1\ny,9,2\nz,9,3\n")


@pytest.mark.parametrize(
    ("words", "rows"),
    [
        (
            "components --threshold 1 --threshold 0.25",
            "a,a,a,a b,a,a,a c,a,a,a p,p,p,p q,q,q,p x,x,x,a y,x,x,a z,x,x,a",
        ),
        ("components --vertices labels.csv --unique-by kind", "a,a b,b c,a p,p q,p x,x y,x z,x"),
        ("leiden", "a,a b,a c,a p,p q,p x,x y,x z,x"),
        ("leiden --objective cpm --resolution 0.1 --labels labels.csv", "a,a b,a c,a p,p q,p x,x y,x z,x"),
        (
            "cluster-metrics --labels labels.csv",
            "7,3,3,1,1,1 8,2,1,1,0.75,0.75 9,3,3,1,0.5,0.8333333333333334",
        ),
        ("contract --vertices labels.csv --label-column value", "7,7,3 7,9,0.25 8,8,0.75 9,9,2.5"),
        ("bridges", "c,x,0.25,3 p,q,0.75,1"),
        ("spanning-forest --maximum", "a,b,1 c,a,1 c,x,0.25 p,q,0.75 x,y,1 y,z,1"),
        ("largest-component", "a,b,1 b,c,1 c,a,1 c,x,0.25 x,y,1 y,z,1 z,x,0.5"),
    ],
)
def test_a_command_writes_its_rows(words, rows, kvgraph):
    found = sorted(map(",".join, kvgraph(words, "edges.csv", "-o", "-").rows))
    assert found == rows.split()


def test_a_summary_shows_the_count_the_spread_and_the_largest(kvgraph):
    facts = kvgraph("leiden edges.csv").facts
    assert (facts["communities"], facts["largest"]) == ("3", "a, with 3 of 8 vertices")
    assert facts["sizes"] == "min 2, median 3, p99 3, max 3, mean 2.666667"
    assert float(facts["modularity"]) == pytest.approx(6.25 / 6.5 - (6.25**2 + 1.5**2 + 5.25**2) / 13**2)
    facts = kvgraph("components edges.csv --threshold 0.25 --threshold 1").facts
    assert (facts["components at 0.25"], facts["components at 1"]) == ("2", "4")
    assert facts["largest at 0.25"] == "a, with 6 of 8 vertices"


def test_a_summary_spells_out_a_labels_control_characters(kvgraph):
    Path("edges.csv").write_text("source,target\n\x1b[2J,b\n")
    ending = kvgraph("components edges.csv")
    assert "\x1b" not in ending.out and ending.facts["largest"].startswith("\\x1b[2J, with 2")


def test_label_propagation_points_to_leiden_when_it_fails(kvgraph, shared_data):
    assert "advice" not in kvgraph("communities edges.csv --weighted").facts
    facts = kvgraph("communities", shared_data / "email-Eu-core.txt").facts
    assert "leiden" in facts["advice"] and float(facts["modularity"]) < 0.2


def test_bridges_are_shown_by_their_smaller_side(kvgraph):
    ending = kvgraph("bridges edges.csv --top 1")
    assert ending.facts["bridges"] == "directed, 8 vertices, 2 edges"
    assert ending.out.splitlines()[-1].split() == ["c", "x", "0.25", "3"]
    assert kvgraph("bridges edges.csv --max-supersteps 1").status == 3


def test_modularity_is_printed_or_in_the_statistics(kvgraph):
    printed = float(kvgraph("modularity edges.csv --labels labels.csv --resolution 0").facts["modularity"])
    assert printed == pytest.approx(6.25 / 6.5)
    stats = json.loads(kvgraph("modularity edges.csv --labels labels.csv --resolution 0 --stats -").out)
    assert stats["modularity"] == printed
    assert "--stats" in kvgraph("modularity edges.csv --labels labels.csv -o out.csv").error
    assert "--labels" in kvgraph("modularity edges.csv").error


def test_yesterdays_output_is_updated_and_never_overwritten(kvgraph):
    assert kvgraph("components edges.csv --threshold 0.5 -o old.parquet").status == 0
    Path("new.csv").write_text("source,target,weight\nq,z,0.9\nb,n,0.1\n")
    command = "components new.csv --threshold 0.5 --previous old.parquet"
    assert "".join(label for _, label in kvgraph(command, "-o", "-").rows) == "aaanppppp"
    assert kvgraph(command).facts["largest"] == "p, with 5 of 9 vertices"
    assert "is an input" in kvgraph(command, "-o", "old.parquet").error
