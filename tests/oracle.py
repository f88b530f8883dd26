"""Exact answers by brute force over every deterministic policy, in fractions.

A model is {state: {action: [(probability, next_state, reward)]}}, with states 0 to n - 1.
"""

import math
from fractions import Fraction
from itertools import product

import polars as pl

import bellmark as bm


def build(model):
    rows = [
        (state, action, target, float(chance), float(reward))
        for state, actions in model.items()
        for action, outcomes in actions.items()
        for chance, target, reward in outcomes
    ]
    names = ["state", "action", "next_state", "probability", "reward"]
    return bm.MDP.from_table(pl.DataFrame(rows, schema=names, orient="row"))


def gauss(matrix, right):
    rows = [[*map(Fraction, row), Fraction(b)] for row, b in zip(matrix, right, strict=True)]
    for i in range(len(rows)):
        pivot = next(k for k in range(i, len(rows)) if rows[k][i])
        rows[i], rows[pivot] = rows[pivot], rows[i]
        rows[i] = [x / rows[i][i] for x in rows[i]]
        for k, row in enumerate(rows):
            if k != i and row[i]:
                rows[k] = [x - row[i] * y for x, y in zip(row, rows[i], strict=True)]
    return [row[-1] for row in rows]


class Chain:
    def __init__(self, model, policy):
        self.n = n = len(model)
        self.p, self.r = [[Fraction(0)] * n for _ in range(n)], [Fraction(0)] * n
        for state, actions in model.items():
            if not actions:
                self.p[state][state] = Fraction(1)
                continue
            mix = policy[state] if isinstance(policy[state], dict) else {policy[state]: 1}
            for action, weight in mix.items():
                for chance, target, reward in actions[action]:
                    self.p[state][target] += Fraction(weight) * chance
                    self.r[state] += Fraction(weight) * chance * Fraction(reward)
        self.reach = [{s} for s in range(n)]
        for _ in range(n):
            self.reach = [
                {t for s in seen for t in range(n) if self.p[s][t]} | seen for seen in self.reach
            ]
        closed = {
            frozenset(seen)
            for s, seen in enumerate(self.reach)
            if all(s in self.reach[t] for t in seen)
        }
        self.classes = [sorted(members) for members in closed]

    def solve(self, reward, discount=1, fixed=None):
        fixed, states = fixed or {}, range(self.n)
        matrix = [
            [(s == t) - (s not in fixed) * discount * self.p[s][t] for t in states] for s in states
        ]
        return gauss(matrix, [fixed.get(s, reward[s]) for s in states])

    def long_run_mean(self, reward):
        means = {}
        for members in self.classes:
            balance = [[self.p[s][t] - (s == t) for s in members] for t in members[1:]]
            shares = gauss([[1] * len(members), *balance], [1] + [0] * len(balance))
            means |= dict.fromkeys(
                members, sum(x * reward[s] for x, s in zip(shares, members, strict=True))
            )
        return self.solve([0] * self.n, 1, means)

    def gain(self):
        return self.long_run_mean(self.r)

    def bias(self):
        excess = [r - g for r, g in zip(self.r, self.gain(), strict=True)]
        relative = self.solve(excess, 1, {members[0]: 0 for members in self.classes})
        return [h - mean for h, mean in zip(relative, self.long_run_mean(relative), strict=True)]

    def total(self):
        """None where the total is undefined."""
        gain, values = self.gain(), []
        finite = self.solve(self.r, 1, {s: 0 for members in self.classes for s in members})
        for state in range(self.n):
            paid = [
                m for m in self.classes if m[0] in self.reach[state] and any(self.r[s] for s in m)
            ]
            signs = {(gain[m[0]] > 0) - (gain[m[0]] < 0) for m in paid}
            undefined = 0 in signs or len(signs) > 1
            values.append(None if undefined else math.inf * signs.pop() if signs else finite[state])
        return values

    def values(self, discount=1, average=False):
        if average:
            return self.gain()
        return self.total() if discount == 1 else self.solve(self.r, Fraction(discount))


def every_policy(model):
    return [
        dict(enumerate(picks)) for picks in product(*(list(a) or [None] for a in model.values()))
    ]


def optimum(model, minimize=False, **criterion):
    """The best defined value of each state, and whether any policy's is undefined anywhere."""
    table = [Chain(model, policy).values(**criterion) for policy in every_policy(model)]
    pick = min if minimize else max
    best = [
        pick((v for v in column if v is not None), default=None)
        for column in zip(*table, strict=True)
    ]
    return best, any(None in values for values in table)
