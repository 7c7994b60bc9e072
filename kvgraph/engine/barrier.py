"""The barrier between two supersteps, at which all threads and workers pool what they have done."""

from __future__ import annotations

from typing import Any

from kvgraph.engine.delivery.channels import SuperstepCounts
from kvgraph.engine.master import Master
from kvgraph.engine.meter import Meter
from kvgraph.engine.mutations.barrier import apply_requests
from kvgraph.engine.run import Run
from kvgraph.engine.runners.runner import ThreadReport


def cross_barrier(run: Run, own_reports: list[ThreadReport], meter: Meter) -> None:
    """End a superstep, given the reports of this worker's threads."""
    comm = run.ctx.comm
    awake = SuperstepCounts(awake=sum(run.state.awake.values()))
    own_reports = [*own_reports, ThreadReport(awake, {})]
    reports: list[ThreadReport] = []
    traffic = []
    for its_reports, its_traffic in comm.all_gather((own_reports, meter.traffic())):
        reports += its_reports
        traffic.append(its_traffic)
    run.channels.swap()
    run.counts = sum((report.counts for report in reports), SuperstepCounts())
    _advance_aggregators(run, reports)
    row: dict[str, Any] = {
        "superstep": run.superstep,
        "supersteps": 1,
        "active": run.counts.active,
        "messages": run.counts.messages,
    }
    if run.logs:
        row |= apply_requests(run, run.logs)
        traffic = comm.all_gather(meter.traffic())
    for name in traffic[0]:
        row[name] = sum(its_traffic[name] for its_traffic in traffic)
    meter.add_row(row)
    end_superstep(run)


def _advance_aggregators(run: Run, reports: list[ThreadReport]) -> None:
    """Merge the subtotals in order of their partitions, which no thread or worker changes."""
    by_partition = {}
    for report in reports:
        by_partition.update(report.subtotals)
    in_order = [by_partition[partition] for partition in sorted(by_partition)]
    for name, aggregate in run.aggregates.items():
        with run.blaming(aggregate.combiner.spec, f"the aggregator {name!r}"):
            aggregate.advance(subtotals[name] for subtotals in in_order if name in subtotals)


def end_superstep(run: Run) -> None:
    """Wake any sleepers that are due, run the master, and count the superstep."""
    run.wake_sleepers()
    if run.program.master:
        with run.blaming(run.program.master, "the master"):
            run.program.master(Master(run))
    run.superstep += 1
