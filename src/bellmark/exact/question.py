"""The problem that a specification poses on a model."""

from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np

from bellmark.core.arrays import Flags, Floats, largest, run_sums
from bellmark.exact.implicit_backend import BlockBellman
from bellmark.exact.proof.max_operator import MAX_OPERATOR, MaxOperator
from bellmark.exact.proof.problem import Problem, model_problem, reward_scale
from bellmark.model.mdp import MDP
from bellmark.model.policies.policy import Policy
from bellmark.model.sets import state_mask
from bellmark.model.tabular import Tabular
from bellmark.model.transforms.reachability import (
    GoalModel,
    add_certain_states,
    build_reach_model,
    build_until_model,
)
from bellmark.model.types import Numbers, RewardChoice
from bellmark.query.specification import Criterion, Specification, Transform

_BOTH = "A state that is both to be reached and avoided counts as reached."
_EARLY = "Terminal states stay worth 0: an episode that ends early gets no terminal reward."


@dataclass(frozen=True)
class Question:
    model: Tabular  # with the rewards that were asked about
    criterion: Criterion
    scale: float  # the problem's rewards are the model's times this
    terminal_reward: Floats | None = None
    arrival: GoalModel | None = None
    must_arrive: bool = False
    notes: tuple[str, ...] = ()
    temperature: float = 0.0  # in the problem's units; above 0, the choice is a logit one

    def final(self) -> Floats:
        """The terminal reward, in the problem's units."""
        if self.terminal_reward is None:
            return np.zeros(len(self.model.layout.states))
        return self.terminal_reward * self.scale

    def softened(self, temperature: float) -> Question:
        size = max(self.model.largest_reward, largest(self.final() / self.scale), temperature)
        scale = reward_scale(size, self.criterion.minimize)
        return replace(self, scale=scale, temperature=temperature * abs(scale))

    def problem(self) -> Problem:
        problem = model_problem(self.model, self.criterion.discount, self.scale)
        problem.must_end = self.must_arrive
        return problem

    def ending_in(self, sure: Flags) -> Problem:
        return replace(self, model=add_certain_states(self.model, sure)).problem()

    def blocks(
        self, executor: Executor | None = None, operator: MaxOperator = MAX_OPERATOR
    ) -> BlockBellman:
        return BlockBellman.of(self.model, self.criterion.discount, self.scale, executor, operator)

    def allowed(self, policy: Policy | None) -> Flags | None:
        """The pairs, of the model or of the policy's chain, that do not risk a false ending."""
        if self.arrival is None or not (self.must_arrive and self.arrival.risky.any()):
            return None
        if policy is None:
            return ~self.arrival.risky
        risk = run_sums(policy.layout.first_pair, policy.weights * self.arrival.risky)
        return np.asarray(risk == 0)[policy.covered]

    @property
    def worst(self) -> float:
        return np.inf if self.criterion.minimize else -np.inf

    def with_terminal_states(self, values: Floats) -> Floats:
        """They have no action that could earn what they are worth."""
        if self.arrival is None:
            return values
        settled = self.arrival.lost if self.must_arrive else self.arrival.goal
        return np.where(np.append(settled, False), self.worst if self.must_arrive else 1.0, values)


def build_question(mdp: MDP, specification: Specification) -> Question:
    """Apply the specification's transform and operator to `mdp`."""
    transform, criterion = specification.transform, specification.criterion
    if transform.reach is None and transform.until is None:
        question = question_of(mdp, criterion, transform.reward, transform.terminal_reward)
    else:
        question = _build_goal_question(mdp, criterion, transform)
    if (temperature := specification.operator.temperature) is not None:
        question = question.softened(temperature)
    if specification.notes:
        question = replace(question, notes=question.notes + specification.notes)
    return question


def question_of(
    mdp: MDP,
    criterion: Criterion,
    reward: RewardChoice | None = None,
    terminal_reward: Numbers | None = None,
) -> Question:
    """The question about one of the model's rewards, with no goal."""
    model = mdp.paying(reward)
    if terminal_reward is None:
        return Question(model, criterion, reward_scale(model.largest_reward, criterion.minimize))
    layout = model.layout
    final = layout.per_state("terminal_reward", terminal_reward)
    notes = (_EARLY,) if final[layout.terminal].any() else ()
    final[layout.terminal] = 0.0
    scale = reward_scale(max(model.largest_reward, largest(final)), criterion.minimize)
    return Question(model, criterion, scale, final, notes=notes)


def _build_goal_question(mdp: MDP, criterion: Criterion, transform: Transform) -> Question:
    is_until = transform.reach is None
    name = "until" if is_until else "reach"
    goal = state_mask(mdp, name, getattr(transform, name))
    avoid = transform.avoid
    avoided = np.zeros(len(goal), bool) if avoid is None else state_mask(mdp, "avoid", avoid)
    if is_until:
        arrival = build_until_model(mdp.paying(transform.reward), goal, avoided)
    else:
        arrival = build_reach_model(mdp.tabular, goal, avoided, criterion.discount)
    scale = reward_scale(arrival.model.largest_reward, criterion.minimize)
    notes = (_BOTH,) if (goal & avoided).any() else ()
    return Question(arrival.model, criterion, scale, None, arrival, is_until, notes)
