"""BiCGSTAB. It only proposes values, so its sums may be taken in whatever order is fastest."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from bellmark.core.arrays import Floats
from bellmark.core.compile import size_bits, summing_kernel

# apply(vector, solved, image) solves roughly for `vector`, and multiplies what it found.
Apply = Callable[[Floats, Floats, Floats], None]


@summing_kernel
def inner_products(a: Floats, b: Floats) -> tuple[float, float]:
    """a.b and a.a. Unlike a threaded BLAS, it gives the same result on any number of cores."""
    mixed = square = 0.0
    for i in range(len(a)):
        mixed += a[i] * b[i]
        square += a[i] * a[i]
    return mixed, square


@summing_kernel
def _step(
    size: float, direction: Floats, image: Floats, x: Floats, residual: Floats, shadow: Floats
) -> tuple[float, float]:
    """Move x and its residual. Returns its largest entry, and its product with `shadow`."""
    worst = 0
    product = 0.0
    for i in range(len(x)):
        x[i] += size * direction[i]
        residual[i] = left = residual[i] - size * image[i]
        worst = max(worst, size_bits(left))
        product += left * shadow[i]
    return np.int64(worst).view(np.float64), product


@summing_kernel
def _turn(search: Floats, residual: Floats, image: Floats, beta: float, omega: float) -> None:
    for i in range(len(search)):
        search[i] = residual[i] + beta * (search[i] - omega * image[i])


def bicgstab(apply: Apply, x: Floats, residual: Floats, scratch: Floats) -> Iterator[float]:
    """Improve x in place, and yield the largest residual after each `apply`, until a breakdown.

    The first step is a plain one, which is all that an exact preconditioner needs.
    """
    solved, image, second, shadow, search = scratch
    apply(residual, solved, image)
    yield _step(1.0, solved, image, x, residual, image)[0]
    shadow[:] = search[:] = residual
    rho = inner_products(shadow, residual)[0]
    while True:
        apply(search, solved, image)
        along = inner_products(shadow, image)[0]
        if not (along and rho and math.isfinite(alpha := rho / along)):
            return
        yield _step(alpha, solved, image, x, residual, shadow)[0]
        apply(residual, solved, second)
        mixed, square = inner_products(second, residual)
        if not (square and (omega := mixed / square) and math.isfinite(omega)):
            return
        worst, new_rho = _step(omega, solved, second, x, residual, shadow)
        yield worst
        _turn(search, residual, image, new_rho / rho * (alpha / omega), omega)
        rho = new_rho


def gcr(apply: Apply, x: Floats, residual: Floats, most: int) -> Iterator[float]:
    """The same by generalised conjugate residuals, which keeps up to `most` directions.

    Each step is dearer, but none is lost to rounding where a few errors are far the slowest.
    """
    directions: list[tuple[Floats, Floats]] = []
    for _ in range(most):
        solved, image = np.empty((2, len(x)))
        apply(residual, solved, image)
        for earlier, its_image in directions * 2:  # twice is enough, however much cancels
            share = inner_products(its_image, image)[0]
            solved -= share * earlier
            image -= share * its_image
        if not 0 < (size := math.sqrt(inner_products(image, image)[1])) < math.inf:
            return
        directions.append((solved / size, image / size))
        yield _step(inner_products(image, residual)[0] / size**2, solved, image, x, residual, x)[0]
