"""Compares an estimate with the reference's values."""

import numpy as np

from conformance.interfaces import assert_close, parse_number

CONFIDENCE = 1 - 1e-5  # so that a correct interval almost never misses
MAX_ERROR = 0.2  # of the scale, so that no interval passes by being useless
ROUNDING = 1e-9


def read_estimates(report, labelling):
    """Value, low and high, as an array with a row for each state and a last one for the start."""
    start = [report.get("start_value"), *(report.get("start_interval") or [None, None])]
    states = labelling.read_rows(report["rows"], "value", "low", "high")
    return np.vstack([states, list(map(parse_number, start))])


def assert_covers(estimates, expected, scale, has_intervals=True):
    value, low, high = np.transpose(estimates)
    assert_close(value, expected, MAX_ERROR * scale)
    if has_intervals:
        is_covered = (low - ROUNDING <= expected) & (expected <= high + ROUNDING)
        assert is_covered.all(), f"{expected} is outside {low} to {high}"
        assert (high - low <= 20 * MAX_ERROR * scale).all(), f"{low} to {high} is too wide"


def assert_equivalent(estimates, other):
    """The same estimates, up to the random assignment of episodes to folds and groups."""
    width, other_width = (np.diff(x[:, 1:])[:, 0] for x in (estimates, other))
    assert_close(estimates[:, 0], other[:, 0], np.nan_to_num(0.2 * width, nan=np.inf) + ROUNDING)
    assert_close(width, other_width, 0.3 * width + ROUNDING)
