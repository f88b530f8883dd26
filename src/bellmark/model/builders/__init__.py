"""The ways in: arrays, functions and tables, all through one set of checks."""
