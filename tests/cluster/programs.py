"""Users' programs for the cluster tests. The workers get them by value."""

import numpy as np

import kvgraph as kg


def stop_after_six(master):
    master.state["rounds"] = master.state.get("rounds", 0) + 1
    master.broadcast(scale=master.aggregated("total") % 1.0 + 0.5)
    if master.state["rounds"] == 6:
        master.halt()


@kg.program(aggregators={"total": "sum"}, master=stop_after_six)
def order_matters(v, messages, scale=1.0):
    """Any change in the order of its messages, or of the aggregator's folds, changes its bits."""
    for message in messages:
        v.value = v.value * 0.7 + message * scale
    v.aggregate("total", v.value)
    v.send_to_neighbors(v.random())
    v.send((v.index * 31 + v.superstep) % v.num_vertices, v.value % 1.0)
    v.send_to_in_neighbors(0.25 * v.random())


@kg.program(value=object, message=object, compile=False)
def paths(v, messages):
    v.value = [path for path in messages][:3] if v.superstep else [(v.id,)]
    if v.superstep < 3:
        v.send_to_neighbors((*v.value[0], v.id) if v.value else (v.id,))
    v.vote_to_halt()


@kg.program(value="int64", message="int32[]")
def neighbor_lists(v, messages):
    for neighbors in messages:
        v.value = v.value * 3 % 1000003 + np.sum(neighbors)
    if v.superstep < 2:
        v.send_to_neighbors(v.neighbors)
    v.vote_to_halt()


@kg.program(value="int64", message="int64", per_partition=True)
def flood(part, rounds):
    """The first partition gets `rounds` MiB of messages from each of the others, and checks their order."""
    if part.superstep == 0 and part.number:
        for round in range(rounds):
            messages = np.arange(1 << 17) + (round << 17) + part.number
            part.send(messages % part.size, messages)
    for ids, offsets, messages in part.messages():
        places = np.arange(len(messages)) - np.repeat(offsets[:-1], np.diff(offsets))
        part.values[ids] = np.add.reduceat(messages * (places + 1), offsets[:-1])
    part.vote_to_halt()


@kg.program
def rewire(v, messages):
    """Every kind of change, with enough new vertices to need new partitions."""
    for message in messages:
        v.value = v.value * 0.5 + message
    draw = v.random()
    if v.superstep >= 3:
        v.vote_to_halt()
    elif draw < 0.1:
        v.remove_vertex(v.index)
    elif draw < 0.3:
        v.add_vertex(5000 + v.index % 90, draw)
        v.add_edge(v.index, v.by_id(5000 + v.index % 90), draw)
    elif draw < 0.4:
        v.send_to_id(7000 + v.index % 20, draw)
    elif draw < 0.6 and v.out_degree > 1:
        v.remove_edge(v.index, v.neighbors[0])
        v.set_weight(v.index, v.neighbors[1], draw)
    else:
        v.send_to_neighbors(draw)
