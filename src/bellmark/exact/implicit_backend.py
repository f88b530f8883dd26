"""The backup of a model that is not stored: its function makes the rows again, block by block.

Each pass compares a checksum of every block with that of the first pass. A state's result owes
nothing to the other states of its block, so it does not matter where the blocks are made.
"""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bellmark.core import limits, memory, progress
from bellmark.core.arrays import NO_FLOATS, Floats, Ints, largest, owners
from bellmark.core.compile import kernel, u64
from bellmark.core.executors import Parcel, map_shards
from bellmark.core.randomness import GOLDEN, mix
from bellmark.exact.proof.action_elimination import compute_elimination_slack
from bellmark.exact.proof.backward_induction import add_merging_error
from bellmark.exact.proof.bellman import (
    Bellman,
    Sweep,
    summed_up,
)
from bellmark.exact.proof.bounds import Answer
from bellmark.exact.proof.max_operator import MAX_OPERATOR, BackupArrays, Extremes, MaxOperator
from bellmark.exact.proof.pair_values import expected_next, pair_values
from bellmark.exact.proof.problem import Problem, mixed_problem
from bellmark.model.dynamics import Dynamics, outcomes_of
from bellmark.model.expansion import Block, Expansion, Selection, StateRun, inconstant
from bellmark.model.policies.policy import Policy
from bellmark.model.tabular import Tabular

_FEWEST_TASKS = 64
_MOST_BLOCKS = 16  # in a task, which then takes about a quarter of a second
_BYTES = 13  # of a transition that is held, with the room that may be wasted
_PAIR_BYTES = 60
_SPARE = 0.8  # the share of the free memory that may be taken


@kernel
def _checksums(d: Dynamics, pairs: Ints, out: Ints) -> None:
    chances = d.probability.view(np.uint64)
    rewards = d.reward.view(np.uint64)
    for i in range(len(pairs)):
        total = rewards[i]
        for k in outcomes_of(d, i):
            word = chances[k] + u64(d.target[k]) * GOLDEN
            total += (word ^ (word >> u64(32))) * (word | u64(1))
        out[i] = mix(total + u64(pairs[i]) * GOLDEN)


def _checksums_of(block: Block, pairs: Ints) -> Ints:
    """By pair. Those of any rows are compared by their sum."""
    out = np.empty(len(pairs), np.uint64)
    _checksums(block.dynamics, pairs, out)
    return out


@dataclass(frozen=True)
class _Recipe:
    """All that a worker needs to make any block."""

    function: Expansion
    discount: float
    scale: float
    selection: Selection
    weights: Floats  # if not empty, each state's selected pairs are mixed by these

    def problem(self, block: Block, run: StateRun) -> Problem:
        d = block.dynamics
        scaled = d if self.scale == 1 else d._replace(reward=d.reward * self.scale)
        widest = int(np.diff(d.first_outcome).max())
        error = block.cancelled * abs(self.scale)
        problem = Problem(scaled, self.discount, widest, block.ends, error)
        weights = self.weights[self.selection.places(run)]
        return mixed_problem(problem, weights) if len(weights) else problem


class _Part(NamedTuple):
    """One block, as a job is handed it."""

    problem: Problem
    states: slice
    pairs: Ints
    checksums: Ints
    longest: int


def _visit(
    job: Callable[[_Part], Any], recipe: _Recipe, runs: list[StateRun]
) -> list[tuple[int, Any]]:
    found = []
    for run in runs:
        block = recipe.function.block(recipe.selection, run)
        pairs = recipe.selection.pairs_in(run)
        checksums = _checksums_of(block, pairs)
        part = _Part(recipe.problem(block, run), slice(*run), pairs, checksums, block.longest)
        found.append((int(checksums.sum()), job(part)))
    return found


class _BackedUp(NamedTuple):
    values: Floats
    choice: Ints
    extremes: Extremes
    widest: int
    ends: bool
    reward_error: float
    largest_reward: float  # of the chosen pairs
    operator_error: float
    errors: Floats | None
    weights: Floats


def _back_up(
    operator: MaxOperator, values: Floats, errors: Floats | None, keeps_weights: bool, part: _Part
) -> _BackedUp:
    problem = part.problem
    d = problem.dynamics
    out = np.empty(d.n_states)
    choice = np.full(d.n_states, -1, np.int32)
    weights = operator.allocate_weights(len(d.row))
    arrays = BackupArrays(values, values[part.states], None, choice, weights, out)
    extremes = operator.back_up(0, d.n_states, problem, arrays)
    out_errors = None
    if errors is not None:
        out_errors = np.empty(d.n_states)
        merged = add_merging_error(problem, values, part.longest)
        operator.propagate_errors(merged, arrays, errors, out_errors)
    is_live = choice >= 0
    largest_reward = largest(d.reward[choice[is_live]])
    choice = choice.astype(part.pairs.dtype, copy=False)
    choice[is_live] = part.pairs[choice[is_live]]
    # Wide enough to cover the rounding of the merged probabilities too.
    problem.widest += part.longest
    return _BackedUp(
        out,
        choice,
        extremes,
        problem.widest,
        problem.ends,
        problem.largest_reward_error,
        largest_reward,
        operator.bound_rounding(problem),
        out_errors,
        weights if keeps_weights else NO_FLOATS,
    )


def _expect(values: Floats, part: _Part) -> tuple[Floats, Floats]:
    d = part.problem.dynamics
    return d.reward.copy(), expected_next(d, values)


def _screen(values: Floats, slack: float, part: _Part) -> tuple[Ints, int]:
    d = part.problem.dynamics
    own = values[part.states][owners(d.first_pair)]
    stays = ~(pair_values(d, part.problem.discount, values) < own - slack)
    return part.pairs[stays], int(part.checksums[stays].sum())


def _nothing(_: _Part) -> None:
    """A pass for its checksums alone."""


class BlockBellman(Bellman):
    """Ties go to a state's first action, so a backup depends on nothing but the values.

    `problem` has no rows. Its `ends` and `widest` are known once there has been a backup.
    """

    def __init__(
        self,
        model: Tabular,
        recipe: _Recipe,
        executor: Executor | None,
        operator: MaxOperator = MAX_OPERATOR,
    ) -> None:
        self.operator = operator
        self.problem = Problem(model.dynamics, recipe.discount, model.widest, ends=True)
        self.discount = recipe.discount
        self.scale = recipe.scale
        self.reward_error = 0.0
        self.largest_reward = 0.0
        self.task = "Solving"
        self._last = None
        self._model = model
        self._recipe = recipe
        self._parcel = Parcel(recipe)
        self._executor = executor
        self._runs = recipe.function.runs(recipe.selection)
        self._checksums: dict[StateRun, int] = {}
        self._passes = 0

    @classmethod
    def of(
        cls,
        model: Tabular,
        discount: float,
        scale: float,
        executor: Executor | None = None,
        operator: MaxOperator = MAX_OPERATOR,
    ) -> BlockBellman:
        assert model.function is not None
        whole = Selection(model.layout.first_pair)
        return cls(
            model, _Recipe(model.function, discount, scale, whole, NO_FLOATS), executor, operator
        )

    @property
    def has_choices(self) -> bool:
        return self._recipe.selection.pairs is None and self._model.layout.only_pairs is None

    def _among(self, pairs: Ints, weights: Floats = NO_FLOATS) -> BlockBellman:
        selection = Selection.of(self._model.layout, pairs)
        recipe = replace(self._recipe, selection=selection, weights=weights)
        other = BlockBellman(self._model, recipe, self._executor)
        other.task = self.task
        return other

    def following(self, choice: Ints) -> BlockBellman:
        return self._among(choice[choice >= 0])

    def under(self, policy: Policy | None) -> BlockBellman:
        if policy is None:
            return self
        pairs, chances = policy.taken()
        return self._among(pairs, NO_FLOATS if (chances == 1).all() else chances)

    def release_executor(self) -> None:
        """Later passes run in this process, since the caller may shut the executor down."""
        self._executor = None

    def _compare(self, run: StateRun, checksum: int) -> None:
        if self._checksums.setdefault(run, checksum) != checksum:
            text = self._model.layout.states.text
            place = f"some state from {text(run[0])} to {text(run[1] - 1)}"
            raise inconstant(f"answers differently when asked again, at {place}")

    def _pass(self, job: Callable[[_Part], Any]) -> Iterator[tuple[slice, Any]]:
        runs = self._runs
        size = min(max(len(runs) // _FEWEST_TASKS, 1), _MOST_BLOCKS)
        tasks = [runs[at : at + size] for at in range(0, len(runs), size)]
        results = map_shards(partial(_visit, job), tasks, self._executor, lasting=self._parcel)
        for task, found in zip(tasks, results, strict=True):
            for run, (checksum, result) in zip(task, found, strict=True):
                self._compare(run, checksum)
                yield slice(*run), result
            progress.report(self.task, task[-1][1] / self.problem.n_states)
        self._passes += 1

    def once(self, values: Floats, choice: Ints, out: Floats, margin: float = 0.0) -> Sweep:
        return self.back_up_with_errors(values, None, choice, out, NO_FLOATS)

    def back_up_with_errors(
        self, values: Floats, errors: Floats | None, choice: Ints, out: Floats, out_errors: Floats
    ) -> Sweep:
        pieces: list[_BackedUp] = []
        for states, piece in self._pass(partial(_back_up, self.operator, values, errors, False)):
            out[states] = piece.values
            choice[states] = piece.choice
            if errors is not None:
                out_errors[states] = piece.errors
            pieces.append(piece._replace(values=None, choice=None, errors=None))
        problem = self.problem
        problem.widest = max(piece.widest for piece in pieces)
        problem.ends = any(piece.ends for piece in pieces)
        self.reward_error = max(piece.reward_error for piece in pieces)
        self.largest_reward = max(piece.largest_reward for piece in pieces)
        extremes = [piece.extremes for piece in pieces]
        operator_error = max(piece.operator_error for piece in pieces)
        return summed_up(extremes, problem.widest, problem.ends, operator_error)

    def compute_weights(self, values: Floats) -> Floats:
        layout = self._model.layout
        layout.require_listed()
        memory.require(16 * layout.n_pairs, "the probabilities of the softmax policy")
        pieces = self._pass(partial(_back_up, self.operator, values, None, True))
        return np.concatenate([piece.weights for _, piece in pieces])

    def confirmed(self, passes: int = 2) -> int:
        """The checksum of all the rows, once they have been asked for that many times."""
        while self._passes < passes:
            list(self._pass(_nothing))
        return sum(self._checksums.values()) % 2**64

    def expectations(self, values: Floats) -> tuple[Floats, Floats]:
        """By pair, or by state under a policy: the reward, and the mean of the next values."""
        if self.has_choices:
            self._model.layout.require_listed()
        rewards, ahead = zip(
            *(both for _, both in self._pass(partial(_expect, values))), strict=True
        )
        return np.concatenate(rewards), np.concatenate(ahead)

    def room(self) -> float:
        """How many times over the rows would fit in the memory that is free."""
        recipe = self._recipe
        size = recipe.function.size(recipe.selection)
        needed = _BYTES * size + _PAIR_BYTES * int(recipe.selection.first_pair[-1])
        copies = 2 if len(recipe.weights) else 1
        return _SPARE * memory.available() / (copies * needed) * (size < 0.9 * limits.TRANSITIONS)

    def held(self) -> Problem:
        """The same problem, with its rows in memory."""
        recipe = self._recipe
        everywhere = 0, self.problem.n_states
        block = recipe.function.joined(recipe.selection, self.task)
        checksums = _checksums_of(block, recipe.selection.pairs_in(everywhere))
        for run in self._runs:
            self._compare(run, int(checksums[recipe.selection.places(run)].sum()))
        self._passes += 1
        return recipe.problem(block, everywhere)

    def contenders(self, answer: Answer) -> tuple[BlockBellman, int, Ints]:
        """The pairs that the answer cannot rule out, which have the same optimum as all of them.

        Returns their backup, the checksum that its rows must have, and the pairs.
        """
        bound = answer.bound + self.reward_error
        slack = compute_elimination_slack(answer.values, bound, self.problem.widest)
        assert slack < math.inf
        kept, checksums = zip(
            *(both for _, both in self._pass(partial(_screen, answer.values, slack))), strict=True
        )
        pairs = np.concatenate(kept)
        return self._among(pairs), sum(checksums) % 2**64, pairs
