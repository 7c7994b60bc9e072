"""The parts of the `durable` suite: its data, the tools, the jobs, and the group-by."""
