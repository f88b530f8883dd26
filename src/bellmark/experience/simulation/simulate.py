"""Records episodes of a model or an environment."""

from concurrent.futures import Executor
from typing import Any

import numpy as np

from bellmark.core import checks, limits, progress
from bellmark.core.arrays import NO_FLOATS, NO_INTS, Ints
from bellmark.core.randomness import chosen_seed
from bellmark.experience.episodes import Episodes, with_one_reward
from bellmark.experience.logs.source import LogMetadata
from bellmark.experience.logs.table import TransitionTable
from bellmark.experience.simulation.sources import simulator
from bellmark.experience.source_query import parse_source_query
from bellmark.experience.steps import ENDED, Source, Steps, concatenated
from bellmark.experience.types import Simulation
from bellmark.model.labels.base import Labels, ListLabels
from bellmark.model.types import Numbers, PolicyLike, RewardChoice
lazy from bellmark.experience.simulation.discovery import Discovering


@progress.watched
def simulate(
    source: Simulation,
    policy: PolicyLike | None = None,
    *,
    reward: RewardChoice | None = None,
    horizon: int | None = None,
    terminal_reward: Numbers | None = None,
    episodes: int = 1000,
    seed: int | None = None,
    max_steps: int | None = None,
    executor: Executor | None = None,
) -> Episodes:
    """Play a policy and record its episodes.

    Parameters
    ----------
    source
        An `MDP`, a `Simulator`, or a Gymnasium environment: an instance, an id or a function that
        makes one.
    policy
        A `Policy`; `{state: action}` or `{state: {action: probability}}`; a function of the state
        that returns either; an array; a file; `"uniform"`; or a name in `mdp.policies`. A model
        with one action in each state needs none.
    reward
        Which of several named rewards to use, or `{name: weight}` for a weighted sum.
    horizon
        On a model, end episodes after this many decisions.
    terminal_reward
        With `horizon`, what each state is worth when the decisions run out: a mapping, a function
        or an array.
    episodes
        How many episodes to simulate.
    seed
        Fixes the result, whatever the threads or workers. By default one is drawn, and the result
        shows it.
    max_steps
        Cut episodes after this many steps. Without it, an episode that seems endless is an error.
    executor
        Any `concurrent.futures.Executor`, to spread the work over. The result does not depend on
        it.

    Returns
    -------
    Episodes
        The log.

    Raises
    ------
    InputError
        If an input is not valid. The message names the place and the cause.
    SimulatorError
        If the simulator or the policy raises an error.
    LimitError
        If the input is past a stated limit.

    Examples
    --------
    >>> log = bm.simulate(bm.examples.blackjack(), "stick-20", episodes=100, seed=0)
    >>> len(log), log.to_frame().columns[:2]
    (100, ['episode', 'step'])
    """
    arguments = {
        "policy": policy,
        "reward": reward,
        "horizon": horizon,
        "terminal_reward": terminal_reward,
        "episodes": episodes,
        "seed": seed,
        "max_steps": max_steps,
        "executor": executor,
    }
    horizon = parse_source_query("simulate", source, arguments).criterion.horizon
    source = with_one_reward(source, reward)
    seed = chosen_seed(seed)
    made = simulator(source, policy, seed, 1.0, max_steps, horizon, terminal_reward)
    return Episodes(record_episodes(made, source, policy, episodes, seed, executor))


def record_episodes(
    made: Source, source: Any, policy: Any, episodes: int, seed: int, executor: Executor | None
) -> TransitionTable:
    """The table of some episodes of `made`, which simulates `policy` on the user's `source`."""
    count = checks.count("episodes", episodes)
    advice = "estimate() keeps no steps"
    limits.require_within(count, limits.LOGGED_STEPS, "episodes to record", advice)
    if made.is_open:
        assert isinstance(made, Discovering)
        made.records_finals = True
    blocks = []
    size = 0
    done = 0
    for block in made.stream(0, count, True, executor):
        blocks.append(block)
        size += len(block.state)
        done += int(np.count_nonzero(block.last))
        if done >= 100 or size >= limits.LOGGED_STEPS // 10:
            limits.require_within(
                size * count // done // 2, limits.LOGGED_STEPS, "steps to record, at least", advice
            )
        limits.require_within(size, limits.LOGGED_STEPS, "steps to record", advice)
        progress.report("Simulating", done / count)
    steps = concatenated(blocks)
    if made.is_open:
        assert isinstance(made, Discovering)
        renaming = made.close()
        places, finals = _add_final_states(made.states, list(made.catalogue.finals))
        steps = steps.renamed(renaming._replace(finals=finals))
        is_empty = steps.probability == 0
        empty = steps.part(is_empty)._replace(arrival=steps.state[is_empty])
        steps = steps.part(~is_empty) if is_empty.any() else steps
    else:
        places, empty = made.states, _draw_empty_episodes(made, count, seed)
    notes = made.notes
    if callable(policy) and _hides_its_chances(steps, len(made.states)):
        steps, empty = (part._replace(probability=NO_FLOATS) for part in (steps, empty))
        notes += ("The policy draws its own actions, so their probabilities are not recorded.",)
    metadata = LogMetadata(
        states=made.states,
        places=places,
        actions=made.layout.actions,
        notes=notes,
        horizon=made.horizon,
        counted=made.counted,
        seed=seed,
        layout=made.layout,
        reward_range=made.rewards,
        has_terminal_states=made.has_terminal_states,
        policies=dict(getattr(source, "policies", {})),
    )
    return TransitionTable(steps, metadata, empty)


def _add_final_states(states: Labels, finals: list[Any]) -> tuple[Labels, Ints]:
    """The states and then the others that episodes terminated in, and the index of each final one.

    A final state of another shape than the states, such as a word among tuples, is not kept.
    """

    def get_shape(state: Any) -> int:
        return len(state) if isinstance(state, tuple) else 0

    shapes = set(map(get_shape, states))
    others = [
        state
        for state in finals
        if states.find(state) < 0 and (len(shapes) > 1 or get_shape(state) in shapes)
    ]
    try:
        others.sort()
    except TypeError:
        others.sort(key=repr)
    places = ListLabels("state", [*states, *others], states.names) if others else states
    return places, np.fromiter(map(places.find, finals), np.int32)


def _draw_empty_episodes(made: Source, count: int, seed: int) -> Steps:
    """Those that would have started in a terminal state, while `count` others started."""
    state = NO_INTS
    if (starts := made.empty_starts) is not None:
        rng = np.random.default_rng(seed)
        total = starts.fraction.sum()
        size = rng.negative_binomial(count, 1 - total)
        limits.require_within(size, limits.LOGGED_STEPS, "episodes that start in a terminal state")
        state = np.repeat(starts.state, rng.multinomial(size, starts.fraction / total)).astype(
            np.int32
        )
    ones = np.ones(len(state))
    return Steps(state, 0 * ones, 0 * state + ENDED, ones > 0, 0 * state, ones, arrival=state)


def _hides_its_chances(steps: Steps, states: int) -> bool:
    """Whether two different actions in one state were each given as certain."""
    state, action = (column[steps.probability == 1] for column in (steps.state, steps.action))
    some_action = np.zeros(states, np.int32)
    some_action[state] = action
    return bool((some_action[state] != action).any())
