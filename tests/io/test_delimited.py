"""Edge lists as people save them."""

import bz2
import gzip
import io
import math
import pickle
import sys

import pyarrow as pa
import pytest

from kvgraph.errors import InputError, KvgraphWarning
from kvgraph.io.parts import find_parts
from kvgraph.io.settings import ReadSettings
from tests.io.helpers import load

CLEAN = [(1, 2, 0.5), (2, 30, 4.0)]


@pytest.mark.parametrize("batch_bytes", [16, 1 << 20])
@pytest.mark.parametrize(
    "content",
    [
        "1,2,0.5\n2,30,4\n",
        "1\t2\t0.5\n2\t30\t4",
        "1|2|0.5\r\n2|30|4\r\n",
        "1 2 0.5\r2 30 4\r",
        "\n\n  1   2  0.5  \n\n \t \n2 \t30\t4 \n\n",
        "1\t\t2\t0.5\n2\t30\t4\n",
        "1, 2, 0.5\n2 , 30 , 4\n",
        "1,2,0.5,,\n,,,,\n2,30,4,,\n",
        '"1","2","0.5"\n"2","30","4"\n',
        "1;2;0,5\n2;30;4\n",
        "1 2 0,5\n2 30 4,0\n",
        "1\t2\t0,5\n2\t30\t4\n",
        '1,2,"0,5"\n2,30,4\n',
        "1 2 5e-1\n2 30 +4.\n",
        "# it's a \"graph\n% note\n1 2 0.5\n  # more\n%more\n2 30 4\n#",
        "\ufeffsource,target,weight\n1,2,0.5\n2,30,4\n",
        "sep=;\nSource;Target;Weight\n1;2;0.5\n2;30;4\n",
        "My graph\n\nsource,target,weight\n1,2,0.5\n2,30,4\n",
        "Edges, as of March,,\nExported: 2024-03-01,,\n,,\nFrom,To,WEIGHT\n1,2,0.5\n2,30,4\n",
        "Links from A to B\nsource target weight\n1 2 0.5\n2 30 4\n",
        "Edges\n1,2,0.5\n2,30,4\n",
        "Report\nuser\tfriend\tweight\n1\t2\t0.5\n2\t30\t4\n",
        "weight,dst,src\n0.5,2,1\n4,30,2\n",
        ",a,b,weight\n0,1,2,0.5\n1,2,30,4\n",
        "Source,Target,Type,id,weight\n1,2,Directed,0,0.5\n2,30,Directed,1,4\n",
        "id,from_node_id,to_node_id,weight,source\n7,1,2,0.5,web\n8,2,30,4,web\n",
        'source,target,weight,note\n1,2,0.5,"two\nlines, ""quoted"""\n# note\n2,30,4\n',
        "# source target time weight\n1 2 99 0.5\n2 30 99 4\n",
    ],
)
def test_as_the_clean_file(file, content, batch_bytes):
    loaded = load(file(content), batch_bytes)
    assert loaded.edges == CLEAN
    assert loaded.directed


@pytest.mark.parametrize(
    ("content", "edges"),
    [
        ("9007199254740992,1,0.5\n9007199254740993,2,0.5\n", [(2**53, 1, 0.5), (2**53 + 1, 2, 0.5)]),
        ("5 900000000000\n-3 5\n", [(5, 900000000000), (-3, 5)]),
        ("9223372036854775807 -9223372036854775808\n", [(2**63 - 1, -(2**63))]),
        ("9223372036854775808 1\n", [(str(2**63), "1")]),
        ("18446744073709551617 1\n", [(str(2**64 + 1), "1")]),
        ("7 8\n007 9\nNA null\n", [("7", "8"), ("007", "9"), ("NA", "null")]),
        ("0 -0\n+1 -\n", [("0", "-0"), ("+1", "-")]),
        ("1 2.0\nx 1\n", [("1", "2.0"), ("x", "1")]),
        ("C# F#\ndoc#1 doc#2\n", [("C#", "F#"), ("doc#1", "doc#2")]),
        ("%20a b\n", [("%20a", "b")]),
        ("source,target\n#python,#rust\n", [("#python", "#rust")]),
        ("0 3 2.5\r\n3\t4\t1", [(0, 3, 2.5), (3, 4, 1.0)]),
        ("Source;Target;Weight\na;b;1,5\n", [("a", "b", 1.5)]),
        ('source,target\n"Smith, J.",b\n', [("Smith, J.", "b")]),
        ('from,to\n5" disk," a ""b"" "\n', [('5" disk', ' a "b" ')]),
        ("New York\tBoston\nBoston\tSan Jose\n", [("New York", "Boston"), ("Boston", "San Jose")]),
        ("Room 1,Room 2\nRoom 2,Room 3\n", [("Room 1", "Room 2"), ("Room 2", "Room 3")]),
        ('"New York" Boston\n', [("New York", "Boston")]),
        ("u v\n", [("u", "v")]),
        ("node1 node2\nnode2 node3\n", [("node1", "node2"), ("node2", "node3")]),
        ("user,friend,since\n1,2,2001\n", [(1, 2)]),
        ("a,b,1\nc,d,2\n", [("a", "b", 1.0), ("c", "d", 2.0)]),
        ("source,target\n", []),
        ("# nothing yet\n", []),
        ("1 2 inf\n", [(1, 2, math.inf)]),
    ],
)
def test_edges(file, content, edges):
    assert load(file(content)).edges == edges


@pytest.mark.parametrize("batch_bytes", [16, 1 << 20])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "edges.txt is empty"),
        ("\ufeff\r\n \n", "edges.txt is empty"),
        ("1,2\n2,\n", r"edges.txt, line 2: expected 2 fields but found 1 in '2,'"),
        ("1,2\n\r\n\r,3\n", "line 4: an id is missing"),
        ("a\tb\tyear\n\t2\t2001\n2\t3\t2002\n", "line 2: an id is missing"),
        ("src dst year\n1 2 2001\n2 3 2001\n2 2002\n", "line 4: expected 3 fields"),
        ("x 1 5\n1 2\n2 3\n", "line 2: expected 3 fields"),
        ("1 2\n2 3 4\n", "line 2: expected 2 fields but found 3"),
        ("1 2 1\n2 3\n", "line 2: expected 3 fields but found 2"),
        ("source,target\nSmith, J.,b\n", "line 2: expected 2 fields but found 3"),
        ("source,target,weight\na,b,1,5\n", "line 2: expected 3 fields but found 4"),
        ("New York,Boston\nBoston,San Jose,Reno\n", "line 2: expected 2"),
        ('source,target\n"a\nb",c\n"d,e\nf,g\n', "line 4: a quote is not closed"),
        ('source,target\n"a,b\nc,d\n"e",f\n', "line 2: a quote is not closed"),
        ("1,2.0\n2,3.0\n", "line 1: the ids look like floats, such as '2.0'.*--ids"),
        ("1,2\n1.23457E+11,3\n", "line 2: the ids look like floats"),
        ("alice,bob\ncarol,dave\n", "line 1: cannot tell.*--header.*--no-header"),
        ("who,whom\na,b\nwho,whom\n", "line 1: cannot tell"),
        ("a b 1\nb c heavy\n", "line 2: the weight 'heavy' is not a number.*--no-weight"),
        ("a,b,NA\nb,c,1\n", "line 1: the weight is missing.*'NA'.*--drop-missing"),
        ("source,target,weight,x\na,b,,1\n", "line 2: the weight is missing"),
        ("1\t2\t1,234\n", "line 1: the weight '1,234'.*--decimal"),
        ("a;b;1,5\nb;c;1.234\n", "line 2: the weight '1.234'.*--decimal"),
        ("source,target\n1,2\n\ufeffsource,target\n3,4\n", "line 3: the header is repeated"),
        ("alice,bob\nsource,target\nzed,alice\n", "looks like a header"),
        ("id,user,item\n1,2,3\n", "cannot tell which columns.*1: 'user'"),
        ("source,target,weight,weight\n1,2,3,4\n", "several columns"),
        ("1\n2\n", "line 1: an edge needs two fields"),
        ("a b\nc d\nJosé e\n".encode("cp1252"), "line 3: this is not UTF-8.*--encoding"),
        ("1 2\n".encode("utf-16"), "line 1: .*--encoding"),
        ("1 2\n".encode("utf-16-le"), "line 1: .*--encoding"),
        (gzip.compress(b"1 2\n", mtime=0), "compressed file needs its extension"),
    ],
)
def test_refused(file, content, message, batch_bytes):
    with pytest.raises(InputError, match=message):
        load(file(content), batch_bytes)


@pytest.mark.parametrize(
    ("content", "settings", "edges"),
    [
        ("1,2.0\n2,3.0\n", {"ids": "integer"}, [(1, 2), (2, 3)]),
        ("1.000000000000000000e+00 007\n1e+05 +3\n", {"ids": "integer"}, [(1, 7), (100000, 3)]),
        ("1,2.0\n2,3.0\n", {"ids": "text"}, [("1", "2.0"), ("2", "3.0")]),
        ("1 2\n", {"ids": "text"}, [("1", "2")]),
        ("a,b\nc,d\n", {"header": True}, [("c", "d")]),
        ("a,b\nc,d\n", {"header": False}, [("a", "b"), ("c", "d")]),
        ("source,target\nc,d\n", {"header": False}, [("source", "target"), ("c", "d")]),
        ("Title\nx,y\nc,d\n", {"header": True}, [("c", "d")]),
        ("x,y,z\na,b,c\n", {"source": "Z", "target": "x"}, [("c", "a")]),
        ("9 1 2 3\n", {"source": 1, "target": "2", "weight": 0}, [(1, 2, 9.0)]),
        ("1 2 {}\n2 3 {'weight': 3}\n", {"weight": False}, [(1, 2), (2, 3)]),
        ("src,dst,km,t\n1,2,3,4\n", {"weight": "km", "edge_attributes": ["t"]}, [(1, 2, 3.0, 4.0)]),
        ("1\t2\t1,234\n", {"decimal": ","}, [(1, 2, 1.234)]),
        ("a,1 b,2\n", {"separator": "space"}, [("a,1", "b,2")]),
        ("1:2\n", {"separator": ":"}, [(1, 2)]),
        ('"Weird"_Al b\n', {"quotes": False}, [('"Weird"_Al', "b")]),
        ("3 1\n1 2\n", {"skip_lines": 1}, [(1, 2)]),
        ("José €\n".encode("cp1252"), {"encoding": "cp1252"}, [("José", "€")]),
        ("José €\r\n".encode("utf-16"), {"encoding": "utf-16"}, [("José", "€")]),
    ],
)
def test_settings(file, content, settings, edges):
    assert load(file(content), **settings).edges == edges


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("1 2\n1 2.5\n", {"ids": "integer"}, "line 2: the id '2.5' is not a 64-bit integer"),
        ("1 9007199254740993.0\n", {"ids": "integer"}, "lost its last digits"),
        ("src,dst\n1,2\n", {"weight": "km"}, "no column 'km'. The columns are 0: 'src', 1: 'dst'"),
        ("1 2\n", {"source": 2}, "no column 2"),
        ("1 2\n", {"source": 0, "target": 0}, "both column 0"),
        ("1,2,9007199254740993\n2,3,\n", {"edge_attributes": [2]}, "would lose digits"),
        ("1 2\n", {"encoding": "klingon"}, "unknown encoding"),
        ("1 2\n", {"format": "xml"}, "unknown format"),
        ("1 2\n", {"separator": "--"}, "separator must be"),
        ("1 2\n", {"ids": "float"}, "ids must be"),
    ],
)
def test_settings_refused(file, content, settings, message):
    with pytest.raises(InputError, match=message):
        load(file(content), **settings)


def test_settings_can_be_sent_to_another_process():
    settings = ReadSettings(separator="tab", edge_attributes=["t"], vertices="v.csv")
    assert pickle.loads(pickle.dumps(settings)) == settings


def test_first_row_is_data_if_its_ids_recur_far_below(file):
    rows = [f"a{chr(0x4E00 + i)},b" for i in range(3000)]
    assert len(load(file("\n".join(["x,y", *rows, "y,z"])), 4096).edges) == 3002


def test_details(file):
    assert load(file("Source;Target;Weight\na;b;1,5\n")).details == {
        "format": "delimited",
        "separator": "semicolon",
        "header": True,
        "columns": {"source": "Source", "target": "Target", "weight": "Weight"},
        "decimal": ",",
    }


def test_gephi_direction(file):
    assert not load(file("Source,Target,Type\n1,2,Undirected\n")).directed
    assert load(file("Source,Target,Type\n1,2,friend\n")).directed
    mixed = file("Source,Target,Type\n1,2,Undirected\n2,3,Directed\n")
    with pytest.raises(InputError, match=r"line 3.*--undirected"):
        load(mixed)
    assert load(mixed, directed=True).directed


def test_snap_counts(file):
    with pytest.warns(KvgraphWarning, match="declares 2 edges but holds 3"):
        assert len(load(file("# Nodes: 3 Edges: 2\n1 2\n2 3\n3 1\n")).edges) == 3


def test_limits(file):
    assert load(file("a" * 65536 + " b\n")).edges == [("a" * 65536, "b")]
    with pytest.raises(InputError, match="line 2: an id of 65,537 bytes"):
        load(file("1 2\n" + "a" * 65537 + " b\n"))
    with pytest.raises(InputError, match="line 1: an id of 200,000 bytes"):
        load(file("a" * 200_000 + " b\nb c\n"))
    for batch_bytes in (1 << 12, 1 << 24):
        with pytest.raises(InputError, match="line 2: the line is longer than the limit of 1 MiB"):
            load(file("1 2\n1 " + "é" * 600_000 + "\n2 3\n"), batch_bytes)


@pytest.mark.parametrize("start", [b"", b"1 2\n", b"# ", b'1 2\n"'])
def test_an_endless_line_is_refused_early(monkeypatch, start):
    stream = io.BytesIO(start + b"x" * 20_000_000)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(stream))
    with pytest.raises(InputError, match=r"standard input, line [12]: .*limit"):
        load("-")
    assert stream.tell() < 5_000_000


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [("gz", gzip.compress), ("bz2", bz2.compress), ("zst", lambda x: pa.compress(x, "zstd", asbytes=True))],
)
def test_compression(file, suffix, compress):
    packed = compress(b"1,2,0.5\n") + compress(b"2,30,4\n")
    assert load(file(packed, f"e.csv.{suffix}")).edges == CLEAN
    with pytest.raises(InputError, match=rf"e.csv.{suffix}, line \d: the file is cut short"):
        load(file(packed[:-4], f"e.csv.{suffix}"))


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("1 2 0.5\n2 30 4".encode("utf-16"))))
    assert load("-", encoding="utf-16").edges == CLEAN
    assert not sys.stdin.closed


def test_parts(file, tmp_path):
    file("source,target\n1,2\n", "out/part-1.csv")
    file(gzip.compress(b"target,source\n3,2\n"), "out/part-2.csv.gz")
    file("", "out/part-3.csv")
    file("3,4\n", "out/part-10.csv")
    for name in ("_SUCCESS", ".part-1.csv.crc", "README.md", "_temporary/part-9.csv"):
        file("no edges", f"out/{name}")
    for data in (tmp_path / "out", f"{tmp_path}/out/*", find_parts(tmp_path / "out")):
        assert load(data).edges == [(1, 2), (2, 3), (3, 4)]
    file("id,name\n1,a\n", "out/vertices.csv")
    with pytest.raises(InputError, match=r"vertices.csv, line 1: the header differs"):
        load(tmp_path / "out")
    file("x", "out/notes.doc")
    with pytest.raises(InputError, match="several kinds"):
        load(tmp_path / "out")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.csv", "no such file"),
        ("*.tsv", "no file matches"),
        ("e.zip", "unpack"),
        ("e.dot", "not read"),
    ],
)
def test_paths_refused(file, tmp_path, name, message):
    file("3 2\n2 3\n", "e.zip"), file("3 2\n2 3\n", "e.dot")
    with pytest.raises(InputError, match=message):
        load(tmp_path / name)


@pytest.mark.parametrize(
    ("edges", "vertices", "settings", "listed"),
    [
        ("1 2\n", "1\n2\n9\n", {}, {1: {}, 2: {}, 9: {}}),
        ("a b\n", "a\nz\n", {}, {"a": {}, "z": {}}),
        ("1 2\n", "1 one\n2\n", {}, {1: {"column1": "one"}, 2: {"column1": None}}),
        ("from,to\na,b\n", "id\nNew York\nSan Jose\n#x\n", {}, {"New York": {}, "San Jose": {}, "#x": {}}),
        ("from,to\na,b\n", "x\ny\n", {"vertex_header": False}, {"x": {}, "y": {}}),
        ("1 2\n", "Label;Id;w\nx;1;1,5\n", {}, {1: {"Label": "x", "w": 1.5}}),
        ("1 2\n", "who,key\nx,1\n", {"vertex_id": "key"}, {1: {"who": "x"}}),
        (
            "1 2\n",
            "id,n,x,zip\n1,5,1,10115\n2,,2.5,01067\n",
            {},
            {1: {"n": 5, "x": 1.0, "zip": "10115"}, 2: {"n": None, "x": 2.5, "zip": "01067"}},
        ),
    ],
)
def test_vertex_file(file, edges, vertices, settings, listed):
    loaded = load(file(edges), 16, vertices=file(vertices, "v.txt"), **settings)
    assert repr(loaded.listed) == repr(listed)


def test_vertex_file_with_a_doubtful_header(file):
    with pytest.raises(InputError, match=r"v.csv, line 1: .*--vertex-header"):
        load(file("from,to\na,b\n"), vertices=file("person\na\n", "v.csv"))
