"""The last resort: policy iteration in long decimals or exact fractions, by state elimination.

It serves models whose episodes are so long that even compensated residuals prove nothing, and
those with a loop whose gains and losses cancel.
"""

import decimal
import heapq
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from bellmark.core import progress
from bellmark.core.arrays import ROUNDOFF, Floats, Ints, largest
from bellmark.exact.proof.bounds import Answer
from bellmark.exact.proof.end_components import made_proper
from bellmark.exact.proof.problem import Problem
from bellmark.model.graph import NeverEnds

Row = tuple[Any, dict[int, Any]]  # a reward, and the discounted chance of each target

BUDGET = 60_000_000  # multiplications of short numbers
_DIGITS = (80, 320, 1280, 5120)


class TooCostly(Exception):
    """The budget of arithmetic is spent."""


class _Arithmetic:
    """A problem's rows in one type of number, and the work left to spend on them."""

    def __init__(self, problem: Problem, number: Any, budget: float, leak: Any = None) -> None:
        self.n = problem.n_states
        self.number = number
        self.budget = budget
        # In fractions loops may cancel, and a reward that was taken for 0 must not tip them.
        self._are_bets_fair = number is Fraction
        self.first_pair = problem.dynamics.first_pair.tolist()
        self._spend(10 * len(problem.dynamics.row) * problem.widest)
        self.rows = list(
            self._rows(problem, number(problem.discount) if leak is None else 1 - leak)
        )

    def _spend(self, work: float) -> None:
        self.budget -= work
        if self.budget < 0:
            raise TooCostly

    def _rows(self, problem: Problem, discount: Any) -> Iterator[Row]:
        (d, outcome_reward, weights, scale), origin, place = problem.provenance()
        number = self.number
        for own, base in zip(problem.dynamics.reward.tolist(), origin.tolist(), strict=True):
            if base < 0:
                yield number(own), {self.n: number(1)}
                continue
            pairs = range(*d.first_pair[base : base + 2]) if len(weights) else [base]
            mix = {pair: number(float(weights[pair]) if len(weights) else 1) for pair in pairs}
            reward = number(0)
            row = {self.n: 1 - discount} if discount != 1 else {}
            mixed = sum(mix.values())
            for pair in filter(mix.__getitem__, mix):
                span = slice(*d.first_outcome[d.row[pair] : d.row[pair] + 2])
                chances = [number(p) for p in d.probability[span].tolist()]
                share = mix[pair] / mixed / sum(chances)
                by_outcome = len(outcome_reward) and not np.isnan(outcome_reward[span.start])
                by_outcome = by_outcome and (d.reward[pair] or not self._are_bets_fair)
                paid = (
                    outcome_reward[span].tolist()
                    if by_outcome
                    else [float(d.reward[pair])] * len(chances)
                )
                for target, chance, pay in zip(
                    place[d.target[span]].tolist(), chances, paid, strict=True
                ):
                    reward += share * chance * number(pay)
                    row[target] = row.get(target, 0) + discount * share * chance
            yield reward * number(scale), row

    def _cost(self, sample: Any) -> float:
        if isinstance(sample, Fraction):
            return 8 * (1 + (sample.denominator.bit_length() / 1500) ** 2)
        return 1 + (decimal.getcontext().prec / 150) ** 2

    def eliminate(self, choice: list[int]) -> list[tuple[int, Any, dict[int, Any], dict[int, Any]]]:
        """Remove states in Markowitz's order. Each gives its pivot, inflows and scaled outflows."""
        out = {
            s: dict(self.rows[pair][1]) if pair >= 0 else {self.n: self.number(1)}
            for s, pair in enumerate(choice)
        }
        into: dict[int, set[int]] = {state: set() for state in range(self.n + 1)}
        for state, row in out.items():
            row.pop(state, None)
            for target in row:
                into[target].add(state)
        queue = sorted((len(out[s]) * len(into[s]), s) for s in out)
        steps = []
        while queue:
            guess, state = heapq.heappop(queue)
            if (cost := len(out[state]) * len(into[state])) > guess:
                heapq.heappush(queue, (cost, state))
                continue
            row = out.pop(state)
            if not (pivot := sum(row.values())):
                raise NeverEnds(state)
            self._spend((cost + 20) * self._cost(pivot))
            row = {target: chance / pivot for target, chance in row.items()}
            inflow = {before: out[before].pop(state) for before in into[state]}
            for before, weight in inflow.items():
                theirs = out[before]
                for target, chance in row.items():
                    theirs[target] = theirs.get(target, 0) + weight * chance
                theirs.pop(before, None)
            for target in row:
                into[target].update(inflow)
                into[target] -= {state, target}
            steps.append((state, pivot, inflow, row))
        return steps

    def evaluate(self, choice: list[int], nudge: Any) -> list[Any]:
        progress.report("Solving in extended precision", 1 - self.budget / BUDGET)
        x = [self.rows[pair][0] + nudge if pair >= 0 else self.number(0) for pair in [*choice, -1]]
        steps = self.eliminate(choice)
        for state, pivot, inflow, _ in steps:
            x[state] /= pivot
            for before, weight in inflow.items():
                x[before] += weight * x[state]
        for state, _, _, row in reversed(steps):
            x[state] += sum(chance * x[target] for target, chance in row.items())
        return x

    def advantage(self, state: int, pair: int, values: list[Any]) -> Any:
        reward, row = self.rows[pair]
        self._spend(len(row) * self._cost(values[state]))
        return (
            reward + sum(chance * values[target] for target, chance in row.items()) - values[state]
        )

    def optimise(self, choice: list[int], nudge: Any) -> list[Any]:
        """Improve `choice` in place, with `nudge` paid on each step, until TU - U <= -nudge / 2."""
        while True:
            values = self.evaluate(choice, nudge)
            moved = False
            if nudge and max(map(abs, values)) > nudge * 10 ** (decimal.getcontext().prec - 15):
                raise decimal.Inexact
            for state in range(self.n):
                pairs = range(self.first_pair[state], self.first_pair[state + 1])
                gain, pair = max(
                    ((self.advantage(state, p, values), p) for p in pairs), default=(-nudge, -1)
                )
                if gain > -nudge / 2:
                    if pair == choice[state]:
                        raise decimal.Inexact
                    choice[state] = pair
                    moved = True
            if not moved:
                return values


def _ending(problem: Problem, choice: Ints) -> list[int]:
    if problem.discount == 1:
        choice = made_proper(problem.graph, choice)
    return list(choice.tolist())


def _answer(values: list[Any], choice: list[int], errors: list[Any]) -> Answer:
    rounded = np.array([float(v) if abs(v) < 2**1023 else np.nan for v in values])
    is_inexact = np.array([bool(v or e) for v, e in zip(values, errors, strict=True)])
    error = np.array([float(e) for e in errors]) * 1.001 + 4 * ROUNDOFF * np.abs(rounded)
    error = np.nan_to_num(error, nan=np.inf, posinf=np.inf) + 5e-324 * is_inexact
    return Answer.of(rounded, np.array(choice, np.int32), error)


def in_fractions(problem: Problem, choice: Ints, budget: float = BUDGET) -> Answer:
    """The best of the policies that end. Raises NeverEnds if a loop turns out to gain."""
    chosen = _ending(problem, choice)
    numbers = _Arithmetic(problem, Fraction, budget)
    values = numbers.optimise(chosen, Fraction(0))
    errors = [Fraction(0)] * len(values)
    if problem.largest_reward_error:  # what the policy may earn of the rewards taken for 0
        doubts = problem.reward_error.tolist()
        numbers.rows = [
            (Fraction(e), row) for e, (_, row) in zip(doubts, numbers.rows, strict=True)
        ]
        errors = numbers.evaluate(chosen, Fraction(0))
    return _answer(values, chosen, errors)


def in_decimals(
    problem: Problem, choice: Ints, vanishing: bool = False, budget: float = BUDGET
) -> Iterator[Answer]:
    """Ever tighter answers. With `vanishing`, they are (1 - discount) v as that nears 1."""
    chosen = list(choice.tolist()) if vanishing else _ending(problem, choice)
    unit = Decimal(
        largest(problem.dynamics.reward[choice[choice >= 0]])
        or largest(problem.dynamics.reward)
        or 1
    )
    for digits in _DIGITS:
        with decimal.localcontext(decimal.Context(prec=digits)):
            nudge = unit / 10 ** (digits // 2)
            leak = Decimal(10) ** (-digits // 3) if vanishing else None
            numbers = _Arithmetic(problem, Decimal, budget, leak)
            try:
                upper = numbers.optimise(chosen, nudge)
                lower = numbers.evaluate(chosen, -nudge)
            except decimal.Inexact:
                continue
            finally:
                budget = numbers.budget
            if max(map(abs, lower)) > nudge * 10 ** (digits - 15) or any(
                numbers.advantage(state, pair, lower) < nudge / 2
                for state, pair in enumerate(chosen)
                if pair >= 0
            ):
                continue
            bounds = [(a * (leak or 1), b * (leak or 1)) for a, b in zip(lower, upper, strict=True)]
            middles = [(a + b) / 2 for a, b in bounds]
            answer = _answer(middles, chosen, [(b - a) / 2 for a, b in bounds])
        yield answer


def visits_in_decimals(chain: Problem, choice: Ints, start: Floats) -> list[Decimal]:
    """Expected visits. Nothing is subtracted, so a few spare digits are enough at any stiffness."""
    with decimal.localcontext(decimal.Context(prec=40)):
        steps = _Arithmetic(chain, Decimal, BUDGET).eliminate(choice.tolist())
        x = [Decimal(mass) for mass in [*start.tolist(), 0.0]]
        for state, _, _, row in steps:
            for target, chance in row.items():
                x[target] += chance * x[state]
        for state, pivot, inflow, _ in reversed(steps):
            x[state] = (
                x[state] + sum(weight * x[before] for before, weight in inflow.items())
            ) / pivot
    return x[:-1]
