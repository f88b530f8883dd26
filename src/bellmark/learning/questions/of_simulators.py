"""Goals and horizons, where episodes are simulated and not read."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from bellmark.core import limits
from bellmark.core.randomness import chosen_seed
from bellmark.experience.logs.table import EmptyLogError
from bellmark.experience.simulation.simulate import record_episodes
from bellmark.experience.simulation.sources import simulator
from bellmark.learning.prediction.on_policy import DEFAULT_EPISODES
from bellmark.learning.prediction.result import Estimate
from bellmark.learning.questions.of_logs import estimate_log
from bellmark.model.alignment.state_sets import list_states, reject_positional_flags
from bellmark.query.specification import Specification


def _create_goal_test(reach: Any) -> Callable[[Any], bool]:
    """For states that are not known beforehand. A tuple may be one state or several."""
    if callable(reach):
        return reach
    is_collection = isinstance(reach, Iterable) and not isinstance(reach, str)
    members = set(list_states("reach", reach) if is_collection else ())
    with suppress(TypeError):
        members.add(reach)
    return members.__contains__


def estimate_from_recording(source: Any, specification: Specification) -> Estimate:
    """Simulates the episodes, and asks the question of their log."""
    policy, transform, sampling = (
        specification.policy,
        specification.transform,
        specification.sampling,
    )
    discount, horizon, *_ = specification.criterion
    limits.require_within(horizon or 0, limits.SAMPLED_HORIZON, "steps in the horizon")
    reach = transform.reach
    is_goal = None if reach is None else _create_goal_test(reach)
    seed = chosen_seed(sampling.seed)
    max_steps = sampling.max_steps or (horizon and 2 * horizon)
    sampler = simulator(source, policy, seed, discount, max_steps, is_goal=is_goal)
    if sampler.is_open:
        if isinstance(reach, Collection) and not isinstance(reach, str | tuple):
            reject_positional_flags("reach", list_states("reach", reach))
        reach = is_goal
    episode_count = sampling.episodes or DEFAULT_EPISODES
    settings = specification.settings
    try:
        log = record_episodes(sampler, source, policy, episode_count, seed, settings.executor)
    except EmptyLogError:
        if is_goal is None:
            raise
        # Every episode stopped at its start, in the goal. A log needs a step, so record one each.
        sampler = simulator(source, policy, seed, discount, max_steps=1)
        log = record_episodes(sampler, source, policy, episode_count, seed, settings.executor)
    log_specification = specification._replace(
        policy=None,
        transform=transform._replace(reach=reach),
        settings=settings._replace(executor=None),
    )
    estimate = estimate_log(log, log_specification)
    has_arrived = (
        reach is None or np.nanmax(estimate.v.to_numpy(), initial=estimate.start_value) > 0
    )
    return replace(
        estimate, seed=seed, notes=estimate.notes + ("No episode arrived.",) * (not has_arrived)
    )
