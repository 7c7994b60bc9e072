"""Going on from earlier results, on a cluster."""

import pytest

import kvgraph as kg
from tests.cluster.rig import assert_same

pytestmark = pytest.mark.long


@kg.program(compile=False)
def fold(v, messages):
    for message in messages:
        v.value = v.value / 3 + message
    if v.superstep == 0:
        v.send_to_neighbors(v.value)
    v.vote_to_halt()


def test_first_messages_and_earlier_values(rig, graph, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cluster = rig.use(2)
    earlier = kg.pagerank(kg.subgraph(graph, vertices=set(graph.ids[::2].tolist())))
    earlier.write("earlier.parquet")
    with kg.open_store(path="inbox") as store:
        store.add(0, graph.ids[::7].repeat(2), range(2 * len(graph.ids[::7])))
        store.commit()
        expected = kg.run(graph, fold, initial=earlier, default=-1, messages=store)
        for initial, messages in [(earlier, store), ("earlier.parquet", "inbox")]:
            found = kg.run(graph, fold, initial=initial, default=-1, messages=messages, cluster=cluster)
            assert_same(found, expected)
    joined = kg.join(graph, earlier, "rank")
    assert_same(kg.pagerank(joined, initial="rank", cluster=cluster), kg.pagerank(graph, initial=earlier))
    with pytest.raises(kg.InputError, match="no vertex with the id 1000000000"):
        kg.run(graph, fold, messages={10**9: 1.0}, cluster=cluster)
