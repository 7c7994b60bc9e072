"""Pregel in dicts and lists, with none of kvgraph's code. It runs the same functions as the engine does."""

import copy
import functools
import itertools
import math
import operator
from collections import defaultdict, namedtuple
from types import SimpleNamespace

MERGES = {"sum": operator.add, "min": min, "max": max}
UNMERGED = {"sum": 0.0, "min": math.inf, "max": -math.inf}
WEIGHINGS = {None: lambda message, weight: message, "multiply": operator.mul, "add": operator.add}
Id = namedtuple("Id", "id")


class Vertex:
    def __init__(self, model, index):
        self._model, self.index, self.halted = model, index, False
        self.id, self.value = model.ids[index], copy.deepcopy(model.values[index])
        self.superstep, self.num_vertices = model.superstep, len(model.values)
        self.priority, self.alarm = model.priority, math.inf
        self.neighbors = [target for target, _ in model.edges[index]]
        self.weights = [weight for _, weight in model.edges[index]]
        incoming = [(s, w) for s in sorted(model.edges) for t, w in model.edges[s] if t == index]
        incoming = incoming if model.directed else model.edges[index]
        self.in_neighbors, self.in_weights = [s for s, _ in incoming], [w for _, w in incoming]
        self.out_degree, self.in_degree = len(self.neighbors), len(incoming)

    def vote_to_halt(self):
        self.halted = True

    def send(self, target, message):
        self._model.sends.append((target, copy.deepcopy(message)))

    def send_to_id(self, id, message):
        self.send(Id(id), message)

    def sleep_until(self, priority):
        self.halted, self.alarm = True, priority

    def send_to_neighbors(self, message, weighted=None):
        self._broadcast(("out", weighted), self.neighbors, self.weights, message)

    def send_to_in_neighbors(self, message, weighted=None):
        self._broadcast(("in", weighted), self.in_neighbors, self.in_weights, message)

    def send_both_ways(self, message, weighted=None):
        self.send_to_neighbors(message, weighted)
        if self._model.directed:
            self.send_to_in_neighbors(message, weighted)

    def _broadcast(self, kind, targets, weights, message):
        for target, weight in zip(targets, weights, strict=True):
            self._model.broadcasts[kind].append((target, WEIGHINGS[kind[1]](copy.deepcopy(message), weight)))

    def aggregate(self, name, value):
        self._model.contributions[name][self.index // self._model.partition_size].append(value)

    def aggregated(self, name):
        return self._model.aggregated(name)

    def by_id(self, id):
        return Id(id)

    def add_vertex(self, id, value):
        self._model.requests["add_vertex"].append((id, copy.deepcopy(value)))

    def remove_vertex(self, vertex):
        self._model.requests["remove_vertex"].append(vertex)

    def add_edge(self, source, target, weight=1.0):
        self._model.requests["add_edge"].append((source, target, weight))

    def remove_edge(self, source, target):
        self._model.requests["remove_edge"].append((source, target))

    def set_weight(self, source, target, weight):
        self._model.requests["set_weight"].append((source, target, weight))


class Model:
    """A graph and a run on it. `aggregators` maps names to (merge, persistent, initial)."""

    def __init__(self, ids, edges, directed, partition_size):
        self.ids, self.directed, self.partition_size = sorted(ids), directed, partition_size
        self.edges = {index: [] for index in range(len(self.ids))}
        for source, target, weight in edges:
            for near, far in self._halves(Id(source), Id(target)):
                self.edges[near].append((far, weight))

    def run(self, function, initial, params, combiner=None, aggregators=None, master=None, as_value=None):
        """`as_value` turns what a program assigns into what it reads back."""
        self.values = {index: copy.deepcopy(initial) for index in self.edges}
        self.initial, self.params, self.aggregators = initial, dict(params), aggregators or {}
        self.held = {name: self._start(name) for name in self.aggregators}
        self.awake, self.superstep, self.halted, self.steps = set(self.values), 0, False, []
        inbox, notes, self.priority, self.alarms = {}, {}, 0.0, {}
        while (self.awake or inbox) and not self.halted:
            self.broadcasts = {(way, weighted): [] for way in ("out", "in") for weighted in WEIGHINGS}
            self.sends, self.requests = [], defaultdict(list)
            self.contributions = defaultdict(lambda: defaultdict(list))
            active = sorted(self.awake | inbox.keys())
            for index in active:
                v, messages = Vertex(self, index), inbox.get(index, [])
                if combiner and messages:
                    messages = [functools.reduce(MERGES.get(combiner, combiner), messages)]
                function(v, messages, **self.params)
                self.values[index] = as_value(v.value) if as_value else v.value
                self.alarms[index] = v.alarm if v.alarm > self.priority else math.inf
                (self.awake.discard if v.halted and v.alarm > self.priority else self.awake.add)(index)
            self._fold_aggregators()
            dropped_edges = self._mutate()
            inbox, mail = {}, [*itertools.chain(*self.broadcasts.values()), *self.sends]
            for target, message in mail:
                if (index := self._index(target)) in self.values:
                    inbox.setdefault(index, []).append(message)
            delivered = sum(map(len, inbox.values()))
            self.steps.append((len(active), len(mail), len(mail) - delivered, dropped_edges))
            if (
                not (self.awake or inbox)
                and (least := min(self.alarms.values(), default=math.inf)) < math.inf
            ):
                self.priority, self.awake = least, {i for i, alarm in self.alarms.items() if alarm == least}
            if master:
                master(self._master(delivered, notes))
            self.superstep += 1
        return self

    def by_id(self):
        return {self.ids[index]: value for index, value in self.values.items()}

    def edge_list(self):
        """Every stored edge by id, ascending by source and then in the source's order."""
        sources = sorted(self.edges, key=self.ids.__getitem__)
        return [(self.ids[s], self.ids[t], weight) for s in sources for t, weight in self.edges[s]]

    def aggregated(self, name):
        return self.held[name][0] if self.held[name] else UNMERGED.get(self.aggregators[name][0], 0)

    def _start(self, name):
        return [] if self.aggregators[name][2] is None else [self.aggregators[name][2]]

    def _fold_aggregators(self):
        for name, (merge, persistent, _) in self.aggregators.items():
            fold = functools.partial(functools.reduce, MERGES.get(merge, merge))
            items = self.held[name] if persistent else self._start(name)
            items = items + [fold(values) for _, values in sorted(self.contributions[name].items())]
            self.held[name] = [fold(items)] if items else []

    def _master(self, messages, notes):
        return SimpleNamespace(
            superstep=self.superstep,
            num_vertices=len(self.values),
            awake=len(self.awake),
            messages=messages,
            priority=self.priority,
            state=notes,
            params=self.params,
            aggregated=self.aggregated,
            set_aggregated=lambda name, value: self.held.update({name: [value]}),
            broadcast=self.params.update,
            wake_all=lambda: self.awake.update(self.values),
            halt=lambda: setattr(self, "halted", True),
        )

    def _index(self, vertex):
        if not isinstance(vertex, Id):
            return vertex
        return self.ids.index(vertex.id) if vertex.id in self.ids else None

    def _halves(self, source, target):
        ends = self._index(source), self._index(target)
        return [ends] if self.directed or ends[0] == ends[1] else [ends, ends[::-1]]

    def _mutate(self):
        """Giraph's order. Return how many new edges had a removed end."""
        requests = self.requests
        for source, target, weight in requests["set_weight"]:
            for near, far in self._halves(source, target):
                if near in self.edges:
                    self.edges[near] = [(t, weight if t == far else w) for t, w in self.edges[near]]
        for source, target in requests["remove_edge"]:
            for near, far in self._halves(source, target):
                if near in self.edges:
                    self.edges[near] = [edge for edge in self.edges[near] if edge[0] != far]
        for index in {self._index(vertex) for vertex in requests["remove_vertex"]} & self.values.keys():
            del self.values[index], self.edges[index]
            self.awake.discard(index)
            self.alarms.pop(index, None)
            self.edges = {s: [edge for edge in own if edge[0] != index] for s, own in self.edges.items()}
        named = [target for target, _ in self.sends] + [
            end for *ends, _ in requests["add_edge"] for end in ends
        ]
        wanted = requests["add_vertex"] + [(end.id, self.initial) for end in named if isinstance(end, Id)]
        self.ids += sorted({id for id, _ in wanted} - set(self.ids))
        for id, value in wanted:
            if (index := self.ids.index(id)) not in self.values:
                self.values[index], self.edges[index] = copy.deepcopy(value), []
                self.awake.add(index)
        dropped = 0
        for source, target, weight in requests["add_edge"]:
            if {self._index(source), self._index(target)} <= self.values.keys():
                for near, far in self._halves(source, target):
                    self.edges[near].append((far, weight))
            else:
                dropped += 1
        return dropped
