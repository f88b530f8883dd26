"""Sums and products that keep their rounding error, for twice the precision of a double."""

from numba import float64
from numba.extending import intrinsic

from bellmark.core.compile import inline


@inline
def two_sum(a: float, b: float) -> tuple[float, float]:
    """Knuth: a + b exactly, as the rounded sum and the remainder."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


@intrinsic
def _fused(_, a, b, c):  # type: ignore[no-untyped-def]
    """a * b + c, rounded once."""
    return float64(float64, float64, float64), lambda _, builder, __, given: builder.fma(*given)


@inline
def two_product(a: float, b: float) -> tuple[float, float]:
    """a * b exactly, as the rounded product and the remainder."""
    product = a * b
    return product, _fused(a, b, -product)


@inline
def add_product(
    high: float, low: float, weight: float, x: float, x_low: float
) -> tuple[float, float]:
    """(high + low) + weight * (x + x_low)."""
    product, lost = two_product(weight, x)
    total, remainder = two_sum(high, product)
    return total, low + (remainder + lost + weight * x_low)


@inline
def divide(high: float, low: float, by: float, by_low: float) -> tuple[float, float]:
    """(high + low) / (by + by_low)."""
    quotient = (high + low) / by
    high, low = add_product(high, low, -quotient, by, by_low)
    return quotient, (high + low) / by
