"""Searches from many sources, one at a time on each thread, which add amounts to the vertices they reach.

On a deep graph this beats searches that go in step, since those seldom meet at a vertex. Each worker has
all the edges, and each thread a `SearchSpace`: in memory as far as they fit, and otherwise in pages. A search
costs only what it reaches.

The sources are cut into *groups* by their number alone. One thread adds up a group's amounts, and a vertex
adds up the groups' sums in order. So no thread count, budget or cluster changes a bit.
"""
