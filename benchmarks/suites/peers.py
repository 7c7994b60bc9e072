"""From a shuffled text file to the ranks after 10 iterations, against other tools on 2 threads."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.data import DAMPING
from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter
from benchmarks.report import resources

ITERATIONS, THREADS = 10, 2
CONVERGED = 40  # iterations after which the reference has settled on these graphs


def run(bench: Bench) -> dict[str, list[Row]]:
    text = data.rmat(bench.data, bench.pick(10, 22))
    for iterations, share_sinks in ((ITERATIONS, True), (ITERATIONS, False), (CONVERGED, True)):
        data.ranks(text, iterations, share_sinks)
    bench.must(kvgraph, text=data.rmat(bench.data, bench.pick(10, 18)), memory="512MB")  # compiles
    rows = {
        "kvgraph": (ours := bench.must(kvgraph, repeats=3, text=text)),
        "kvgraph, 512MB": (bounded := bench.must(kvgraph, repeats=3, text=text, memory="512MB")),
        "PyArrow + SciPy": bench.measure(scipy, repeats=3, needs=["scipy"], text=text),
        "DuckDB, 512MB": bench.measure(duckdb, needs=["duckdb"], text=text, memory="512MB"),
        "NetworKit": bench.measure(networkit, needs=["networkit"], text=text),
        "igraph, to convergence": bench.measure(igraph, needs=["igraph"], text=text),
        "GraphX": bench.measure(graphx, needs=["pyspark", "java"], text=text, heap=bench.pick("1g", "16g")),
    }
    bench.within_budget("kvgraph", bounded, "512MB")
    bench.faster("File to ranks, against PyArrow + SciPy", ours, rows["PyArrow + SciPy"], 2.5)
    bench.faster("File to ranks, against GraphX", ours, rows["GraphX"], 10)
    bench.faster("File to ranks in 512MB, against DuckDB", bounded, rows["DuckDB, 512MB"], 4)
    return {"peers": [{"Tool": tool, **_columns(row)} for tool, row in rows.items()]}


def _columns(row: Row | None) -> Row:
    if row is None:
        return {"Load, s": "", "Rank, s": "", "Total, s": "skipped"}
    times = {"Load, s": row["load_seconds"], "Rank, s": row["rank_seconds"], "Total, s": row["seconds"]}
    return times | resources(row)


def _finish(meter: Meter, text: str, ids: Any, ranks: Any) -> Row:
    meter.stop()
    data.check(text, ids, ranks, data.ranks(text, ITERATIONS))
    return {}


def kvgraph(meter: Meter, text: str, memory: str | None = None) -> Row:
    with meter.phase("load"):
        import kvgraph as kg

        graph = kg.read(text, memory=memory, threads=THREADS, scratch=meter.scratch)
    with meter.phase("rank"):
        result = kg.pagerank(graph, iterations=ITERATIONS)
        ids, ranks = result.ids, result.values
    return _finish(meter, text, ids, ranks)


def _indexed(text: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Ids, sources and targets. Arrow's hash table maps ids several times as fast as `np.unique`."""
    import pyarrow as pa

    pa.set_cpu_count(THREADS)
    table = data.read_text(Path(text))
    encoded = pa.chunked_array(table[0].chunks + table[1].chunks).dictionary_encode()
    codes = np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks])
    return encoded.chunks[-1].dictionary.to_numpy(), codes[: len(table)], codes[len(table) :]


def scipy(meter: Meter, text: str) -> Row:
    """Converting to CSR pays for itself within 10 products."""
    with meter.phase("load"):
        from scipy import sparse

        ids, sources, targets = _indexed(text)
        count = len(ids)
        matrix = sparse.csr_array((np.ones(len(sources)), (targets, sources)), (count, count))
        degrees = np.bincount(sources, minlength=count)
    with meter.phase("rank"):
        ranks, sinks, shares = np.full(count, 1 / count), degrees == 0, 1 / np.maximum(degrees, 1)
        for _ in range(ITERATIONS):
            ranks = (1 - DAMPING) / count + DAMPING * (matrix @ (ranks * shares) + ranks[sinks].sum() / count)
    return _finish(meter, text, ids, ranks)


def duckdb(meter: Meter, text: str, memory: str) -> Row:
    with meter.phase("load"):
        import duckdb

        settings: Any = {"memory_limit": memory, "threads": THREADS, "preserve_insertion_order": False}
        database = duckdb.connect(meter.scratch / "graph.db", config=settings)
        database.execute("SET enable_progress_bar = false")
        database.execute(
            "CREATE TABLE edges AS FROM read_csv(?, header = false, columns = {s: BIGINT, t: BIGINT})", [text]
        )
        count_degrees(database)
    with meter.phase("rank"):
        iterate_ranks(database)
        found = database.execute("SELECT id, rank FROM ranks").fetchnumpy()
    return _finish(meter, text, found["id"], found["rank"])


def count_degrees(database: Any) -> None:
    """In DuckDB, make the table `vertices` from `edges`."""
    database.execute(
        """CREATE TEMP TABLE vertices AS SELECT id, sum(out)::INTEGER AS degree
           FROM (SELECT s AS id, 1 AS out FROM edges UNION ALL SELECT t, 0 FROM edges) GROUP BY id"""
    )


def iterate_ranks(database: Any) -> None:
    """In DuckDB, make the table `ranks` from `vertices` and `edges`."""
    ((count,),) = database.execute("SELECT count(*) FROM vertices").fetchall()
    database.execute(f"CREATE TEMP TABLE ranks AS SELECT id, degree, 1 / {count} AS rank FROM vertices")
    for _ in range(ITERATIONS):
        database.execute(
            """CREATE OR REPLACE TEMP TABLE ranks AS
               WITH shares AS (SELECT id, rank / degree AS share FROM ranks WHERE degree > 0),
                    received AS (
                        SELECT t, sum(share) AS total FROM edges JOIN shares ON s = id GROUP BY t),
                    sinks AS (SELECT coalesce(sum(rank), 0) AS lost FROM ranks WHERE degree = 0)
               SELECT id, degree, (1 - $d) / $n + $d * (coalesce(total, 0) + lost / $n) AS rank
               FROM vertices LEFT JOIN received ON t = id CROSS JOIN sinks""",
            {"d": DAMPING, "n": count},
        )


def networkit(meter: Meter, text: str) -> Row:
    """Its own reader drops parallel edges, so the arrays come from PyArrow."""
    with meter.phase("load"):
        import networkit as nk

        nk.setNumberOfThreads(THREADS)
        ids, sources, targets = _indexed(text)
        graph = nk.GraphFromCoo(
            (sources.astype(np.uint64), targets.astype(np.uint64)), len(ids), directed=True
        )
    with meter.phase("rank"):
        sinks = nk.centrality.SinkHandling.DistributeSinks
        pagerank = nk.centrality.PageRank(graph, DAMPING, tol=0.0, distributeSinks=sinks)
        pagerank.maxIterations = ITERATIONS
        ranks = np.array(pagerank.run().scores())
    return _finish(meter, text, ids, ranks)


def igraph(meter: Meter, text: str) -> Row:
    """igraph cannot stop after a number of iterations. Its own reader takes ids as positions."""
    with meter.phase("load"):
        import igraph as ig

        graph = ig.Graph.Read_Edgelist(text)
    with meter.phase("rank"):
        ids = np.flatnonzero(graph.degree())
        ranks = np.array(graph.pagerank(damping=DAMPING))[ids]
        ranks /= ranks.sum()  # the positions that are no vertex only take their share away
    meter.stop()
    data.check(text, ids, ranks, data.ranks(text, CONVERGED), tolerance=1e-5)
    return {}


def graphx(meter: Meter, text: str, heap: str) -> Row:
    """Spark in local mode, on the loopback address, with no UI. Its start is not timed."""
    os.environ["SPARK_LOCAL_IP"] = os.environ["SPARK_LOCAL_HOSTNAME"] = "127.0.0.1"
    from pyspark import SparkConf, SparkContext

    settings = {
        "master": f"local[{THREADS}]", "app.name": "pagerank", "driver.memory": heap, "log.level": "ERROR",
        "driver.host": "127.0.0.1", "driver.bindAddress": "127.0.0.1", "ui.enabled": "false",
        "ui.showConsoleProgress": "false", "local.dir": str(meter.scratch),
        "serializer": "org.apache.spark.serializer.KryoSerializer",
        "driver.extraJavaOptions": "-XX:+UseParallelGC",
    }  # fmt: skip
    with SparkContext(conf=SparkConf().setAll([(f"spark.{k}", v) for k, v in settings.items()])) as context:
        jvm: Any = context._jvm
        spark, output = jvm.org.apache.spark, meter.scratch / "ranks"
        level, tag = spark.storage.StorageLevel.MEMORY_ONLY(), jvm.scala.reflect.ClassTag.Int()
        with meter.phase("load"):
            graph = spark.graphx.GraphLoader.edgeListFile(
                context._jsc.sc(), text, False, THREADS, level, level
            )
            graph.vertices().count()
        with meter.phase("rank"):
            ranked = spark.graphx.lib.PageRank.run(graph, ITERATIONS, 1 - DAMPING, tag, tag).vertices()
            ranked.count()
        meter.stop()
        ranked.saveAsTextFile(str(output))
    pairs = [
        line.strip("()").split(",") for part in output.glob("part-*") for line in part.read_text().split()
    ]
    ranks = np.array([float(rank) for _, rank in pairs])
    expected = data.ranks(text, ITERATIONS, share_sinks=False)
    data.check(text, [int(vertex) for vertex, _ in pairs], ranks / ranks.sum(), expected)
    return {}
