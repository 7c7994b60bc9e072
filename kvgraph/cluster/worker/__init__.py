"""What runs on a Dask worker: its agent, its shards and its side of each call."""
