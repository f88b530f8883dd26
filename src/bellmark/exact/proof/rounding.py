"""Allowances for rounding, by the usual analysis of a dot product.

A row of k outcomes costs k roundings to sum. Its stored probabilities may sum to 2k roundings more
or less than 1, and the truth is that of the row scaled to sum to exactly 1.
"""

from bellmark.core.arrays import ROUNDOFF, Floats
from bellmark.core.compile import inline

UP = 1 + 16 * ROUNDOFF  # covers the few roundings in working out a bound
TINY = 1e-300  # covers products that underflow


def of_backup[Size: (float, Floats)](widest: int, magnitude: Size) -> Size:
    """For any state's change in a backup, where no value or change exceeds `magnitude`."""
    return (3 * widest + 16) * ROUNDOFF * magnitude + 1e-320 * (magnitude > 0)


@inline
def of_row(width: int, size: float) -> float:
    """For one row, whose terms add up to `size` in absolute value."""
    return (3 * width + 12) * ROUNDOFF * size + TINY


@inline
def of_compensated_row(width: int, size: float) -> float:
    """The same in twice the precision."""
    return 8 * ((width + 4) * ROUNDOFF) ** 2 * size + (TINY if size else 0.0)
