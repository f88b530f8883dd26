"""`estimate`: what a policy is worth, from a simulator or a log."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from bellmark.core import progress
from bellmark.core.randomness import chosen_seed
from bellmark.exact.api import evaluate
from bellmark.experience.episodes import Episodes, with_one_reward
from bellmark.experience.simulation.sources import simulator
from bellmark.experience.source_query import parse_source_query
from bellmark.experience.steps import Source
from bellmark.experience.types import SourceLike
from bellmark.learning.prediction.methods import Method, parse_estimator
from bellmark.learning.prediction.on_policy import DEFAULT_EPISODES, on_policy
from bellmark.learning.prediction.result import Estimate, source_of
from bellmark.learning.questions.of_logs import describe_criterion, estimate_log, select_method
from bellmark.learning.questions.of_simulators import estimate_from_recording
from bellmark.model.mdp import MDP
from bellmark.model.sets import state_mask
from bellmark.model.transforms.reachability import build_reach_mdp
from bellmark.model.types import Numbers, PolicyLike, RewardChoice, States, Values
from bellmark.query.specification import Specification
lazy from bellmark.learning.experiments.repeated_runs import exact_values, repeated, with_snapshots


@progress.watched
def estimate(
    source: SourceLike,
    policy: PolicyLike | None = None,
    *,
    reward: RewardChoice | None = None,
    horizon: int | None = None,
    terminal_reward: Numbers | None = None,
    reach: States | None = None,
    by: str | Sequence[str] | None = None,
    memory: int | None = None,
    target: str | None = None,
    method: Method | None = None,
    episodes: int | None = None,
    discount: float = 1.0,
    seed: int | None = None,
    max_steps: int | None = None,
    precision: float | None = None,
    confidence: float = 0.95,
    runs: int | None = None,
    truth: Values | Numbers | None = None,
    snapshots: int | None = None,
    executor: Executor | None = None,
) -> Estimate:
    """Estimate what a policy is worth, from a simulator or a log, with confidence intervals.

    Parameters
    ----------
    source
        An `MDP`, a `Simulator`, or a Gymnasium environment: an instance, an id or a function that
        makes one; or `Episodes`.
    policy
        The policy, in any form that `evaluate` takes. For a log, none means the one that made it,
        and another is evaluated off-policy.
    reward
        Which of several named rewards to use, or `{name: weight}` for a weighted sum.
    horizon
        Count only this many steps from each state.
    terminal_reward
        With `horizon`, what each state is worth when the decisions run out: a mapping, a function
        or an array.
    reach
        Ask for the chance of arriving in these states, and ignore the rewards. Give states or a
        test of the state.
    by
        For a log, columns that sort its episodes into segments, each with its own estimate.
    memory
        For a log, make the last so many states the state.
    target
        For a log, a column with another policy's chance of each logged action, in place of
        `policy`.
    method
        By default `MonteCarlo()`, or off-policy `DoublyRobust()`. On a discounted continuing log
        that reweighting makes little of, `BatchTD()` answers instead.
    episodes
        How many episodes to simulate; by default 10,000.
    discount
        From 0 to 1: what a reward is worth if it comes one step later. At 1, values are totals.
    seed
        Fixes the result, whatever the threads or workers. By default one is drawn, and the result
        shows it.
    max_steps
        Cut episodes after this many steps. Without it, an episode that seems endless is an error.
    precision
        Simulate until every interval reaches no further than this from its middle, or until
        `episodes`.
    confidence
        The level of the intervals.
    runs
        Repeat the experiment this often, and give learning curves.
    truth
        With `runs`, the exact values for those curves. By default they come from the model.
    snapshots
        Keep the tables at this many points along the way, for `.animate()`. The result does not
        change.
    executor
        Any `concurrent.futures.Executor`, to spread the work over. The result does not depend on
        it.

    Returns
    -------
    Estimate
        The values and their intervals.

    Raises
    ------
    InputError
        If an argument has the wrong type, names an unknown state, reward or column, or is part of
        an unsupported combination (see "Supported options" in the manual).
    SimulatorError
        If the simulator or the policy raises an error.
    LimitError
        If the input is past a stated limit.

    Examples
    --------
    >>> found = bm.estimate(bm.examples.blackjack(), "stick-20", episodes=100_000, seed=0)
    >>> low, high = found.start_interval
    >>> low < -0.353554 < high
    True
    """
    arguments = {
        "policy": policy,
        "reward": reward,
        "horizon": horizon,
        "terminal_reward": terminal_reward,
        "reach": reach,
        "by": by,
        "memory": memory,
        "target": target,
        "method": method,
        "episodes": episodes,
        "discount": discount,
        "seed": seed,
        "max_steps": max_steps,
        "precision": precision,
        "confidence": confidence,
        "runs": runs,
        "truth": truth,
        "snapshots": snapshots,
        "executor": executor,
    }
    specification = parse_source_query("estimate", source, arguments, parse_method=parse_estimator)
    if reach is None:
        source = with_one_reward(source, reward)
    if isinstance(source, Episodes):
        result = estimate_log(source.opened(specification.settings.executor), specification)
        return _add_snapshots(result, source_of(result), specification)
    if not isinstance(source, MDP) and (horizon is not None or reach is not None):
        return estimate_from_recording(source, specification)
    return _estimate_by_simulation(source, specification)


def _estimate_by_simulation(source: Any, specification: Specification) -> Estimate:
    """Stream simulated episodes through the estimator, without keeping them."""
    policy, transform, sampling = (
        specification.policy,
        specification.transform,
        specification.sampling,
    )
    discount, horizon, *_ = specification.criterion
    executor = specification.settings.executor
    seed = chosen_seed(sampling.seed)
    goal = None
    if transform.reach is not None:
        goal = state_mask(source, "reach", transform.reach)
        source = build_reach_mdp(source, goal, discount)
    terminal_reward = transform.terminal_reward
    sampler = simulator(
        source, policy, seed, discount, sampling.max_steps, horizon, terminal_reward
    )
    sampler.goal = goal
    method = select_method(specification.settings.method, sampler)
    confidence = sampling.confidence
    if (run_count := sampling.runs) is None:
        result = on_policy(
            sampler,
            method,
            sampling.episodes,
            discount,
            confidence,
            seed,
            sampling.precision,
            executor,
        )
    else:
        episode_count = sampling.episodes or DEFAULT_EPISODES
        if sampler.is_open:  # every run needs the same states
            deque(sampler.stream(0, episode_count * run_count, False, executor), maxlen=0)
            sampler.close()
            executor = None
        truth = sampling.truth
        if truth is None and isinstance(source, MDP):
            truth = evaluate(
                source, policy, discount=discount, horizon=horizon, terminal_reward=terminal_reward
            )
        exact = exact_values(source, policy, sampler, discount, truth)
        result = repeated(
            sampler, method, episode_count, discount, confidence, seed, run_count, exact, executor
        )
    result = replace(result, _about=describe_criterion(specification))
    return _add_snapshots(result, sampler, specification)


def _add_snapshots(result: Estimate, source: Source, specification: Specification) -> Estimate:
    if (count := specification.sampling.snapshots) is None:
        return result
    method = select_method(specification.settings.method, source)
    return with_snapshots(result, source, method, count)
