"""A module for each suite. Its `run(bench)` returns tables, and its cases run in their own processes."""
