"""The loader: from batches of ids to indexes, edge partitions and routing tables."""
