"""The small-frontier loop: many supersteps in one compiled call, while each has little to do.

An ordinary superstep costs a millisecond or so of Python, however few vertices are active. Here messages
stay in one thread's send buffers, and compiled code delivers them, folds the aggregators and wakes the
sleepers. Vertices and messages come in the ordinary order, so the results have the same bits.

The program's own kernel is the ordinary one. It asks `stepping.advance` for each next span of vertices.
That function knows no types, so it is compiled once for all programs.
"""
