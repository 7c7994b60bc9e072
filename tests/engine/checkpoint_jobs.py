"""Jobs whose results change if a checkpoint loses anything, or delivers it in another order."""

import numpy as np
import pytest

import kvgraph as kg


def random_graph(vertices=40, edges=160, seed=0, text=False, **options):
    rng = np.random.default_rng(seed)
    ends = (rng.integers(vertices, size=(2, edges)) * 7 - 20).tolist()
    ends = [[f"v{vertex}" for vertex in side] for side in ends] if text else ends
    return kg.Graph.from_edges(*ends, rng.random(edges), **options)


def steer(master):
    master.state["total"] = master.state.get("total", 0.0) + master.aggregated("spread")
    master.state.setdefault("visits", np.zeros(3))[master.superstep % 3] += 1
    if master.superstep % 4 == 1:
        master.broadcast(gain=float(master.state["total"] % 1 + master.state["visits"][0] / 8))
    if master.superstep == 11:
        master.halt()


@kg.program(aggregators={"spread": "sum", "ever": kg.Aggregator("sum", persistent=True)}, master=steer)
def stir(v, messages, gain=0.5):
    """Uncombined floats by both routes, folded in a way that depends on their order."""
    value = v.value + v.random() + v.aggregated("spread") / 64 + v.aggregated("ever") / 1024
    for message in messages:
        value = value * gain + message
    v.value = value % 3.0
    v.aggregate("spread", v.value)
    v.aggregate("ever", v.value / 3)
    if v.random() < 0.4:
        v.send_to_neighbors(v.value)
    if v.random() < 0.4:
        v.send((v.index * 5 + v.superstep) % v.num_vertices, -v.value)
    if v.random() < 0.6:
        v.vote_to_halt()


def union(first, second):
    return first | second


@kg.program(
    value=object,
    message=object,
    compile=False,
    aggregators={"seen": kg.Aggregator(union, object, True, set())},
)
def gossip(v, messages, rounds=8):
    heard = [*(v.value or {"heard": []})["heard"], *messages][-3:]
    v.value = {"heard": heard, "seen": len(v.aggregated("seen"))}
    if v.superstep < rounds and v.out_degree:
        v.send(v.neighbors[int(v.random() * v.out_degree)], (v.superstep, {int(v.index)}, np.float32(0.1)))
        v.aggregate("seen", {(v.superstep, int(v.index) % 3)})
    v.vote_to_halt()


@kg.program(compile=False)
def rewire(v, messages):
    v.value = v.value / 2 + sum(messages) + sum(v.weights)
    if v.superstep >= 7:
        return v.vote_to_halt()
    chance = v.random()
    new_id = type(v.id)(int(chance * 10_000))
    v.send_to_neighbors(chance)
    if chance < 0.05:
        v.remove_vertex(v.index)
    elif chance < 0.1:
        v.send_to_id(new_id, v.value)
    elif chance < 0.2:
        v.add_edge(v.index, v.by_id(new_id), chance)
    elif chance < 0.3 and v.out_degree:
        v.remove_edge(v.index, v.neighbors[0])
    elif v.out_degree:
        v.set_weight(v.index, v.neighbors[-1], chance)


def staged(graph, **options):
    with kg.Job(graph, **options) as job:
        values = None
        for seed in range(3):
            values = job.run(graph, stir, initial=values, seed=seed, last=seed == 2)
        return job.result(values)


JOBS = {
    "pagerank": lambda graph, **options: kg.pagerank(graph, iterations=12, **options),
    "floats": lambda graph, **options: kg.run(graph, stir, seed=3, **options),
    "objects": lambda graph, **options: kg.run(graph, gossip, **options),
    "stages": staged,
    "mutations": lambda graph, **options: kg.run(graph, rewire, **options),
}


INTERPRETED = ["objects", "mutations"]


def outcome(result):
    """All that a run gives, as text in which floats are exact."""
    aggregated = {name: sorted(x) if isinstance(x, set) else x for name, x in result.aggregated.items()}
    steps = [(step["superstep"], step["active"], step["messages"]) for step in result.stats["steps"]]
    edges = result.graph and result.graph.edges().read_all().to_pydict()
    return repr((result.to_dict(), aggregated, steps, result.converged, edges))


def interrupt(job, graph, folder, after, every=2, **options):
    """Stop a job at a cap, which leaves its checkpoints."""

    with pytest.warns(kg.ConvergenceWarning):
        job(graph, checkpoint=folder, checkpoint_every=every, max_supersteps=after, **options)
    return sorted(folder.glob("kvgraph-*.checkpoint"))
