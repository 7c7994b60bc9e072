"""Changes to the graph during a run.

A vertex's requests go into its partition's log (`engine.requests`) by `compiled` and `interpreted`. At
the barrier (`barrier`), ids become indexes (`resolution`), and the log is replayed as messages to the
partitions that it affects (`changes`), which change their `vertices` and then their `edges`. A removed
vertex keeps its index, marked, until the run ends and the graph is indexed afresh (`compaction`).
"""
