"""The benchmark harness: `python -m benchmarks --help`. docs/benchmarks.md has the method and figures."""
