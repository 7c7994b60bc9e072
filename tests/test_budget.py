"""Small versions of the budget's promises. Each job runs in its own process, whose peak size is measured."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest

import kvgraph as kg
from kvgraph.storage.process import BUFFER_POOL

pytestmark = pytest.mark.long

MEASURED = """
import sys
import numpy as np
import kvgraph as kg
from kvgraph.io.generate import rmat, uniform
from kvgraph.machine import peak_resident_bytes

{script}
job(small=True)  # compiles, so that only the job's own memory is left to measure
before = peak_resident_bytes()
job(small=False)
print(before, peak_resident_bytes())
"""
BUDGET = 32_000_000


def assert_bounded(tmp_path, script, *arguments, budget=BUDGET):
    """`script` defines `job(small)`, which asserts its own answers."""
    (tmp_path / "job.py").write_text(MEASURED.format(script=textwrap.dedent(script)))
    command = ["sh", "-c", 'ulimit -n 256; exec "$@"', "sh", sys.executable, "job.py", *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    before, peak = map(int, done.stdout.split())
    assert peak <= budget + 300 * 2**20
    assert peak - before <= budget + 110 * 2**20


@pytest.mark.parametrize("store", ["file", "lmdb", "rocksdb"])
def test_a_flood_of_uncombined_messages(tmp_path, store):
    script = """
    @kg.program(value="int64", message=("int64", 16))
    def flood(v, messages):
        if v.superstep == 0:
            for neighbor in v.neighbors:
                v.send(neighbor, np.full(16, v.index))
        for message in messages:
            v.value += message[15]
        v.vote_to_halt()

    def job(small):
        count = 2000 if small else 200_000
        result = kg.run(kg.read(uniform(count, 16), memory="32MB"), flood, store=sys.argv[1])
        assert result.values.sum() == 16 * count * (count - 1) // 2
        assert small or result.stats["spilled_bytes"] > 350e6
    """
    assert_bounded(tmp_path, script, store)


def test_from_a_file_of_text_ids_to_parquet(tmp_path):
    names = np.char.add("https://example.org/a/long/path/to/page/", np.arange(1_000_000).astype(str))
    with open(tmp_path / "False.csv", "w") as file:
        file.write("source,target\n")
        order = np.random.default_rng(0).permutation(len(names))
        file.writelines(f"{a},{b}\n" for a, b in zip(names[order], names[order // 2], strict=True))
    (tmp_path / "True.csv").write_text("source,target\na,b\n")
    script = """
    def job(small):
        kg.pagerank(kg.read(f"{small}.csv", memory="32MB"), iterations=3).write("bounded.parquet")
    """
    assert_bounded(tmp_path, script)
    from pyarrow import parquet

    unbounded = kg.pagerank(kg.read(tmp_path / "False.csv"), iterations=3)
    assert parquet.read_table(tmp_path / "bounded.parquet").equals(unbounded.to_arrow())
    assert unbounded.ids.tolist() == sorted(names.tolist())


def test_values_larger_than_the_budget(tmp_path):
    script = """
    @kg.program(value=("float64", 512), message="float64")
    def wide(v, messages):
        v.value[:] += v.index + len(messages)
        if v.superstep == 0:
            v.send(v.index, 1.0)
        v.vote_to_halt()

    def job(small):
        result, seen = kg.run(kg.read(uniform(100 if small else 100_000, 1), memory="32MB"), wide), 0
        for batch in result.batches():
            assert (batch["value"].values.to_numpy()[::512] == 2 * batch["id"].to_numpy() + 1).all()
            seen += len(batch)
        assert seen == len(result)
    """
    assert_bounded(tmp_path, script)


def test_renumbering_a_graph_with_wide_edges(tmp_path):
    script = """
    @kg.program
    def remove(v, messages):
        if v.index == 0:
            v.remove_vertex(0)
        v.vote_to_halt()

    def job(small):
        ends = np.arange(100 if small else 140_000) % 1000
        wide = np.broadcast_to(np.arange(256, dtype=np.float32), (len(ends), 256))
        graph = kg.Graph.from_edges(ends, ends, attributes={"wide": wide}, memory="32MB")
        assert kg.subgraph(graph, vertices=lambda v: v.id > 0).num_edges == np.count_nonzero(ends)
        assert kg.run(graph, remove).graph.num_edges == np.count_nonzero(ends)
    """
    assert_bounded(tmp_path, script)


def test_long_ids(tmp_path):
    script = """
    def job(small):
        count = 100 if small else 70_000
        names = (f"{n * 7919 % count:06}".ljust(1000 + n % 1001, "x") for n in range(count))
        graph = kg.Graph.from_edge_tuples(((name, "hub" * 600) for name in names), memory="32MB")
        assert sum(len(batch) for batch in graph.edges()) == count
    """
    assert_bounded(tmp_path, script)


def test_a_vertex_file_with_long_text(tmp_path):
    for small, count in ((True, 10), (False, 33_000)):
        with open(tmp_path / f"{small}.csv", "w") as file:
            file.write("id,text\n")
            file.writelines(f"{n},{'t' * 5000}\n" for n in range(count))
    script = """
    def job(small):
        # The edges name enough vertices for partitions of the largest size.
        graph = kg.read(uniform(10 if small else 300_000, 1), vertices=f"{small}.csv", memory="32MB")
        filled = sum(len(batch) - batch["text"].null_count for batch in graph.vertices())
        assert filled == (10 if small else 33_000)
    """
    assert_bounded(tmp_path, script)


def test_wide_attributes_that_arrive_later(tmp_path):
    script = """
    def widen(numbers):
        return numbers.astype(np.float32)[:, None] + np.zeros(512, np.float32)

    def job(small):
        graph = kg.read(uniform(10 if small else 1000, 100), memory="32MB")
        graph = kg.map_vertices(graph, {"wide": lambda v: widen(v.id)})
        graph = kg.map_edges(graph, {"far": lambda e: e.target_wide})
        for batch in graph.edges():
            assert (batch["far"].flatten().to_numpy()[::512] == batch["target"].to_numpy()).all()
    """
    assert_bounded(tmp_path, script)


def test_wide_values_and_messages_on_many_threads(tmp_path):
    script = """
    @kg.program(value=("float32", 768), message=("float32", 768), combiner="sum")
    def spread(v, messages):
        if len(messages):
            v.value[:] = messages[0]
        if v.superstep == 0:
            v.value[:] = 1
            v.send_to_neighbors(v.value)
        v.vote_to_halt()

    def job(small):
        count = 10 if small else 130_000
        graph = kg.read(uniform(count, 4), memory="600MB", threads=16)
        assert kg.run(graph, spread).stats["messages"] == 4 * count
    """
    assert_bounded(tmp_path, script, budget=600_000_000)


def test_a_waiting_stream_does_not_bind_another_run():
    small = kg.Graph.from_edges(np.arange(300_000), np.arange(300_000), memory="1MB")
    stream = small.edges()
    seen = len(stream.read_next_batch())
    ends = np.arange(300_000)
    graph = kg.Graph.from_edges(ends, ends[::-1], memory="1GB")
    assert graph.load_stats["spilled_bytes"] == 0
    assert kg.pagerank(graph, iterations=2).stats["graph_spilled_bytes"] == 0
    assert seen + len(stream.read_all()) == 300_000


def test_a_waiting_streams_messages_give_way():
    ends = np.arange(1_000_000)
    stream = kg.Graph.from_edges(ends, ends[::-1], memory="1GB").edges()
    first, before = stream.read_next_batch(), BUFFER_POOL.held
    kg.Graph.from_edges([1], [2], memory="8MB")
    assert BUFFER_POOL.held < before - 8_000_000
    assert stream.read_all()["target"].to_numpy().tolist() == ends[::-1][len(first) :].tolist()


@pytest.mark.parametrize("store", ["file", "memory"])
def test_a_closed_run_on_the_memory_backend_keeps_no_in_edges(store):
    graph = kg.Graph.from_edges(np.arange(1000), np.arange(1000)[::-1], store=store)
    before = graph.contents.pinned_bytes
    kg.subgraph(graph, vertices=lambda v: v.id > 0, store="memory").close()
    kg.communities(graph, iterations=1, store="memory").close()
    assert graph.contents.pinned_bytes == before


def test_a_hub_with_more_combinable_messages_than_fit(tmp_path):
    script = """
    @kg.program(combiner="sum")
    def shout(v, messages, count):
        for _ in range(count if v.superstep == 0 else 0):
            v.send(0, 0.5)
        v.value = messages[0] if len(messages) else 0.0
        v.vote_to_halt()

    def job(small):
        count = 200_000 if small else 15_000_000
        graph = kg.Graph.from_edges([1], [2], memory="2MB" if small else "32MB")
        assert kg.run(graph, shout, params={"count": count}).values.tolist() == [count, 0]
    """
    assert_bounded(tmp_path, script)


def test_thousands_of_partitions_with_few_file_descriptors(tmp_path):
    script = """
    from kvgraph.graph.partitioning import Partitioning
    Partitioning.choose = lambda vertices, edges, workers: Partitioning.spread(vertices, 2, 10, workers)

    def job(small):
        count = 8 if small else 3000
        graph = kg.Graph.from_edges(range(count), [*range(1, count), 0], memory=1000, message_memory=0)
        assert np.allclose(kg.pagerank(graph, iterations=1).values, 1 / count)
    """
    assert_bounded(tmp_path, script)


@kg.program
def crowd(v, messages, count):
    for _ in range(count if v.superstep == 0 else 0):
        v.send(0, 1.0)
    v.value = len(messages) + len(v.neighbors)
    v.vote_to_halt()


def test_messages_that_cannot_fit_name_the_size():
    with pytest.raises(kg.BudgetError, match=r"messages of vertex 7 .* needs 16MB, and the budget is 10MB"):
        kg.run(kg.Graph.from_edges([7], [8]), crowd, params={"count": 1_000_000}, memory="10MB")


def test_edges_that_cannot_fit_name_the_size():
    graph = kg.Graph.from_edges(np.full(3_000_000, 7), np.full(3_000_000, 8), memory="10MB")
    assert kg.pagerank(graph).converged  # a broadcast needs no vertex's edges at once
    with pytest.raises(kg.BudgetError, match=r"3,000,000 edges of vertex 7 .* needs 12MB"):
        kg.run(graph, crowd, params={"count": 0})


def test_a_superstep_reads_only_what_is_active():
    """The graph is all on disk, so the bytes read show what a superstep touches."""

    def bytes_per_superstep(rest):
        others = np.repeat(np.arange(100, 100 + rest), 4)
        sources, targets = np.concatenate([np.arange(20), others]), np.concatenate([np.arange(1, 21), others])
        graph = kg.Graph.from_edges(sources, targets, memory=1000)
        steps, looped = (kg.sssp(graph, 0, message_memory=limit).stats["steps"] for limit in (0, None))
        assert [step["active"] for step in steps[1:]] == [1] * 20
        assert sum(step["graph_read_bytes"] for step in looped[10:]) <= steps[10]["graph_read_bytes"]
        return steps[10]["graph_read_bytes"]

    assert 0 < bytes_per_superstep(3_000_000) <= 1.1 * bytes_per_superstep(300_000)


def test_a_hubs_messages_make_the_pool_give_way():
    graph = kg.Graph.from_edges(np.arange(3_000_000), np.arange(3_000_000), memory="200MB")
    assert graph.load_stats["spilled_bytes"] == 0
    result = kg.run(graph, crowd, params={"count": 3})
    assert result.values[0] == 9_000_001
    assert result.stats["graph_spilled_bytes"] > 0


def test_wide_edges_get_short_blocks():
    wide = np.arange(20_000 * 128.0).reshape(-1, 128)
    graph = kg.Graph.from_edges(np.zeros(20_000, int), np.arange(20_000), attributes={"wide": wide})
    assert max(block.nbytes for block in graph.contents.edges.all_blocks()) <= 2**22
    found = graph.edges().read_all()["wide"].combine_chunks().flatten().to_numpy()
    assert np.array_equal(found, wide.reshape(-1))


def test_too_many_spilled_blocks_are_refused(monkeypatch):
    monkeypatch.setattr("kvgraph.storage.budget._RECORDS", 0)
    with (
        kg.open_store(memory="100kB", block_size=64) as store,
        pytest.raises(kg.BudgetError, match="records"),
    ):
        store.add(0, np.arange(20_000), np.zeros(20_000))


def test_six_algorithms_in_a_first_run(tmp_path, start_python, monkeypatch):
    script = """
    import kvgraph as kg
    from kvgraph.io.generate import rmat
    from kvgraph.machine import peak_resident_bytes

    small = kg.read(rmat(10), memory="256MB")
    for algorithm in (kg.leiden, kg.triangles, kg.bridges):
        algorithm(small)
    large = kg.read(rmat(20), memory="256MB")
    for algorithm in (kg.pagerank, kg.scc, kg.kcore):
        algorithm(large)
    print(peak_resident_bytes())
    """
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    peak = int(start_python(script).stdout.read())
    assert peak <= 256_000_000 + 300 * 2**20
