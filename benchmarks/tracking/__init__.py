"""Importing the modules of loops registers them in `LOOPS`."""

from benchmarks.tracking import kernel_loops, linear_loops, structured_loops  # noqa: F401
