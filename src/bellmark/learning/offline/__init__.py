"""Other policies than the one that made a log."""
