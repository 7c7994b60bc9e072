"""An algorithm of two stages, as a user writes one, and its answer by another method."""

import networkx as nx
import numpy as np

import kvgraph as kg


@kg.program(value="int32", message="int32", combiner="min", compile=False)
def least_index(v, messages):
    least = min(messages, default=v.index)
    if v.superstep == 0 or least < v.value:
        v.value = least
        v.send_to_neighbors(least)
    v.vote_to_halt()


def share(value, degree):
    return value / (degree + 1)


@kg.kernel
def send_shares(outbox, values, offsets, targets):
    for i in range(len(values)):
        for target in targets[offsets[i] : offsets[i + 1]]:
            kg.send(outbox, target, share(values[i], offsets[i + 1] - offsets[i]))


@kg.program(combiner="sum", per_partition=True)
def diffuse(part, rounds):
    for local, _, totals in part.messages():
        part.values[local] += totals
    if part.superstep == rounds:
        return part.vote_to_halt()
    with part.outbox() as outbox:
        for local, offsets, (targets,) in part.edge_ranges("target"):
            send_shares(outbox, part.values[local], offsets, targets)


def reversed_edges(indexes, edges):
    for sources, columns in edges.batches(["target"]):
        yield columns["target"], indexes[sources]


@kg.algorithm
def heat(graph, rounds=4, version=None, **options):
    """Diffuse a unit from each vertex against the edges, and total it over each weak component."""
    with kg.Job(graph, "heat", version, **options) as job:
        labels = job.run(job.simplify(graph), least_index)
        rows = job.shuffle("int32", reversed_edges, job.indexes, graph)
        reverse = job.with_edges(lambda got: ((local, {"target": ends}) for local, ends in got), rows)
        own = job.run(reverse, diffuse, {"rounds": rounds}, job.column("float64", 1.0), last=True)
        job.aggregated = {"total": sum(job.collect(np.sum, own))}
        totals = job.gather(job.group_by(labels, own), labels)
        return job.result(totals, {"label": job.ids_at(labels)})


def expected_heat(edges, rounds=4):
    """Return each id's total and label, by NetworkX."""
    network = nx.MultiDiGraph(edges)
    own = dict.fromkeys(network, 1.0)
    for _ in range(rounds):
        shares = {vertex: own[vertex] / (network.in_degree(vertex) + 1) for vertex in network}
        own = {v: own[v] + sum(shares[target] for _, target in network.out_edges(v)) for v in network}
    parts = list(nx.weakly_connected_components(network))
    totals = {vertex: sum(own[member] for member in part) for part in parts for vertex in part}
    return totals, {vertex: min(part) for part in parts for vertex in part}
