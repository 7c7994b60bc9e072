"""What an algorithm's author needs beside `Job` and `Part`. docs/algorithm-api.md is the reference."""

from kvgraph.runtime.dispatch import clustered

#: Declares a function whose first argument is a graph. Given a cluster, every worker calls it on its shard.
algorithm = clustered
