"""The best mean reward in each of some end components, by a vanishing discount.

Odoni's bound needs relative values h. They come from discounted problems on the residual: each
shrinks the gap by about (1 - discount) times the mixing time, whether or not the chain is periodic.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from bellmark.core.arrays import Flags, Floats, Ints, ranges
from bellmark.core.errors import ToleranceError
from bellmark.exact.criteria.anchored import Gains, Width, narrow_by_elimination
from bellmark.exact.criteria.job import Job
from bellmark.exact.proof import multiprecision
from bellmark.exact.proof.advantage import advantages
from bellmark.exact.proof.bounds import limits_of
from bellmark.exact.proof.compensated import residual_problem
from bellmark.exact.proof.odoni import gain_bounds, within_rewards
from bellmark.exact.proof.problem import Problem
from bellmark.exact.proof.quotient import part
from bellmark.exact.solvers.base import Iterate, Search
from bellmark.linalg.work_counter import WorkLimitError

_ROUNDS = 60
_LEAST_LEAK = 1e-13
_STIFF_LEAK = 1e-6  # a round with less that gains little is followed by exact elimination
_MOST_REBASES = 3


class _Narrowing:
    """h is `base`, whose advantages are the present problem's rewards, plus `relative`."""

    def __init__(self, problem: Problem, component: Ints, job: Job) -> None:
        self._original = self._problem = problem
        self._component = component
        self._count = int(component.max()) + 1
        self._job = job
        self._base = np.zeros(problem.n_states + 1)
        iterate = Iterate(problem)
        iterate.backup()
        self._relative = iterate.values
        self._choice = iterate.choice
        self._is_warm = False

    def bounds(self) -> Gains:
        given = self._component, self._relative, self._choice
        known = gain_bounds(self._problem, *given)
        if ((known.low < 0) & (known.high >= 0) | (known.low <= 0) & (known.high > 0)).any():
            known = within_rewards(self._original, self._component, self._choice, known)
        return Gains(*known, self._base + self._relative, self._choice)

    def rounding(self) -> Floats:
        """By component, the gap that rounding alone could explain."""
        noise = advantages(self._problem, self._relative)[1][self._choice]
        noise += 4e-16 * np.abs(self._relative[:-1])
        return ranges(noise, self._component, self._count)[1]

    def rebase(self) -> None:
        """Relative values can be far larger than the gain, so take them into the rewards."""
        self._job.trace.used("compensated refinement")
        self._problem = residual_problem(self._problem, self._relative)
        self._base = self._base + self._relative
        self._relative = np.zeros(len(self._base))

    def improve(self, is_open: Flags, wanted: float, leak: float) -> bool:
        """False if the solver gave up."""
        problem = self._problem
        owner = problem.graph.owner
        gain = advantages(problem, self._relative)[0]
        best = np.maximum.reduceat(gain, problem.dynamics.first_pair[:-1])
        high = ranges(best, self._component, self._count)[1]
        low = ranges(gain[self._choice], self._component, self._count)[0]
        reward = gain - ((low + high) / 2)[self._component[owner]]
        if not is_open.all():  # the others are left as they are
            frozen = np.where(self._choice[owner] == np.arange(len(owner)), 0.0, -np.abs(reward))
            reward = np.where(is_open[self._component[owner]], reward, frozen - wanted)
            reward[self._choice[~is_open[self._component]]] = 0.0
        leaky = replace(problem.with_rewards(reward), discount=1 - leak)
        leaky.graph = problem.graph
        step = Iterate(leaky, None, self._choice.copy(), is_warm=self._is_warm)
        self._is_warm = True
        goal = max(wanted / 4, 1e-7 * float((high - low)[is_open].max()))
        search = Search(goal, self._job.trace.correcting(self._base + self._relative))
        self._job.solver.run(step, search)
        change = step.values[:-1]
        change -= ranges(change, self._component, self._count)[1][self._component]
        relative = self._relative[:-1] + change
        relative -= ranges(relative, self._component, self._count)[1][self._component]
        self._relative = np.append(relative, 0.0)
        self._choice = step.choice
        return not search.gave_up


def _narrow(problem: Problem, component: Ints, job: Job, width: Width) -> tuple[Gains, bool]:
    """The best bounds that doubles give, and whether the solver kept on to the end."""
    state = _Narrowing(problem, component, job)
    leak, later_leak = job.solver.leaks
    before = np.inf
    stalls = rebases = 0
    best = None
    may_eliminate = problem.n_states > component.max() + 1 and later_leak < _STIFF_LEAK
    for rounds in range(_ROUNDS):
        found = state.bounds()
        gaps = found.high - found.low
        wanted = np.broadcast_to(width(found), len(gaps))
        if not (is_open := gaps > wanted).any():
            return found, True
        gap = float(gaps[is_open].max())
        if best is None or gap < best[0]:
            best = gap, found
        elif not gap < 1e3 * best[0]:  # rounding has taken over
            break
        noise = state.rounding()
        if (
            rebases < _MOST_REBASES
            and (is_open & (wanted < 8 * noise) & (gaps < 1e4 * noise)).any()
        ):
            state.rebase()
            rebases += 1
        if gap > before / 4:
            stalls += leak <= _LEAST_LEAK or bool((gaps < 50 * state.rounding())[is_open].all())
            leak = max(leak / 10, _LEAST_LEAK)
        if rounds > 1 and gap > before / 4 and leak < _STIFF_LEAK and may_eliminate:
            may_eliminate = False
            job.trace.used("anchored policy iteration")
            with suppress(WorkLimitError, ToleranceError):
                return narrow_by_elimination(problem, component, best[1], width), True
        if stalls > 2:
            break
        leak = leak / 100 if rounds and leak > 10 * later_leak else leak
        before = gap
        if not state.improve(is_open, float(wanted[is_open].min()), leak):
            return best[1], False
    assert best is not None
    return best[1], True


def _in_decimals(problem: Problem, component: Ints, found: Gains, width: Width) -> Gains:
    count = len(found.low)
    with suppress(multiprecision.TooCostly):
        for answer in multiprecision.in_decimals(problem, found.choice, vanishing=True):
            lower, upper = limits_of(answer.values, answer.error)
            low = ranges(lower[:-1], component, count)[0]
            high = ranges(upper[:-1], component, count)[1]
            found = Gains(low, high, found.relative, answer.choice)
            if (high - low <= np.maximum(width(found), 8 * answer.bound)).all():
                break
    return found


def component_gains(
    problem: Problem,
    component: Ints,
    inside: Flags,
    job: Job,
    width: Width,
    needed: Width | None = None,
) -> Gains:
    """Narrow each component's bounds until they are no wider than `width` says, or cannot be.

    Extended precision is tried only if they are wider than `needed`, by default the same.
    """
    members = component[:-1] >= 0
    core = None if members.all() and inside.all() else part(problem, members, inside)
    if core:
        problem = core.problem
        job = job.within(core.lift)
    component = component[:-1][members]
    found, kept_on = _narrow(problem, component, job, width)
    if kept_on and (found.high - found.low > (needed or width)(found)).any():
        job.trace.used("state elimination in extended precision")
        found = _in_decimals(problem, component, found, needed or width)
    return Gains(found.low, found.high, *core.lift(found.relative, found.choice)) if core else found
