"""Payments with times in New York, programs that follow them, and plain models of those programs."""

import datetime as dt
import random
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

import kvgraph as kg

NEW_YORK = ZoneInfo("America/New_York")
DAY = dt.timedelta(hours=24)
#: Without a zone, so it is in New York. The clocks there go forward two days later.
START = dt.datetime(2024, 3, 8, 12)


def payments(vertices=30, edges=150, unit="ms"):
    """Return a table of payments on whole hours over five days. One in ten has no time."""
    draw = random.Random(edges)
    first = dt.datetime(2024, 3, 8, tzinfo=dt.UTC)
    times = [
        first + dt.timedelta(hours=draw.randrange(120)) if draw.random() < 0.9 else None for _ in range(edges)
    ]
    return pa.table(
        {
            "source": [0, *(draw.randrange(vertices) for _ in range(edges - 1))],
            "target": [draw.randrange(vertices) for _ in range(edges)],
            "paid": pa.array(times, pa.timestamp(unit, "America/New_York")),
        }
    )


def rows(table):
    """Return (source, target, time in UTC) for the payments that have a time."""
    return [
        (a, b, time.astimezone(dt.UTC))
        for a, b, time in zip(*table.to_pydict().values(), strict=True)
        if time
    ]


def in_utc(result):
    """Return a result's times by id, without the nulls."""
    return {vertex: time.astimezone(dt.UTC) for vertex, time in result.to_dict().items() if time}


@kg.program(value="time", message="time", combiner="min")
def earliest(v, messages, start):
    arrival = min(messages, default=start if v.id == 0 else None)
    if arrival is not None and (np.isnat(v.value) or arrival < v.value):
        v.value = arrival
        for target, paid in zip(v.neighbors, v.edge_attribute("paid")):  # noqa: B905
            if paid >= arrival:
                v.send(target, paid)
    v.vote_to_halt()


@kg.program(value="time", message="time", combiner="min", per_partition=True)
def earliest_by_partition(part, start):
    if part.superstep == 0 and part.start == 0:
        part.send([0], [start])
    arrivals = np.full_like(part.values, None)
    for local, _, messages in part.messages():
        arrivals[local] = messages
    arrivals[arrivals >= part.values] = None
    part.values = np.fmin(part.values, arrivals)
    for sources, edges in part.edges.batches():
        in_order = edges["paid"] >= arrivals[sources]
        part.send(edges["target"][in_order], edges["paid"][in_order])
    part.vote_to_halt()


def earliest_model(table):
    arrivals = {0: START.replace(tzinfo=NEW_YORK).astimezone(dt.UTC)}
    edges = rows(table)
    while True:
        before = dict(arrivals)
        for source, target, time in edges:
            if source in arrivals and time >= arrivals[source]:
                arrivals[target] = min(time, arrivals.get(target, time))
        if arrivals == before:
            return arrivals


def send_time(e):
    e.send_to_target(e.paid)


def count_recent(e, window):
    if e.paid > e.target_value - window:
        e.send_to_target(1)


def fan_in(graph, **options):
    """Return each vertex's last payment, and how many it received in the 24 hours up to that."""
    last = kg.aggregate_messages(graph, send_time, "max", message="time", **options)
    params = {"window": DAY}
    return last, kg.aggregate_messages(
        graph, count_recent, message="int64", values=last, params=params, **options
    )


def fan_in_model(table):
    received = {}
    for _, target, time in rows(table):
        received.setdefault(target, []).append(time)
    last = {vertex: max(times) for vertex, times in received.items()}
    return last, {
        vertex: sum(time > last[vertex] - DAY for time in times) for vertex, times in received.items()
    }
