"""Checkpoints: a run's state between two supersteps, in a folder. The format is in docs/formats.md."""
