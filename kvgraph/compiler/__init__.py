"""All that imports Numba: kernels and their cache, and the compiler of users' functions.

The rest of kvgraph writes its inner loops with `kernels`, declares `v` and `e` with `members`, and hands a
user's function to `usercode`. Machine code is made by `codegen`, and kept by `cache` under a `fingerprint` of
what went into it.

Numba reads Python loosely: `2 ** -1` is 0, an unbound variable is 0, integers wrap around, and one that
meets a float loses digits. So users' functions go through a pipeline of their own (`pipeline`), which works
on Numba's intermediate representation and needs no source text:

1. `translation` makes that representation from the `bytecode`, alike on every Python.
2. `inlining` puts closures, generator expressions and the `loops` that consume them into the function.
3. `time_constants` evaluates the times that the function writes out, and `time_origins` guards arithmetic
   on them. `bindings` checks each read of a variable that may be unbound.
4. `inference` types the function. It widens narrow numbers as they are read, and replaces each operation
   that has a rule (`rules`) with a call. The rules are in `scalars`, `functions`, `containers`, `arrays`,
   `reductions`, `vector_algebra` and `times`.
5. `lowering` checks the conversions that Numba makes unasked.

What fails on the way is put into plain words by the tables in `advice`.

Kernels, inlined helpers and helpers that users compile themselves follow Numba's rules.
"""
