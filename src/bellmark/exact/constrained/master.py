"""The master program: the best mixture of the columns found so far, within the budgets.

It has a row for each budget and one that makes the policies' shares sum to 1. The revised simplex
method runs on integers, so no tolerance depends on the scales of the rewards. Ties in the ratio
test are broken lexicographically, as if each budget were infinitesimally larger.
"""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from bellmark.core.arrays import Floats


class Mixture(NamedTuple):
    is_feasible: bool  # if not, it is the mixture whose largest excess is least
    shares: Floats  # by column
    prices: Floats  # by budget
    direction: Floats | None = None  # shares of rays that raise the objective without bound


def _to_integers(numbers: list[float]) -> tuple[Any, int]:
    """Numerators over a common denominator."""
    ratios = [number.as_integer_ratio() for number in numbers]
    denominator = max(own for _, own in ratios)
    return np.array([top * (denominator // own) for top, own in ratios], object), denominator


class MasterProgram:
    """Variables are the slacks, the largest excess in multiples of `units`, and the columns."""

    def __init__(self, budgets: Floats, units: Floats, first_totals: Floats) -> None:
        count = self._excess_index = len(budgets)
        self._right_side, self._denominator = _to_integers([*budgets.tolist(), 1.0])
        self._matrix = np.empty((0, count + 2), object)  # [variable, objective and then rows]
        self._scales: list[int] = []
        for slack_entries in np.eye(count, count + 2, 1):
            self._add_variable(slack_entries.tolist())
        self._add_variable([0.0, *(-units).tolist(), 0.0])
        self.add_column(first_totals, is_ray=False)
        self._basis = list(range(count + 1))
        self._adjugate = np.eye(count + 1, dtype=int).astype(object)
        self._determinant = 1
        self._pivot(count, count + 1)
        slacks = (self._adjugate @ self._right_side)[:count]
        excess, row = max(
            (-slack / Fraction(unit), row)
            for row, (slack, unit) in enumerate(zip(slacks, units.tolist(), strict=True))
        )
        if excess > 0:
            self._pivot(row, self._excess_index)

    def _add_variable(self, entries: list[float]) -> None:
        integers, scale = _to_integers(entries)
        self._matrix = np.vstack([self._matrix, integers])
        self._scales.append(scale)

    def add_column(self, totals: Floats, is_ray: bool) -> None:
        """`totals` has the objective, and then each cost."""
        self._add_variable([*totals.tolist(), 0.0 if is_ray else 1.0])

    def _pivot(self, row: int, variable: int) -> None:
        """Bareiss's update, whose division is exact."""
        column = self._adjugate @ self._matrix[variable, 1:]
        pivot, pivot_row = column[row], self._adjugate[row]
        adjugate = (pivot * self._adjugate - np.outer(column, pivot_row)) // self._determinant
        adjugate[row] = pivot_row
        self._adjugate = adjugate if pivot > 0 else -adjugate
        self._determinant = abs(pivot)
        self._basis[row] = variable

    def _to_shares(self, basic_values: Any, denominator: int) -> Floats:
        values = np.zeros(len(self._scales))
        for variable, value in zip(self._basis, basic_values, strict=True):
            if variable > self._excess_index:
                values[variable] = value * self._scales[variable] / denominator
        return values[self._excess_index + 1 :]

    def solve(self) -> Mixture:
        """Continues from the last basis."""
        while True:
            is_feasible = self._excess_index not in self._basis
            objective = self._matrix[:, 0] * is_feasible
            objective[self._excess_index] = -self._scales[self._excess_index] * (not is_feasible)
            duals = objective[self._basis] @ self._adjugate
            reduced = objective * self._determinant - self._matrix[:, 1:] @ duals
            reduced[self._excess_index] = 0
            values = self._adjugate @ self._right_side
            improving = np.flatnonzero(reduced > 0).tolist()
            if not improving:
                shares = self._to_shares(values, self._determinant * self._denominator)
                prices = np.array([dual / self._determinant for dual in duals[:-1]])
                return Mixture(is_feasible, shares, prices)
            entering = max(
                improving, key=lambda j: reduced[j].bit_length() - self._scales[j].bit_length()
            )
            column = self._adjugate @ self._matrix[entering, 1:]
            if not (rows := np.flatnonzero(column > 0).tolist()):
                shares = self._to_shares(values, self._determinant * self._denominator)
                direction = self._to_shares(-column, self._determinant * self._scales[entering])
                if entering > self._excess_index:
                    direction[entering - self._excess_index - 1] = 1.0
                return Mixture(True, shares, np.zeros(self._excess_index), direction)
            for key in values, *self._adjugate.T:
                ratios = {row: Fraction(key[row], column[row]) for row in rows}
                smallest = min(ratios.values())
                if len(rows := [row for row in rows if ratios[row] == smallest]) == 1:
                    break
            self._pivot(rows[0], entering)
