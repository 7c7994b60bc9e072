"""How a superstep's messages reach the partitions that they are for.

A direct send goes into the store at once. A broadcast waits there, once for its sender, until the next
superstep begins. Then `planner` measures, `plan` chooses a route, and `routes.deliver` takes it. Every route
gives each partition an `Inbox` with the same messages in the same order, so nothing else need know which.
"""
