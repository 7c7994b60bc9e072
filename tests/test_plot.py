"""What a plot shows, read back from its figure."""

import math
import warnings
from collections import Counter

import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import kvgraph as kg
from kvgraph.clock import Times
from kvgraph.graph.stats import Stats, row_length
from kvgraph.plotting.distribution import distribution_of

PNG = b"\x89PNG\r\n"


def holding(values, ids=None):
    """A result whose column `x` has these values."""
    ids = list(range(len(values))) if ids is None else ids
    edges = pa.table({"source": ids, "target": ids})
    return kg.degrees(kg.read(edges, vertices=pa.table({"id": ids, "x": values})), keep="x")


def summed_up(result, column="x", labels=None):
    return distribution_of(result, column, labels, result.options)


def texts(figure):
    """All its text, once it has been drawn without a warning."""
    with warnings.catch_warnings(action="error"):
        figure.draw_without_rendering()
    return [each.get_text() for each in figure.findobj(lambda each: hasattr(each, "get_text"))]


NUMBERS = {
    "float64": st.floats() | st.floats(0, 1e-3) | st.integers(0, 10**4).map(float),
    "float32": st.floats(width=32),
    "int8": st.integers(-128, 127),
    "int64": st.integers(-(2**63), 2**63 - 1) | st.integers(0, 3),
    "uint64": st.integers(2**64 - 200, 2**64 - 1) | st.just(0),
}


@settings(max_examples=30)
@given(
    st.one_of(st.tuples(st.just(kind), st.lists(x | st.none(), min_size=1)) for kind, x in NUMBERS.items())
)
@example(("float64", [-1.7e308, 1.79e308]))
@example(("float64", [0.0] * 20 + [5e-324, 1.79e308]))
@example(("float64", [1.0, 1.0 + 2**-52]))
@example(("int64", [0] * 20 + [1, 2**63 - 1]))
def test_every_value_is_counted_once_and_in_its_bin(small_partitions, case):
    kind, values = case
    with small_partitions():
        found = summed_up(holding(pa.array(values, kind)))
    finite = [(at, x) for at, x in enumerate(values) if x is not None and math.isfinite(x)]
    bins = Counter(sum(edge <= x for edge in found.bins.edges) for _, x in finite)
    assert +Counter(dict(enumerate(found.counts))) == bins and len(found.counts) <= 65
    rest = (x for x in values if x is None or not math.isfinite(x))
    assert +found.others == Counter({"None": "null", "nan": "NaN"}.get(str(x), str(x)) for x in rest)
    assert found.top == sorted(finite, key=lambda pair: -pair[1])[:10]
    assert bool(found.bins.ticks) == bool(finite)


@pytest.mark.parametrize(
    ("values", "counted", "top", "others"),
    [
        (["007", "", None, "007", "7"], 3, [("007", 2), ("", 1), ("7", 1)], {"null": 1}),
        ([[1.5, 4.0], None, [], [None, 2.0]], 3, [(0, 4.0), (3, 2.0), (0, 1.5)], {"null": 2}),
        (pa.array([None, [1, 5]], pa.list_(pa.int8(), 2)), 2, [(1, 5), (1, 1)], {"null": 1}),
        ([False, True], 2, [(1, 1), (0, 0)], {}),
        (pa.array([None, None], pa.string()), 0, [], {"null": 2}),
        ([b"a", b"b"], 0, [], {"of type binary": 2}),
    ],
)
def test_values_that_are_not_plain_numbers(values, counted, top, others):
    found = summed_up(holding(values))
    assert (sum(found.counts), found.top, +found.others) == (counted, top, others)


def test_a_record_shows_its_first_field_or_the_one_named():
    graph = kg.Graph.from_edges([1, 2, 7], [2, 3, 8], [0.5, 1.0, 2.0])
    metrics = kg.cluster_metrics(graph, kg.components(graph))
    assert summed_up(metrics, None).top == [(1, 3), (7, 2)]
    assert summed_up(metrics, "mean_weight").top == [(7, 2.0), (1, 0.75)]
    with pytest.raises(kg.InputError, match=r"no column 'value'.*'density'"):
        metrics.plot(column="value")
    with pytest.raises(kg.InputError, match="labels are integers or text"):
        metrics.plot(column="density", labels=True)


@pytest.mark.parametrize("algorithm", [kg.components, kg.scc, kg.communities, kg.leiden])
def test_labels_show_as_cluster_sizes(algorithm):
    result = algorithm(kg.Graph.from_edges([1, 2, 3, 7], [2, 3, 1, 8], directed=False))
    assert [size for _, size in summed_up(result, None).top] == [3, 2]
    assert summed_up(result, None, labels=False).quantity == "value"


def test_ids_stay_text():
    shown = {
        "$x$": "$x$",
        r"$\frac{$": r"$\frac{$",
        "007": "007",
        "a\x1b[2J\nb": r"a\x1b[2J\nb",
        "é東": r"é\u6771",
        "a" * 5000 + "z": "a" * 15 + "…" + "a" * 15 + "z",
    }
    figure = kg.components(kg.Graph.from_edges(list(shown), list(shown))).plot()
    assert {*shown.values(), "6 clusters by size"} <= set(texts(figure))
    assert not any(label.get_parse_math() for label in figure.axes[-1].get_yticklabels())


def test_a_million_supersteps_and_the_largest_numbers():
    result = holding([-1.7e308, 1.7e308, math.inf, None], ids=[1, 2**63 - 1, 3, 4])
    steps, at = [], 0
    while at < 1 << 20:
        n = row_length(at)
        rates = {"supersteps": 1, "active": 3, "spilled_bytes": 50, "seconds": 0.25, "compute_seconds": 0.25}
        steps.append({"superstep": at} | {name: n * rate for name, rate in rates.items()})
        at += n
    result.stats = Stats.of(steps, False, Times(3e5, 0), {})
    figure = result.plot(column="x")
    assert {"9223372036854775807", "not drawn: 1 null, 1 inf", "messages 52.4MB"} <= set(texts(figure))
    assert figure.get_suptitle().endswith("1,048,576 supersteps, 300,000 s, NOT converged")
    for axes, mean in zip(figure.axes, (0.25, 3, 50), strict=False):
        heights, edges, _ = axes.patches[0].get_data()
        assert (heights == mean).all() and edges[-1] == 2**20 - 0.5


def test_compiling_is_a_phase_of_its_own():
    result = holding([1.0, 2.0])
    step = {"superstep": 0, "supersteps": 1, "seconds": 0.25, "compute_seconds": 0.25, "compile_seconds": 3}
    result.stats = Stats.of([step], True, Times(0.75, 4), {})
    figure = result.plot(column="x")
    assert figure.get_suptitle().endswith("1 superstep, 750 ms and 4 s of compiling")
    expected = {"compute 250 ms", "compile 3 s", "Time by phase, and 500 ms outside supersteps"}
    assert expected <= set(texts(figure))


def test_an_empty_result_shows_in_a_notebook():
    figure = kg.components(kg.Graph.from_edges([], [])).plot()
    assert figure._repr_png_().startswith(PNG) and "no rows" in texts(figure)


def test_objects_of_mixed_types():
    @kg.program(value=object, compile=False)
    def mixed(v, messages):
        v.value = [1] if v.index else "one"
        v.vote_to_halt()

    assert summed_up(kg.run(kg.Graph.from_edges([1], [2]), mixed), None).others == {"of mixed types": 2}


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(self, file, format):
        file.write(b"half")
        raise KeyboardInterrupt

    (path := tmp_path / "plot.png").write_bytes(b"old")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", fail)
    with pytest.raises(KeyboardInterrupt):
        holding([1]).plot(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_specks_share_the_first_bin_with_zeros():
    found = summed_up(holding([0.0, 1e-70, 1e-30] * 9 + [0.01, 1.0]))
    assert (found.bins.ticks[0.5], found.bins.edges[0], found.counts[0]) == ("<1e-9", 1e-9, 27)


@pytest.mark.parametrize(
    "layout", ["spring", "forceatlas2", "kamada_kawai", "spectral", "circular", "spiral"]
)
def test_a_graph_is_drawn_with_its_ids_as_they_are(layout, tmp_path):
    ids = ["$\\frac{$", "$x^2$", "a_b", "alone"]
    graph = kg.Graph.from_edges(
        [ids[0], ids[0], ids[1], ids[2]], [ids[1], ids[1], ids[2], ids[2]], vertices=ids
    )
    (axes,) = graph.plot(tmp_path / "graph.png", layout=layout).axes
    assert [(text.get_text(), text.get_parse_math()) for text in axes.texts] == [
        (each, False) for each in ids
    ]
    places = [list(text.xy) for text in axes.texts]
    lines = [line.tolist() for line in axes.collections[0].get_segments()]
    assert lines == [places[:2], places[1:3]]
    assert (tmp_path / "graph.png").read_bytes().startswith(b"\x89PNG")


def test_a_graph_may_be_empty_but_not_large(tmp_path):
    assert not kg.Graph.from_edges([], []).plot(tmp_path / "empty.svg").axes[0].texts
    with pytest.raises(kg.InputError, match=r"has 501\. .*kg\.neighborhood"):
        kg.Graph.from_edges(range(500), range(1, 501)).plot()
    with pytest.raises(kg.InputError, match=r"kg\.merge_edges"):
        kg.Graph.from_edges([1] * 20_001, [2] * 20_001).plot()
    with pytest.raises(kg.InputError, match="layout must be one of spring"):
        kg.Graph.from_edges([1], [2]).plot(layout="neat")
