"""Where a chain spends its time, from a start: in transient states, and in the long run.

Where a function takes `magnitudes[reward, state]`, they make its result an estimate, which is only
as accurate as the totals of those magnitudes need.
"""

import numpy as np

from bellmark.core.arrays import Flags, Floats, Ints, owners, sums_by
from bellmark.core.compile import kernel
from bellmark.core.threads import interruptibly
from bellmark.exact.criteria.chain_equations import ChainEquations, to_doubles, transpose_chain
from bellmark.exact.proof.problem import Problem
from bellmark.exact.proof.quotient import part
from bellmark.exact.proof.reduction import Reals
from bellmark.linalg.auto_solver import create_direct_solver
from bellmark.model.dynamics import Dynamics, outcomes_of


@kernel
def _search_forward(
    dynamics: Dynamics, allowed: Flags, count: int, queue: Ints, is_reached: Flags, is_read: Flags
) -> None:
    head = 0
    while head < count:
        state = queue[head]
        head += 1
        for pair in range(dynamics.first_pair[state], dynamics.first_pair[state + 1]):
            if allowed[pair] and not is_read[dynamics.row[pair]]:
                is_read[dynamics.row[pair]] = True
                for k in outcomes_of(dynamics, pair):
                    if not is_reached[dynamics.target[k]]:
                        is_reached[dynamics.target[k]] = True
                        queue[count] = dynamics.target[k]
                        count += 1


def find_reachable(dynamics: Dynamics, start: Floats, allowed: Flags | None = None) -> Flags:
    """The states that `allowed` pairs may lead to from `start`, its own included."""
    is_reached = np.append(start > 0, True)
    seeds = np.flatnonzero(start > 0)
    queue = np.empty(len(start), np.int32)
    queue[: len(seeds)] = seeds
    allowed = np.ones(len(dynamics.row), bool) if allowed is None else allowed
    is_read = np.zeros(len(dynamics.first_outcome), bool)
    arguments = dynamics, allowed, len(seeds), queue, is_reached, is_read
    interruptibly(_search_forward, dynamics.size, *arguments)
    return is_reached[:-1]


def _solve_visits(
    chain: Problem, members: Flags, start: Floats, magnitudes: Floats | None
) -> tuple[Flags, Reals]:
    """The members that are visited, and their visits."""
    members = members & find_reachable(chain.dynamics, start, members[chain.graph.owner])
    if not members.any():
        return members, np.zeros(0)
    equations = ChainEquations(part(chain, members).problem)
    if magnitudes is None:
        return members, equations.compute_visits(start[members])
    return members, equations.estimate_visits(start[members], magnitudes[:, members])


def compute_visits(
    chain: Problem, members: Flags, start: Floats, magnitudes: Floats | None = None
) -> Floats:
    """Expected visits to the members before the chain first leaves them, as it surely does."""
    visits = np.zeros(len(members))
    visited, counts = _solve_visits(chain, members, start, magnitudes)
    visits[visited] = to_doubles(counts, "expected visits")
    return visits


def compute_inflow(chain: Problem, visits: Floats) -> Floats:
    """The mass that arrives in each state in one step from `visits`."""
    dynamics = chain.dynamics
    pairs = np.flatnonzero(visits[chain.graph.owner])
    first, outcomes = dynamics.outcomes(pairs)
    mass = visits[chain.graph.owner[pairs]][owners(first)] * dynamics.probability[outcomes]
    return sums_by(dynamics.target[outcomes], mass, len(visits) + 1)[:-1]


def compute_stationary(chain: Problem, component: Ints, magnitudes: Floats | None = None) -> Floats:
    """The distribution within each closed class: the visits between two returns to one state."""
    members = component >= 0
    distribution = np.zeros(len(members))
    if not members.any():
        return distribution
    transposed = transpose_chain(chain.dynamics, members.astype(float))
    frequency = create_direct_solver(transposed, transposed.row, 1 - 1e-7).solve(transposed.reward)[
        :-1
    ]
    order = np.flatnonzero(members)[np.argsort(frequency[members])]
    anchor_by_class = np.full(component.max() + 1, -1)
    anchor_by_class[component[order]] = order
    anchors = anchor_by_class[anchor_by_class >= 0]
    distribution[anchors] = 1.0
    others = members & (distribution == 0)
    visited, visits = _solve_visits(chain, others, compute_inflow(chain, distribution), magnitudes)
    totals = np.ones(len(anchor_by_class), visits.dtype)  # visits may be past the range of a double
    np.add.at(totals, component[visited], visits)
    distribution[visited] = visits / totals[component[visited]]
    distribution[anchors] = 1 / totals[component[anchors]]
    return distribution


def compute_long_run(
    chain: Problem,
    component: Ints,
    start: Floats,
    transient_visits: Floats,
    magnitudes: Floats | None = None,
) -> Floats:
    """The long-run fraction of time in each state of the closed classes, from `start`."""
    members = component >= 0
    entering = (start + compute_inflow(chain, transient_visits))[members]
    probability = np.append(np.bincount(component[members], entering), 0.0)[component]
    entered = np.where(probability > 0, component, -1)
    return np.asarray(probability * compute_stationary(chain, entered, magnitudes))
