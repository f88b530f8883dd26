"""`learn`: a good policy by trial and error, on a model or an environment."""

import pickle
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import cloudpickle

from bellmark.core import checks, limits, progress
from bellmark.core.errors import InputError
from bellmark.core.executors import map_shards
from bellmark.core.randomness import chosen_seed, stream_key
from bellmark.core.threads import in_order
from bellmark.core.words import is_compiled
from bellmark.exact.solution import Solution
from bellmark.experience.episodes import Episodes, with_one_reward
from bellmark.experience.simulation.truncation import checked_max_steps
from bellmark.experience.simulator import Simulator
from bellmark.experience.types import Simulation
from bellmark.learning.control.agents import Agent
from bellmark.learning.control.arenas import arena_for
from bellmark.learning.control.result import Learned, continuing_from, exact_q, learned_from
from bellmark.learning.control.training import Budget, Lesson, Record, Training
from bellmark.learning.snapshots import snapshot_points
from bellmark.model.mdp import MDP
from bellmark.model.types import RewardChoice
lazy from bellmark.experience.simulation.gym_codec import reporting_errors
lazy from bellmark.model.gym.spaces import make_environment

_DEFAULT_STEPS = 1_000_000
_ENDLESS = 2**60


def _one_run(source: Any, lesson: Lesson, is_shared: bool, seed: int) -> Record:
    """Threads of one executor must not share what is stepped in Python."""
    source = pickle.loads(cloudpickle.dumps(source)) if is_shared else source
    counts_episodes = lesson.budget.steps == _ENDLESS
    with arena_for(source, lesson.max_steps, lesson.sign, seed, counts_episodes) as arena:
        return Training(lesson, arena, seed).run()


def _budget(steps: int | None, episodes: int | None) -> Budget:
    most = _ENDLESS if episodes is None else checks.count("episodes", episodes)
    if steps is not None:
        return Budget(checks.count("steps", steps), most)
    return Budget(_ENDLESS if episodes else _DEFAULT_STEPS, most)


def _stops(snapshots: int | None, budget: Budget) -> tuple[Budget, ...]:
    if snapshots is None:
        return ()
    if budget.episodes < _ENDLESS:
        return tuple(Budget(_ENDLESS, at) for at in snapshot_points(snapshots, budget.episodes))
    return tuple(Budget(at, _ENDLESS) for at in snapshot_points(snapshots, budget.steps))


def _made(source: Any, stack: ExitStack) -> Any:
    """An environment is made once, so that what it drew in being made stays the same."""
    if isinstance(source, MDP | Simulator | Episodes):
        return source
    with reporting_errors():
        env = make_environment(source)
    if env is not source:
        stack.callback(env.close)
    return env


@progress.watched
def learn(
    source: Simulation,
    *,
    reward: RewardChoice | None = None,
    method: Agent | None = None,
    steps: int | None = None,
    episodes: int | None = None,
    discount: float = 1.0,
    minimize: bool = False,
    seed: int | None = None,
    max_steps: int | None = None,
    runs: int | None = None,
    snapshots: int | None = None,
    initial: Learned | Solution | None = None,
    truth: Solution | None = None,
    executor: Executor | None = None,
) -> Learned:
    """Learn a policy by trial and error.

    Parameters
    ----------
    source
        An `MDP`, a `Simulator`, or a Gymnasium environment: an instance, an id or a function that
        makes one.
    reward
        Which of several named rewards to use, or `{name: weight}` for a weighted sum.
    method
        By default `QLearning()`; double Q-learning then takes over if that comes to earn less than
        at first.
    steps
        Stop after this many steps; by default a million.
    episodes
        Stop after this many episodes, if that comes first.
    discount
        From 0 to 1: what a reward is worth if it comes one step later. At 1, values are totals.
    minimize
        Read the rewards as costs.
    seed
        Fixes the result, whatever the threads or workers. By default one is drawn, and the result
        shows it.
    max_steps
        Cut episodes after this many steps: by default 1,000, or the number of states if that is
        more. It is ten times that when `episodes` alone limits a run on a model that can end.
    runs
        Learn this often, independently. The values are then the mean of the runs.
    snapshots
        Keep the tables at this many points along the way, for `.animate()`. The result does not
        change.
    initial
        An earlier result to go on from, with its values and its counts.
    truth
        The result of `solve` to measure errors against, if the source is no model.
    executor
        Any `concurrent.futures.Executor`, to spread the runs over, in place of threads.

    Returns
    -------
    Learned
        The policy, its learned values and the learning curve.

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
    >>> learned = bm.learn(bm.examples.windy_gridworld(), seed=0)
    >>> learned.start_value
    -15.0
    """
    source = with_one_reward(source, reward)
    method = method() if isinstance(method, type) else method
    if method is not None and not (isinstance(method, Agent) and hasattr(method, "kind")):
        raise InputError(f"method must be such as QLearning() or Sarsa(), not {method!r}")
    seed = chosen_seed(seed)
    budget = _budget(steps, episodes)
    lesson = Lesson(
        method=method,
        discount=checks.fraction("discount", discount),
        sign=-1.0 if minimize else 1.0,
        budget=budget,
        max_steps=None if max_steps is None else checked_max_steps(max_steps),
        stops=_stops(snapshots, budget),
        earlier=None if initial is None else continuing_from(initial),
        truth=None if truth is None else continuing_from(truth)[0],
    )
    model = source if isinstance(source, MDP) else None
    count = 1 if runs is None else checks.count("runs", runs)
    limits.require_within(count, limits.RUNS, "runs")
    if runs is not None and truth is None:
        lesson = replace(lesson, truth=exact_q(model, lesson))
    seeds = [seed, *(int(stream_key(seed, 5, run)) >> 1 for run in range(1, count))]
    is_fast = model is not None or (
        isinstance(source, Simulator) and is_compiled(source.reset, source.step)
    )
    records = []
    with ExitStack() as stack:
        job = partial(_one_run, _made(source, stack), lesson, executor is not None and not is_fast)
        for record in map_shards(job, seeds, executor, in_order if is_fast and count > 1 else map):
            records.append(record)
            kept = count * (len(record.history) + sum(len(tables.q) for tables in record.tables))
            limits.require_within(
                kept * (count > 1), limits.RECORDED_CELLS, "values to keep of all runs"
            )
            progress.report("Repeating the experiment", len(records) / count)
    return learned_from(records, lesson, seed, model, runs is not None)
