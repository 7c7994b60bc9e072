"""The ways to call a program: compiled, interpreted, by partition, and in the small-frontier loop."""
