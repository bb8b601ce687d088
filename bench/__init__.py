"""Benchmarks. Each module whose name has no leading underscore is a section, with a `run(bench)` function."""
