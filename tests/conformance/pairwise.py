"""Generates cases that cover every pair of choices.

A case maps each factor to one of its levels. A rule matches the cases that have one of its levels
for each factor that it names. A pair is covered by a case with an answer wherever there is one, so
that an expected error or a known failure never hides another choice.
"""

import os
import random
import zlib
from dataclasses import dataclass, field
from itertools import combinations, product

import pytest

ROUND_COUNT = int(os.environ.get("BELLMARK_CONFORMANCE_ROUNDS", "1"))
CANDIDATE_COUNT = 6


class Rule:
    """`text` is part of an error message, the cause of a known failure, or None."""

    def __init__(self, text=None, /, **levels):
        self.text = text
        self.levels = {
            factor: set(value) if isinstance(value, set | list) else {value}
            for factor, value in levels.items()
        }

    def matches(self, choices):
        return all(f in choices and choices[f] in levels for f, levels in self.levels.items())


class Case(dict):
    """Choices by factor, and the messages of which an error must contain one."""

    errors = ()
    seed = 0
    is_known_failure = False

    def __getattr__(self, factor):
        if factor not in self:
            raise AttributeError(factor)
        return self[factor]

    def get_id(self):
        return "-".join(str(level) for level in self.values() if level is not None)


@dataclass
class Matrix:
    factors: dict[str, list]
    inexpressible: list[Rule] = field(default_factory=list)  # the input cannot be written that way
    unsupported: list[Rule] = field(default_factory=list)
    known_failures: list[Rule] = field(default_factory=list)

    def exclude(self, factor, *levels):
        """The factor's other levels."""
        return set(self.factors[factor]) - set(levels)

    def restrict(self, factor, **conditions):
        """The factor is None exactly where one of the conditions is not met."""
        self.inexpressible.append(Rule(**{factor: None}, **conditions))
        for other, levels in Rule(**conditions).levels.items():
            outside = {factor: self.exclude(factor, None), other: self.exclude(other, *levels)}
            self.inexpressible.append(Rule(**outside))

    def complete_case(self, fixed, forbidden, rng, uncovered=()):
        """A case with the `fixed` choices that matches no `forbidden` rule, or None."""

        def narrow(domains):
            """Removes the levels that would complete a rule, until nothing changes."""
            is_changed = True
            while is_changed:
                is_changed = False
                for rule in forbidden:
                    undecided = [f for f, levels in rule.levels.items() if not domains[f] <= levels]
                    if not undecided:
                        return None
                    if len(undecided) == 1 and domains[f := undecided[0]] & rule.levels[f]:
                        domains[f] = domains[f] - rule.levels[f]
                        is_changed = True
            return domains

        def search(domains):
            if narrow(domains) is None:
                return None
            chosen = {f: next(iter(d)) for f, d in domains.items() if len(d) == 1}
            if not (open_factors := [f for f in domains if f not in chosen]):
                return Case(chosen)
            factor = rng.choice(open_factors)
            levels = [level for level in self.factors[factor] if level in domains[factor]]
            rng.shuffle(levels)
            levels.sort(
                key=lambda x: -sum(frozenset({(factor, x), c}) in uncovered for c in chosen.items())
            )
            return next(filter(None, (search(domains | {factor: {x}}) for x in levels)), None)

        return search({f: {fixed[f]} if f in fixed else set(x) for f, x in self.factors.items()})

    def generate_cases(self, round_index):
        rng = random.Random(round_index)
        choices = [[(f, level) for level in levels] for f, levels in self.factors.items()]
        pairs = [pair for a, b in combinations(choices, 2) for pair in product(a, b)]
        rng.shuffle(pairs)
        uncovered = set(map(frozenset, pairs))
        cases = []

        def list_new_pairs(case):
            return uncovered & set(map(frozenset, combinations(case.items(), 2)))

        def add_case(fixed, forbidden):
            if not (first := self.complete_case(fixed, forbidden, rng, uncovered)):
                return False
            others = [
                self.complete_case(fixed, forbidden, rng, uncovered)
                for _ in range(CANDIDATE_COUNT - 1)
            ]
            cases.append(max(first, *others, key=lambda case: len(list_new_pairs(case))))
            uncovered.difference_update(list_new_pairs(cases[-1]))
            return True

        rules = self.inexpressible + self.unsupported + self.known_failures
        tiers = [
            rules,
            *(self.inexpressible + x for x in (self.known_failures, self.unsupported, [])),
        ]
        for tier, forbidden in enumerate(tiers):
            for pair in pairs:
                if frozenset(pair) in uncovered:
                    add_case(dict(pair), forbidden)
            for rule in (self.unsupported + self.known_failures) * (tier == 0):
                outside = [
                    Rule(**{f: self.exclude(f, *levels)}) for f, levels in rule.levels.items()
                ]
                others = [other for other in rules if other is not rule]
                assert add_case({}, others + outside) or add_case(
                    {}, self.inexpressible + outside
                ), rule.levels
        for case in cases:
            case.errors = [rule.text for rule in self.unsupported if rule.matches(case)]
            case.is_known_failure = any(rule.matches(case) for rule in self.known_failures)
            case.seed = zlib.crc32(f"{round_index} {case.get_id()}".encode())
        return cases

    def list_parameters(self):
        """The cases of every round, as pytest parameters."""
        parameters = []
        for round_index in range(ROUND_COUNT):
            for case in self.generate_cases(round_index):
                causes = [rule.text for rule in self.known_failures if rule.matches(case)]
                marks = [
                    pytest.mark.xfail(reason=cause, strict=round_index == 0 and not case.errors)
                    for cause in causes[:1]
                ]
                parameters.append(
                    pytest.param(case, id=f"{round_index}-{case.get_id()}", marks=marks)
                )
        return parameters
