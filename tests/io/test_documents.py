"""GraphML, GEXF, GML and Pajek, in the forms that Gephi, igraph, NetLogo, yEd and OSMnx write."""

import math
import sys

import igraph
import networkx as nx
import pytest

import kvgraph as kg
from tests.io.helpers import load


def graphml(keys, body, namespace="http://graphml.graphdrawing.org/xmlns"):
    return f'<graphml xmlns="{namespace}">{keys}<graph edgedefault="directed">{body}</graph></graphml>'


def key(name, kind, scope='for="edge"', inner=""):
    return f'<key id="{name}" {scope} attr.name="{name}" attr.type="{kind}">{inner}</key>'


def edge(source, target, /, **values):
    data = "".join(f'<data key="{name}">{value}</data>' for name, value in values.items())
    return f'<edge source="{source}" target="{target}">{data}</edge>'


def gexf(declared, edges, nodes=""):
    return (
        '<gexf xmlns="http://www.gexf.net/1.2draft" version="1.2"><graph defaultedgetype="directed">'
        f'<attributes class="edge">{declared}</attributes><nodes>{nodes}</nodes><edges>{edges}</edges>'
        "</graph></gexf>"
    )


def gexf_edge(*values, more=""):
    attvalues = "".join(f'<attvalue for="{name}" value="{value}"/>' for name, value in values)
    return f'<edge source="a" target="b" {more}><attvalues>{attvalues}</attvalues></edge>'


def columns(path, **settings):
    """Each edge attribute's values, with None for a null."""
    loaded = load(path, **settings)
    names = list(loaded.details["columns"])[2:]
    values = zip(*(row[2:] for row in loaded.edges), strict=True)
    return {name: [x if x == x else None for x in own] for name, own in zip(names, values, strict=True)}


def test_lengths_that_graphml_types_as_text(file):
    body = edge("a", "b", length="10.5") + edge("b", "c", length="2") + edge("a", "c", length="99")
    path = file(graphml(key("length", "string"), body), "g.graphml")
    with pytest.raises(kg.InputError, match="'length'"):
        kg.sssp(kg.read(path), "a")
    distances = kg.sssp(kg.read(path, weight="length"), "a")
    assert distances.to_arrow()["value"].to_pylist() == [0, 10.5, 12.5]


@pytest.mark.parametrize("scope", ['for="all"', ""])
def test_a_default_for_every_element(file, scope):
    keys = key("weight", "double", scope, "<default>5</default>")
    path = file(graphml(keys, edge("a", "b") + edge("b", "c", weight=2)), "g.graphml")
    assert columns(path) == {"weight": [5, 2]}


def test_empty_values_and_defaults(file):
    keys = key("note", "string", inner="<default/>") + key("road", "string", inner="<default>A1</default>")
    keys += key("lanes", "int", inner="<default>2</default>")
    path = file(graphml(keys, edge("a", "b") + edge("b", "c", note="x", road="", lanes="")), "g.graphml")
    assert columns(path) == {"note": ["", "x"], "road": ["A1", ""], "lanes": [2, None]}


def test_an_empty_weight_is_missing_and_an_absent_one_is_1(file):
    body = edge("a", "b") + edge("b", "c", weight="")
    with pytest.raises(kg.InputError, match=r"'b' to 'c': its weight is missing.*--drop-missing"):
        load(file(graphml(key("weight", "double"), body), "g.graphml"))
    body = edge("a", "b") + edge("b", "c", weight="2")
    assert columns(file(graphml(key("weight", "double"), body), "g.graphml")) == {"weight": [1, 2]}


def test_attributes_with_reserved_names_are_kept(file):
    keys = key("id", "string", 'for="node"') + key("source", "string") + key("edge_source", "string")
    body = '<node id="a"><data key="id">P53</data></node>' + edge("a", "a", source="lab", edge_source="x")
    path = file(graphml(keys, body), "g.graphml")
    assert load(path).listed == {"a": {"node_id": "P53"}}
    assert columns(path) == {"edge_source": ["x"], "edge_edge_source": ["lab"]}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (graphml(key("x", "boolean"), edge("a", "b", x=" true ")), True),
        (graphml('<key id="x" for="edge" attr.type="int"/>', edge("a", "b", x=3)), 3),
        (graphml("", key("x", "int") + edge("a", "b", x=3)), 3),
        (graphml(key("x", "int") + key("x", "boolean", 'for="node"'), edge("a", "b", x=3)), 3),
        (graphml(key("x", "int"), edge("a", "b", x=3), "http://graphml.graphdrawing.org/xmlns/graphml"), 3),
        (graphml("", edge("a", "b", x="undeclared")), "undeclared"),
    ],
)
def test_forms_of_graphml(file, content, expected):
    assert columns(file(content, "g.graphml")) == {"x": [expected]}


def test_a_direction_written_as_a_digit(file):
    content = graphml("", '<edge source="b" target="a" directed="1"/>').replace('"directed"', '"undirected"')
    loaded = load(file(content, "g.graphml"))
    assert (loaded.directed, loaded.edges) == (True, [("b", "a")])


@pytest.mark.parametrize("encoding", ["ISO-8859-1", "windows-1252", "UTF-16"])
@pytest.mark.parametrize("end", ["", "\n"])
def test_a_declared_encoding(file, encoding, end):
    content = f'<?xml version="1.0" encoding="{encoding}"?>' + graphml("", edge("é", "b")) + end
    assert load(file(content.encode(encoding), "g.graphml")).edges == [("é", "b")]


def test_groups_and_labels_of_yed(file):
    drawing = '<y:ShapeNode xmlns:y="y"><y:Geometry x="1" y="2"/><y:NodeLabel>Ann</y:NodeLabel></y:ShapeNode>'
    inner = f'<graph><node id="a"><data key="d">{drawing}</data></node>{edge("a", "b")}</graph>'
    keys = '<key id="d" for="node" yfiles.type="nodegraphics"/>'
    loaded = load(file(graphml(keys, f'<node id="group">{inner}</node>'), "g.graphml"))
    assert (loaded.edges, loaded.ids) == ([("a", "b")], {"group", "a", "b"})
    assert loaded.listed["a"] == {"label": "Ann", "x": 1, "y": 2}


@pytest.mark.parametrize(
    ("declared", "edges", "expected"),
    [
        (
            '<attribute id="0" title="x" type="double"/>',
            gexf_edge((0, "null")) + gexf_edge((0, "")) + gexf_edge((0, "1.5")),
            {"x": [None, None, 1.5]},
        ),
        ("", gexf_edge(("x", "y")) + gexf_edge(), {"x": ["y", None]}),
        ('<attribute id="0" title="key" type="string"/>', gexf_edge((0, "k")) * 2, {"key": ["k", "k"]}),
        ("", gexf_edge(more='start="2001"') + gexf_edge(), {"start": [2001, None]}),
        ("", gexf_edge(more='timestamp="2001-02-03"'), {"timestamp": ["2001-02-03"]}),
        (
            "",
            '<edge source="a" target="b"><spells><spell start="1" end="2"/><spell start="4"/>'
            '<spell timestamp="9"/></spells></edge>',
            {"spells": ["[1, 2]; [4, ]; 9"]},
        ),
        ("", gexf_edge(more='kind="likes"') + gexf_edge(more='kind="knows"'), {"kind": ["likes", "knows"]}),
        (
            '<attribute id="0" title="label" type="string"><default>d</default></attribute>',
            gexf_edge(more='label="own"'),
            {"edge_label": ["d"], "label": ["own"]},
        ),
    ],
)
def test_forms_of_gexf(file, declared, edges, expected):
    assert columns(file(gexf(declared, edges), "g.gexf")) == expected


def test_what_changes_over_time_is_not_taken_for_its_last_value(file):
    path = file(gexf("", gexf_edge(("weight", 1), ("weight", 2))), "g.gexf")
    with pytest.raises(kg.InputError, match=r"over time.*--no-weight"):
        load(path)
    assert load(path, weight=False).edges == [("a", "b")]
    with pytest.warns(kg.KvgraphWarning, match="'x' is left out: it changes over time"):
        assert columns(file(gexf("", gexf_edge(("x", 1), ("x", 2))), "g.gexf")) == {}


@pytest.mark.filterwarnings("ignore:Infinite value")
def test_gml_with_infinities_as_igraph_writes_them(tmp_path):
    written = igraph.Graph([(0, 1)] * 4, directed=True)
    written.es["x"] = [math.inf, -math.inf, math.nan, 1e-05]
    written.write_gml(str(tmp_path / "g.gml"))
    assert columns(tmp_path / "g.gml") == {"x": [math.inf, -math.inf, None, 1e-05]}


@pytest.mark.parametrize("yes", ["1", '"Y"'])
def test_gml_with_a_direction_on_each_edge(file, yes):
    nodes = 'node [ id "1" ] node [ id 2 ]'
    content = f"graph [ Creator Gephi {nodes} edge [ source 2 target 1 directed {yes} x NaN ] ]"
    loaded = load(file(content, "g.gml"))
    assert (loaded.directed, loaded.edges[0][:2]) == (True, (2, 1))
    assert columns(file(content, "g.gml")) == {"x": [None]}


def test_gml_has_the_values_that_networkx_wrote(tmp_path):
    network = nx.Graph([('é & "x" #1', "R&D [2]")])
    nx.set_node_attributes(network, dict(zip(network, ([1], [2, 3]), strict=True)), "several")
    nx.set_node_attributes(network, {node: {"x": 0.5} for node in network}, "graphics")
    nx.write_gml(network, tmp_path / "g.gml")
    assert load(tmp_path / "g.gml").listed == dict(network.nodes)


@pytest.mark.parametrize(
    "content",
    [
        '# made by hand\n*Vertices 2\n# id name\n1 "1"\n2 "2"\n*Arcs\n# from to weight\n2 1 3\n',
        "*Vertices 2\n*Links 1\n2 1 3\n",
        "2 1 3\n",
    ],
)
def test_files_named_net(file, content):
    loaded = load(file(content, "g.net"))
    assert (loaded.directed, loaded.edges) == (True, [(2, 1, 3)])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("g.graphml", graphml("", "<hyperedge/>"), "hyperedges"),
        ("g.graphml", graphml("", '<edge source="a" target=""/>'), "<edge source='a'> has no target"),
        ("g.graphml", graphml(key("x", "int"), edge("a", "b", x="many")), "target='b'> has 'many' for 'x'"),
        ("g.graphml", '<?xml version="1.0" encoding="Shift_JIS"?><graphml/>', "--encoding"),
        ("g.gml", "graph [\nnode [ id 1 ]\n3 ]", "line 3: expected a key"),
        ("g.gml", "graph [ node [ id 1 ]", "cut short"),
        ("g.gml", "graph [ node [ id 1 ] node [ id 1 ] ]", "two nodes have the id '1'"),
        ("g.gml", "graph [ node [ id 1 ] edge [ source 1 target 2 ] ]", "edge 1 has the end '2'"),
        ("g.net", "*Edges\n1 2\n", r"'\*Vertices' before"),
    ],
    ids=lambda value: value[-30:],
)
def test_refused(file, name, content, message):
    with pytest.raises(kg.InputError, match=message):
        load(file(content, name))


def test_networkx_is_not_needed(file, monkeypatch):
    monkeypatch.setitem(sys.modules, "networkx", None)
    assert load(file(graphml("", edge("a", "b")), "g.graphml")).edges == [("a", "b")]
