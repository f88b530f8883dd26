"""The methods as textbooks give them. They propose; the checker has the last word."""

from collections.abc import Callable

import numpy as np
lazy from scipy import sparse
lazy from scipy.optimize import linprog

from bellmark.core.arrays import largest, owners
from bellmark.core.threads import interruptibly
from bellmark.exact.proof.pair_values import pair_values
from bellmark.exact.solvers.auto import AUTO
from bellmark.exact.solvers.base import Iterate, Search, Solver
from bellmark.exact.solvers.gauss_seidel import relax
from bellmark.exact.solvers.modified_policy_iteration import Follower
from bellmark.exact.solvers.policy_iteration import policy_iteration

_MOST_SWEEPS = 1_000_000
_POLICY_SWEEPS = 20
_PROGRAMS = 5


def _repeat(iterate: Iterate, search: Search, step: Callable[[], None], sweeps: int = 1) -> None:
    for _ in range(_MOST_SWEEPS // sweeps):
        if search.is_over(iterate):
            return
        step()
    search.gave_up = not search.is_over(iterate)


def value_iteration(iterate: Iterate, search: Search) -> None:
    search.trace.used("value iteration")
    _repeat(iterate, search, iterate.advance)


def gauss_seidel(iterate: Iterate, search: Search) -> None:
    search.trace.used("Gauss-Seidel value iteration")

    def step() -> None:
        relax(iterate)
        search.counter.charge(iterate.problem.dynamics.unshared_size)

    _repeat(iterate, search, step)


def modified_policy_iteration(iterate: Iterate, search: Search) -> None:
    search.trace.used("modified policy iteration")
    system = iterate.system()

    def step() -> None:
        iterate.advance()
        follower = Follower(iterate, system)
        follower.sweep(_POLICY_SWEEPS)
        search.counter.charge(_POLICY_SWEEPS * follower.work)

    _repeat(iterate, search, step, _POLICY_SWEEPS)


def linear_programming(iterate: Iterate, search: Search) -> None:
    """Minimise the sum of v subject to v >= Tv. HiGHS works to 1e-7, so repeat for the rest."""
    search.trace.used("linear programming")
    d = iterate.problem.dynamics
    discount = iterate.problem.discount
    n = iterate.problem.n_states
    owner = owners(d.first_pair)
    pairs = len(d.row)
    rows = sparse.csr_array(
        (d.probability, d.target, d.first_outcome), (len(d.first_outcome) - 1, n + 1)
    )
    own = sparse.csr_array((np.ones(pairs), owner, np.arange(pairs + 1)), (pairs, n))
    matrix = discount * rows[d.row][:, :n] - own
    bounds = np.where((iterate.choice < 0)[:, None], 0.0, [-np.inf, np.inf])
    for _ in range(_PROGRAMS):
        if search.is_over(iterate):
            return
        slack = iterate.values[owner] - pair_values(d, discount, iterate.values)
        unit = largest(iterate.backed_up - iterate.values)
        with np.errstate(over="ignore"):
            limit = np.minimum(slack / unit, 1e18)
        found = interruptibly(lambda b: linprog(np.ones(n), matrix, b, bounds=bounds), 2**62, limit)
        if found.x is None:
            return
        iterate.values[:n] += unit * found.x
    search.is_over(iterate)


SOLVERS = {
    "auto": AUTO,
    "value_iteration": Solver(value_iteration),
    "gauss_seidel": Solver(gauss_seidel),
    "policy_iteration": Solver(policy_iteration, AUTO.leaks),
    "modified_policy_iteration": Solver(modified_policy_iteration),
    "linear_programming": Solver(linear_programming),
}
