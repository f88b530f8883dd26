"""The bias of a chain: the h with gain + h = r + P h whose long-run mean is 0."""

import numpy as np

from bellmark.core.arrays import Flags, Floats, ranges
from bellmark.exact.criteria.anchored import Gains
from bellmark.exact.criteria.gains import component_gains
from bellmark.exact.criteria.job import Job
from bellmark.exact.criteria.precision import solved
from bellmark.exact.proof.bounds import Answer
from bellmark.exact.proof.end_components import end_components
from bellmark.exact.proof.pair_values import pair_values
from bellmark.exact.proof.problem import Problem
from bellmark.exact.proof.quotient import part

_SHARE = 1e-13  # of a closed class's largest reward, which its residuals must be within


def until_settled(
    problem: Problem, charge: Floats, worth: Floats, settled: Flags, keep: Flags | None = None
) -> Answer:
    """The best total of reward less `charge` until a settled state comes, plus `worth` there."""
    worth = np.where(np.append(settled, False), worth, 0.0)
    reward = pair_values(problem.dynamics, 1.0, worth) - charge[problem.graph.owner]
    way = part(problem.with_rewards(reward), ~settled, keep)
    answer = solved(way.problem, Job.aside()).lifted(way.lift, way.group)
    return answer._replace(values=answer.values + worth)


def recurring_bias(chain: Problem) -> tuple[Floats, Floats, Flags]:
    """The gain and the bias in the closed classes, and which states those are."""
    component, inside = end_components(chain.graph)
    if not inside.any():
        return np.zeros(len(component)), np.zeros(len(component)), component >= 0

    def gains(problem: Problem) -> tuple[Floats, Gains]:
        sizes = np.abs(problem.dynamics.reward[inside])
        owner = component[chain.graph.owner[inside]]
        width = _SHARE * ranges(sizes, owner, component.max() + 1)[1]
        found = component_gains(
            problem, component, inside, Job.aside(), lambda _: width, lambda _: np.array(np.inf)
        )
        return np.append((found.low + found.high) / 2, 0.0)[component], found

    gain, found = gains(chain)
    mean = gains(chain.with_rewards(found.relative[chain.graph.owner]))[0]
    return gain, found.relative - mean, component >= 0


def bias_of(chain: Problem) -> Floats:
    gain, bias, recurs = recurring_bias(chain)
    settled = (recurs | chain.graph.endings)[:-1]
    if settled.all():
        return bias
    # The bias adds up the gain's error over every step before settling, so work it out afresh.
    unpaid = chain.with_rewards(np.zeros(len(chain.dynamics.row)))
    gain = until_settled(unpaid, np.zeros(len(gain)), gain, settled).values
    return until_settled(chain, gain, bias, settled).values
