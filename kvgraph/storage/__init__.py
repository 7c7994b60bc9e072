"""Where arrays are kept: backends, blocks, archives, scratch, the budget and the buffer pool."""
