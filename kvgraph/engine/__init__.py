"""The superstep loop, programs, aggregators, mutations and checkpoints."""
