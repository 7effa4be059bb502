"""Fuzzing of the project's own parsers: `make fuzz`.

A target takes any bytes, and raises only for a bug. `make test` replays each target's seeds, and the
inputs under findings/<target>/ that once showed a bug.
"""
