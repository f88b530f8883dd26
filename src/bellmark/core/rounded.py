"""Finds floats that differ only by rounding, such as 0.3 and 0.1 + 0.2."""

import numpy as np

from bellmark.core.arrays import Floats

_NOISE = 1e-13  # what a few thousand additions leave, as a share of their result


def representatives(values: Floats) -> Floats:
    """Each value, or the least of those that it cannot be told from."""
    finite = np.isfinite(values)
    distinct, position = np.unique(values[finite], return_inverse=True)
    # What is left when terms cancel is tiny beside the next size up, not beside itself.
    sizes = np.unique(np.abs(distinct))
    is_residue = (sizes[:-1] < np.minimum(100 * _NOISE * sizes[1:], 1e-9)) & (sizes[:-1] > 0)
    residue = sizes[:-1][is_residue].max(initial=0.0)
    distinct = np.where(np.abs(distinct) <= residue, 0.0, distinct)
    low, high = distinct[:-1], distinct[1:]
    is_close = (high - low <= _NOISE * np.abs(high)) & (high - low < 1e-3)
    is_new = np.append(True, ~is_close)[: len(distinct)]
    found = values.copy()
    found[finite] = distinct[is_new][np.cumsum(is_new) - 1][position]
    return found
