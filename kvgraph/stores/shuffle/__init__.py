"""The store through which the engine and the loader move messages: whole partitions of integer ids."""
