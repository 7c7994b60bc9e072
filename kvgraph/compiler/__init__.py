"""Compiles users' functions so that they give Python's result, or an error.

Numba reads Python loosely: `2 ** -1` is 0, an unbound variable is 0, and an integer that meets a float
loses digits. So users' functions go through a pipeline of their own (`pipeline`), which works on Numba's
intermediate representation and needs no source text:

1. `bindings` checks each read of a variable that may be unbound.
2. `inference` types the function. It widens narrow numbers as they are read, and replaces each operation
   that has a rule (`rules`) with a call. The rules are in `scalars`, `functions` and `arrays`.
3. `lowering` checks the conversions that Numba makes unasked.

kvgraph's own kernels, and helpers that users compile themselves, keep Numba's reading.
"""
