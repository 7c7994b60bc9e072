"""Changes to the graph during a run.

The members of `v` that change the graph write requests into their partition's log (`engine.requests`). At
the barrier (`barrier`), ids become indexes (`resolution`), and the log is replayed as messages to the
partitions that it affects (`changes`), which change their `vertices` and then their `edges`. A removed
vertex keeps its index, marked, until the run ends and the graph is indexed afresh (`compaction`).
"""
