"""A sample of every text format, saved again in other ways and damaged at random.

KVGRAPH_FUZZ=20000 tries so many damaged forms of each sample.
"""

import faulthandler
import gzip
import os
import random
import re

import pytest

from kvgraph.errors import InputError
from tests.io.helpers import load

CASES = int(os.environ.get("KVGRAPH_FUZZ", 25))
GRAPHML = (
    '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n'
    '<key id="w" for="edge" attr.name="weight" attr.type="double"/><graph edgedefault="directed">\n'
    '<node id="1"/><edge source="1" target="b"><data key="w">2</data></edge></graph></graphml>'
)
GEXF = (
    '<gexf xmlns="http://gexf.net/1.3"><graph><nodes><node id="1" label="x"/></nodes>\n'
    '<edges><edge source="1" target="2" weight="3" type="mutual"/></edges></graph></gexf>'
)
SAMPLES = {
    "header.csv": 'time,from,to,weight,x\n2024-01-02,1,2,0.5,"a, b"\n2024-01-03,2,3,4,7\n',
    "plain.txt": "# source target\n1\t2\n2\t3\n3\t1\n",
    "words.txt": '"from" "to"\n"1" a #b\n"2" c d\n',
    "parts.csv": "source_dataset_l;unique_id_l;source_dataset_r;unique_id_r;x\na;1;b;2;1,5\nb;2;c;3;2\n",
    "colons.dat": "1::2::5\n2::3::4\n",
    "matrix.csv": ",a,b,c\na,0,1,0\nb,0,0,2\nc,1,0,0\n",
    "out.konect": "% bip positive\n% 2 2 1\n1 1 3\n2 1 4\n",
    "g.mtx": "%%MatrixMarket matrix coordinate real symmetric\n3 3 2\n2 1 0.5\n3 3 1\n",
    "g.gr": "c x\np sp 3 2\na 1 2 7\na 2 3 1\n",
    "g.adjlist": "1: 2, 3 # x\n2 3\n4\n",
    "g.graph": "% x\n3 2 11\n1 2 5\n2 1 5 3 6\n3 2 6\n",
    "g.sif": "A pp B C\nB pd 7\nD\n",
    "g.nt": '<x:a> <x:p> _:b .\n_:b <x:p> "\\u0041"@en . # x\n',
    "g.edges": "1 2 {}\n2 b {'weight': 2.5, 'x': 'y'}\n",
    "edges.jsonl": '{"src": 1, "dst": 2, "weight": 3, "x": "y"}\n{"src": 2, "dst": 3, "weight": 0.5}\n',
    "giraph.json": "[1,0,[[2,0.5]]]\n[2,1,[]]\n",
    "links.json": '{"nodes": [{"id": 1, "x": 2}, {"id": 2}], "links": [{"source": 1, "target": 2, "x": 3}]}',
    "g.gml": 'graph [ directed 1\nnode [ id 1 label "a" ]\nnode [ id 2 ]\nedge [ source 1 target 2 x 3 ]\n]',
    "g.net": '*Vertices 3\n1 "a" 0.1 0.2\n*Arcs\n1 2 3\n*Arcslist\n2 1 3\n*Matrix\n0 1 0\n',
    "g.graphml": GRAPHML,
    "g.gexf": GEXF,
}
PIECES = [
    *" \t\n\n\r,;|:\"'#%\\*[]{}<>.-+01239aex\0é²\ufeff",
    *("::", "NA", "nan", "null", "true", "1e999", "1.200", "007", "9" * 19, "9" * 5000, "[" * 3000),
    *("2024-02-30", "\\ud800", "weight", "source", "Total", "id", '""', "{}", "[]"),
]
SETTINGS = [
    *[{}] * 8,
    {"drop_missing": True},
    {"edge_attributes": "x"},
    {"where": "x>=1"},
    {"weight": False},
    {"bipartite": True},
    {"directed": False},
    {"header": False},
    {"comments": False},
    {"ids": "integer"},
    {"decimal": ","},
    {"format": "matrix"},
]


def damaged(text, draw):
    tokens = re.findall(r"\w+|\W", text)
    for _ in range(draw.choice([1, 1, 2, 4])):
        at, other = draw.randrange(len(tokens) + 1), draw.randrange(len(tokens) + 1)
        new = draw.choice([[], [draw.choice(PIECES)], [draw.choice(PIECES)], tokens[other : other + 6]])
        tokens[at : at + draw.choice([0, 1, 1, 1, 3, 30])] = new
    return "".join(tokens)


def outcome(path, batch_bytes, settings):
    try:
        loaded = load(path, batch_bytes, **settings)
    except InputError:
        return None
    return repr(sorted(loaded.edges, key=repr)), loaded.ids, loaded.directed


@pytest.mark.parametrize("name", SAMPLES)
def test_saved_again_it_is_the_same_graph(file, name):
    text = SAMPLES[name]
    expected = outcome(file(text, name), 1 << 20, {})
    assert expected[0] != "[]"
    windows = text.replace("\n", "\r\n")
    for content in ("\ufeff" + windows, text.replace("\n", "\r"), text.rstrip(), f"\n{text}\n\n"):
        assert outcome(file(content, name), 1 << 20, {}) == expected, content
    assert outcome(file(windows.encode("utf-16"), name), 1 << 20, {"encoding": "utf-16"}) == expected
    assert outcome(file(gzip.compress(text.encode()), f"{name}.gz"), 1 << 20, {}) == expected


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::kvgraph.errors.KvgraphWarning")
@pytest.mark.parametrize("name", SAMPLES)
def test_damaged_it_is_one_graph_at_any_batch_size_or_an_input_error(file, name):
    draw = random.Random(name)
    for _ in range(CASES):
        content, settings = damaged(SAMPLES[name], draw), draw.choice(SETTINGS)
        path = file(content, name)
        faulthandler.dump_traceback_later(120, exit=True)  # a hang in a kernel would outlast any signal
        try:
            assert outcome(path, 2048, settings) == outcome(path, 1 << 20, settings)
        except Exception as error:
            error.add_note(f"{settings} on {content[:300]!r}")
            raise
        finally:
            faulthandler.cancel_dump_traceback_later()
