"""How calls, blocks, messages and logs cross between processes."""
