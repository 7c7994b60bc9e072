"""How many examples a property test draws. `make test` draws a few, and `make test-long` draws them all."""

import os

#: Under KVGRAPH_QUICK, a test draws one in this many of its examples.
QUICK_DIVISOR = 5


def examples(count):
    """Return `max_examples` for a test with `@given`. Hypothesis marks such tests for `make test-long`."""
    return count // QUICK_DIVISOR if os.environ.get("KVGRAPH_QUICK") else count
