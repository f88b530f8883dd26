"""The support table: every combination of options that raises an error or adds a note.

A call is described by a set of features. Each parameter that differs from its default is a feature,
so `discount` means a discount below 1. The other features are the function's name, the kind of
source, `method=NAME`, and `start` for a model that has a start. A combination that matches no rule
is supported. docs/support.md and the conformance suite's expected errors derive from `RULES`.
"""

from collections.abc import Set
from functools import lru_cache
from typing import NamedTuple

STORED, IMPLICIT, SIMULATOR, ENVIRONMENT, LOG = SOURCE_KINDS = (
    "stored model",
    "implicit model",
    "simulator",
    "environment",
    "log",
)
SOLVER_NAMES = (
    "auto",
    "value_iteration",
    "gauss_seidel",
    "policy_iteration",
    "modified_policy_iteration",
    "linear_programming",
)
VALUE_ITERATION = "method=value_iteration"
OTHER_SOLVERS = tuple(f"method={name}" for name in SOLVER_NAMES[2:])
MONTE_CARLO, MONTE_CARLO_VARIANT, TD, BATCH_TD, IMPORTANCE_SAMPLING, DOUBLY_ROBUST = ESTIMATORS = (
    "method=MonteCarlo()",
    "method=MonteCarlo(...)",  # with an argument that differs from its default
    "method=TD(...)",
    "method=BatchTD()",
    "method=ImportanceSampling(...)",
    "method=DoublyRobust(...)",
)

_EXACT = ("solve", "evaluate")
_MODELS = (STORED, IMPLICIT)
_STEPPERS = (SIMULATOR, ENVIRONMENT)
_GOALS = ("reach", "until")
_REWEIGHTING = (IMPORTANCE_SAMPLING, DOUBLY_ROBUST)
_OTHER_POLICY = ("policy", "target")
_REQUIRES_STORAGE = "requires stored transitions, but the model has store=False"


class Rule(NamedTuple):
    """Matches a call that has a feature from each group in `when`, and none from `unless`.

    The message is the call with the matching parameters, then `reason`, then `remedy`. If
    `is_error` is False, the call is accepted and the message is a note on its result.
    """

    when: tuple[tuple[str, ...], ...]
    unless: tuple[str, ...]
    reason: str
    remedy: str
    is_error: bool

    def matches(self, features: Set[str]) -> bool:
        """Whether the rule applies to a call with these features."""
        return features.isdisjoint(self.unless) and not any(map(features.isdisjoint, self.when))


def _define_rule(
    *when: str | tuple[str, ...],
    unless: tuple[str, ...] = (),
    reason: str,
    remedy: str,
    is_error: bool = True,
) -> Rule:
    groups = tuple((group,) if isinstance(group, str) else group for group in when)
    return Rule(groups, unless, reason, remedy, is_error)


# The first group of each rule names the functions that it applies to.
RULES = (
    # Criteria and transforms
    _define_rule(
        _EXACT,
        "average",
        ("discount", "horizon"),
        reason="combines average reward with a discount or a horizon",
        remedy="use one criterion",
    ),
    _define_rule(
        _EXACT,
        "avoid",
        unless=_GOALS,
        reason="requires reach= or until=",
        remedy="for the least probability of entering those states, use reach= with minimize=True",
    ),
    _define_rule(
        _EXACT,
        "reach",
        "until",
        reason="has two goals",
        remedy="use reach= for the probability of reaching a goal, or until= for the reward",
    ),
    _define_rule(
        (*_EXACT, "estimate", "compare"),
        "reach",
        ("reward", "terminal_reward"),
        reason="computes a probability, so rewards do not apply",
        remedy="omit reach= or the reward",
    ),
    _define_rule(
        _EXACT,
        "reach",
        "average",
        reason="computes a probability, which has no average per step",
        remedy="omit average=; analyze() gives long-run fractions of time",
    ),
    _define_rule(
        _EXACT,
        "until",
        ("discount", "horizon", "terminal_reward", "average"),
        reason="requires the total reward criterion",
        remedy="omit until= or the other option",
    ),
    _define_rule(
        ("estimate", "simulate"),
        "terminal_reward",
        unless=_MODELS,
        reason="requires a model as its source",
        remedy="include the terminal reward in the last step's reward",
    ),
    _define_rule(
        "simulate",
        "horizon",
        unless=_MODELS,
        reason="requires a model as its source",
        remedy="truncate episodes with max_steps=, and pass horizon= to estimate()",
    ),
    _define_rule(
        (*_EXACT, "estimate", "simulate"),
        "terminal_reward",
        unless=("horizon",),
        reason="requires a horizon",
        remedy="pass horizon=",
    ),
    _define_rule(
        ("estimate", "simulate", "compare"),
        "reward",
        _STEPPERS,
        reason="selects a named reward, but a simulator or an environment has only one",
        remedy="omit reward=",
    ),
    # Operators
    _define_rule(
        "solve",
        "temperature",
        (*_GOALS, "subject_to"),
        reason="combines logit choice with a goal or a budget",
        remedy="omit one of these options",
    ),
    _define_rule(
        "solve",
        "temperature",
        unless=("discount", "horizon"),
        reason="requires a discount below 1 or a horizon",
        remedy="pass discount= or horizon=, without average=",
    ),
    _define_rule(
        "solve",
        "subject_to",
        _GOALS,
        reason="combines a budget with a goal",
        remedy="make the goal states terminal, and express the objective as a named reward",
    ),
    # Implicit models
    _define_rule(
        (*_EXACT, "estimate"),
        IMPLICIT,
        (*_GOALS, "subject_to"),
        reason=_REQUIRES_STORAGE,
        remedy="build it with store=True",
    ),
    _define_rule(
        _EXACT,
        IMPLICIT,
        OTHER_SOLVERS,
        reason=_REQUIRES_STORAGE,
        remedy='build it with store=True, or use method="auto" or "value_iteration"',
    ),
    _define_rule(
        _EXACT,
        IMPLICIT,
        unless=("discount", "horizon", "average"),
        reason=f"for the total reward {_REQUIRES_STORAGE}",
        remedy="build it with store=True, or pass discount=, horizon= or average=True",
    ),
    _define_rule(
        "analyze",
        IMPLICIT,
        unless=("horizon",),
        reason=f"without a horizon {_REQUIRES_STORAGE}",
        remedy="build it with store=True, or pass horizon=",
    ),
    _define_rule(
        "estimate",
        IMPLICIT,
        "runs",
        unless=("truth", "discount", "horizon"),
        reason=f"needs the exact total reward, which {_REQUIRES_STORAGE}",
        remedy="build it with store=True, or pass truth=",
    ),
    _define_rule(
        "solve",
        "subject_to",
        unless=("start",),
        reason="limits expected costs from the start, but the model has no start",
        remedy="build it with start= (--start), or use mdp.with_start()",
    ),
    # Solver settings
    _define_rule(
        _EXACT,
        "horizon",
        OTHER_SOLVERS,
        reason="has a horizon, which is solved by backward induction",
        remedy="omit method=",
    ),
    _define_rule(
        "solve",
        "temperature",
        (VALUE_ITERATION, *OTHER_SOLVERS),
        unless=("horizon",),
        reason="has a temperature, which is solved by Newton's method",
        remedy="omit method=",
    ),
    _define_rule(
        _EXACT,
        "initial",
        unless=("discount",),
        reason="requires a discount below 1",
        remedy="omit initial=",
    ),
    _define_rule(
        _EXACT,
        "initial",
        "horizon",
        reason="did not use initial=",
        remedy="backward induction starts from the terminal reward",
        is_error=False,
    ),
    _define_rule(
        _EXACT,
        STORED,
        ("executor", "checkpoint"),
        reason="was solved here, with no executor and no checkpoint, as the model is stored",
        remedy="they apply to a model with store=False",
        is_error=False,
    ),
    # Sources of episodes
    _define_rule(
        "estimate",
        LOG,
        ("episodes", "max_steps", "precision", "runs"),
        reason="controls a simulation, but the source is a log",
        remedy="omit the option, or pass a model or a simulator",
    ),
    _define_rule(
        ("estimate", "compare"),
        ("by", "memory", "target"),
        unless=(LOG,),
        reason="requires a log as its source",
        remedy="record one with simulate()",
    ),
    _define_rule(
        "compare",
        "reach",
        unless=(LOG,),
        reason="requires a log as its source",
        remedy="record one with simulate()",
    ),
    _define_rule(
        "estimate",
        _STEPPERS,
        ("horizon", "reach"),
        ("precision", "runs", "snapshots"),
        reason="requires a model as its source",
        remedy="omit one of these options",
    ),
    # Experiments
    _define_rule(
        "estimate",
        "runs",
        ("precision", "snapshots"),
        reason="combines repeated runs with an option for a single run",
        remedy="omit one of these options",
    ),
    _define_rule(
        "estimate",
        "truth",
        unless=("runs",),
        reason="gives the exact values for learning curves, which require runs=",
        remedy="pass runs=, or omit truth=",
    ),
    _define_rule(
        "estimate",
        SIMULATOR,
        "runs",
        unless=("truth",),
        reason="needs exact values for its learning curves, but a Simulator has no model",
        remedy="pass them as truth=",
    ),
    _define_rule(
        "estimate",
        LOG,
        "snapshots",
        (*_OTHER_POLICY, "horizon"),
        reason="keeps snapshots of a log only for the logged policy, without a horizon",
        remedy="omit snapshots=",
    ),
    _define_rule(
        "estimate",
        "precision",
        TD,
        reason="requires intervals, which TD does not give",
        remedy="use MonteCarlo() or BatchTD()",
    ),
    # Off-policy evaluation
    _define_rule(
        "estimate",
        _REWEIGHTING,
        unless=(LOG,),
        reason="evaluates another policy from a log, but the source is not a log",
        remedy="pass Episodes and that policy, or omit method=",
    ),
    _define_rule(
        "estimate",
        _REWEIGHTING,
        unless=_OTHER_POLICY,
        reason="evaluates another policy than the logged one, but none is given",
        remedy="pass policy= or target=, or omit method=",
    ),
    _define_rule(
        "estimate",
        "policy",
        "target",
        reason="gives the evaluated policy twice",
        remedy="omit one of these options",
    ),
    _define_rule(
        "estimate",
        "target",
        (MONTE_CARLO, MONTE_CARLO_VARIANT, TD, BATCH_TD, DOUBLY_ROBUST),
        reason="has the policy's probabilities for the logged actions only",
        remedy="use ImportanceSampling()",
    ),
    _define_rule(
        "estimate",
        LOG,
        "policy",
        (MONTE_CARLO, MONTE_CARLO_VARIANT, TD),
        reason="has a method that estimates only the policy that made the log",
        remedy="omit the policy, or use DoublyRobust(), ImportanceSampling() or BatchTD()",
    ),
    _define_rule(
        "estimate",
        LOG,
        _OTHER_POLICY,
        ("horizon", "memory"),
        reason="evaluates another policy, but horizon= and memory= require the logged policy",
        remedy="evaluate the policy on the model from log.fit()",
    ),
    # Estimators over a horizon
    _define_rule(
        "estimate",
        _MODELS,
        "horizon",
        (TD, BATCH_TD),
        reason="simulates a horizon, over which a state's value changes with the step",
        remedy="use MonteCarlo()",
    ),
    _define_rule(
        "estimate",
        (*_STEPPERS, LOG),
        "horizon",
        (MONTE_CARLO_VARIANT, TD),
        reason="has a method that does not support a horizon on this source",
        remedy="use MonteCarlo() with no arguments, or BatchTD()",
    ),
)


@lru_cache(maxsize=1024)
def find_rules(features: frozenset[str]) -> tuple[Rule, ...]:
    """The rules that match a call with these features, in the table's order."""
    return tuple(rule for rule in RULES if rule.matches(features))
