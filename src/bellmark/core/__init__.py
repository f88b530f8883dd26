"""Errors, limits, compilation, threads and progress: what every other layer stands on."""
