"""A module for each algorithm, written on the engine's public programs."""
