"""Translates the library's support table into rules over a matrix's factors.

A condition is a list of alternatives, each a mapping from factors to the levels that satisfy it.
The empty list is never true, and `ALWAYS` is always true.
"""

import random
from functools import reduce

from bellmark.query.support import RULES
from conformance.pairwise import Rule

ALWAYS = [{}]


def select_levels(**levels):
    """The condition that each factor has one of these levels."""
    return [Rule(**levels).levels]


def intersect_conditions(first, second):
    alternatives = (
        one | other | {factor: one[factor] & other[factor] for factor in one.keys() & other.keys()}
        for one in first
        for other in second
    )
    return [levels for levels in alternatives if all(levels.values())]


def negate_condition(matrix, condition):
    complements = (
        [{factor: matrix.exclude(factor, *own)} for factor, own in levels.items()]
        for levels in condition
    )
    return reduce(intersect_conditions, complements, ALWAYS)


def derive_rules(matrix, conditions):
    """The errors in `RULES` that a case can express. `conditions` has one for each feature."""

    def unite_features(features):
        """Alternatives on a single factor are merged, which keeps the rules few."""
        merged, others = {}, []
        for levels in (x for feature in features for x in conditions.get(feature, ())):
            if len(levels) == 1:
                ((factor, own),) = levels.items()
                merged[factor] = merged.get(factor, set()) | own
            else:
                others.append(levels)
        return [{factor: own} for factor, own in merged.items()] + others

    def is_expressible(levels):
        outside = [Rule(**{factor: matrix.exclude(factor, *own)}) for factor, own in levels.items()]
        return matrix.complete_case({}, matrix.inexpressible + outside, random.Random(0))

    return [
        Rule(rule.reason, **levels)
        for rule in RULES
        if rule.is_error
        for levels in reduce(
            intersect_conditions,
            map(unite_features, rule.when),
            negate_condition(matrix, unite_features(rule.unless)),
        )
        if is_expressible(levels)
    ]
