"""Ids, edge partitions, routing tables, the loader and the saved format."""
