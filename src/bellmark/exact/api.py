"""`solve` and `evaluate`: from the user's options to a Solution."""

from collections.abc import Mapping
from concurrent.futures import Executor

from bellmark.core.errors import InputError
from bellmark.core.progress import watched
from bellmark.exact.budgets import solve_with_budgets
from bellmark.exact.criteria.job import Job
from bellmark.exact.pipeline import compute_solution
from bellmark.exact.question import build_question
from bellmark.exact.solution import Solution
from bellmark.exact.solvers.base import Trace
from bellmark.exact.solvers.textbook import SOLVERS
from bellmark.model.mdp import MDP
from bellmark.model.policies.completion import model_policy
from bellmark.model.types import Numbers, Path, PolicyLike, RewardChoice, States
from bellmark.query.parsing import parse_query
from bellmark.query.specification import Specification
from bellmark.query.support import IMPLICIT


@watched
def solve(
    mdp: MDP,
    *,
    discount: float = 1.0,
    horizon: int | None = None,
    terminal_reward: Numbers | None = None,
    average: bool = False,
    minimize: bool = False,
    reward: RewardChoice | None = None,
    reach: States | None = None,
    avoid: States | None = None,
    until: States | None = None,
    subject_to: Mapping[str, float] | None = None,
    temperature: float | None = None,
    initial: Solution | None = None,
    tol: float | None = None,
    method: str = "auto",
    record: bool = False,
    executor: Executor | None = None,
    checkpoint: Path | None = None,
) -> Solution:
    """Find the best policy of a model and its values, with a proven error bound.

    With no criterion given, the values are total rewards.

    Parameters
    ----------
    mdp
        The model.
    discount
        From 0 to 1: what a reward is worth if it comes one step later. At 1, values are totals.
    horizon
        Stop after this many decisions. The best policy then changes with the step.
    terminal_reward
        With `horizon`, what each state is worth when the decisions run out: a mapping, a function
        or an array.
    average
        Ask for the reward per step in the long run.
    minimize
        Read the rewards as costs.
    reward
        Which of several named rewards to use, or `{name: weight}` for a weighted sum.
    reach
        Ask for the chance of arriving in these states, and ignore the rewards. Give states, a test
        of the state, or a name in `mdp.sets`.
    avoid
        With `reach` or `until`, states that must not be entered on the way.
    until
        Ask for the reward until arrival in these states, over the policies that surely arrive.
        Where none does, the value is infinitely bad.
    subject_to
        `{name: most}`: budgets for other rewards, in expectation from the start. The policy may
        then be random.
    temperature
        Choose by logit: the policy is the softmax of `q / temperature`, and values include the
        worth of that noise.
    initial
        An earlier result to start from, which changes the work and not the answer. It requires a
        discount below 1.
    tol
        An absolute bound to prove. By default each state is accurate to 1e-6 of the expected sum of
        `abs(reward)` from it, and `error_bound` is within 1e-8 of the largest value.
    method
        `"auto"`, or a textbook method: `"value_iteration"`, `"gauss_seidel"`, `"policy_iteration"`,
        `"modified_policy_iteration"` or `"linear_programming"`. All face the same checker.
    record
        Keep each iteration's values and policy, in `iterates`.
    executor
        For a model that is not stored: a `concurrent.futures.Executor` or a Dask client, over which
        its blocks are spread. The result is the same, bit for bit.
    checkpoint
        For a model that is not stored: a file to which progress is saved, and from which the same
        call resumes.

    Returns
    -------
    Solution
        The policy, its values and their bounds.

    Raises
    ------
    InputError
        If an argument has the wrong type, names an unknown state or reward, or is part of an
        unsupported combination (see "Supported options" in the manual).
    UndefinedValueError
        If the total reward from some state has no value, not even an infinite one.
    ToleranceError
        If the tolerance cannot be proven. It carries the best bounds found.
    LimitError
        If the input is past a stated limit.

    Examples
    --------
    >>> best = bm.solve(bm.examples.gridworld(), discount=0.9)
    >>> round(best.v[0, 1], 4), best.best_actions((1, 0))
    (24.4194, ['north', 'east'])
    """
    arguments = {
        "discount": discount,
        "horizon": horizon,
        "terminal_reward": terminal_reward,
        "average": average,
        "minimize": minimize,
        "reward": reward,
        "reach": reach,
        "avoid": avoid,
        "until": until,
        "subject_to": subject_to,
        "temperature": temperature,
        "initial": initial,
        "tol": tol,
        "method": method,
        "record": record,
        "executor": executor,
        "checkpoint": checkpoint,
    }
    return _run_query(mdp, parse_query("solve", require_model(mdp), arguments))


@watched
def evaluate(
    mdp: MDP,
    policy: PolicyLike | None = None,
    *,
    discount: float = 1.0,
    horizon: int | None = None,
    terminal_reward: Numbers | None = None,
    average: bool = False,
    minimize: bool = False,
    reward: RewardChoice | None = None,
    reach: States | None = None,
    avoid: States | None = None,
    until: States | None = None,
    initial: Solution | None = None,
    tol: float | None = None,
    method: str = "auto",
    record: bool = False,
    executor: Executor | None = None,
    checkpoint: Path | None = None,
) -> Solution:
    """Find what a policy is worth in a model, with a proven error bound.

    A policy with a step for each decision brings its own horizon.

    Parameters
    ----------
    mdp
        The model.
    policy
        A `Policy`; `{state: action}` or `{state: {action: probability}}`; a function of the state
        that returns either; an array; a file; `"uniform"`; or a name in `mdp.policies`. A model
        with one action in each state needs none.
    discount
        From 0 to 1: what a reward is worth if it comes one step later. At 1, values are totals.
    horizon
        Stop after this many decisions. The best policy then changes with the step.
    terminal_reward
        With `horizon`, what each state is worth when the decisions run out: a mapping, a function
        or an array.
    average
        Ask for the reward per step in the long run.
    minimize
        Read the rewards as costs. That decides which actions count as best, and with `until`
        whether never arriving is worth inf or -inf.
    reward
        Which of several named rewards to use, or `{name: weight}` for a weighted sum.
    reach
        Ask for the chance of arriving in these states, and ignore the rewards. Give states, a test
        of the state, or a name in `mdp.sets`.
    avoid
        With `reach` or `until`, states that must not be entered on the way.
    until
        Ask for the reward until arrival in these states, over the policies that surely arrive.
        Where none does, the value is infinitely bad.
    initial
        An earlier result to start from, which changes the work and not the answer. It requires a
        discount below 1.
    tol
        An absolute bound to prove. By default each state is accurate to 1e-6 of the expected sum of
        `abs(reward)` from it, and `error_bound` is within 1e-8 of the largest value.
    method
        `"auto"`, or a textbook method: `"value_iteration"`, `"gauss_seidel"`, `"policy_iteration"`,
        `"modified_policy_iteration"` or `"linear_programming"`. All face the same checker.
    record
        Keep each iteration's values and policy, in `iterates`.
    executor
        For a model that is not stored: a `concurrent.futures.Executor` or a Dask client, over which
        its blocks are spread. The result is the same, bit for bit.
    checkpoint
        For a model that is not stored: a file to which progress is saved, and from which the same
        call resumes.

    Returns
    -------
    Solution
        The values and their bounds.

    Raises
    ------
    InputError
        If an argument has the wrong type, names an unknown state or reward, or is part of an
        unsupported combination (see "Supported options" in the manual).
    UndefinedValueError
        If the total reward from some state has no value, not even an infinite one.
    ToleranceError
        If the tolerance cannot be proven. It carries the best bounds found.
    LimitError
        If the input is past a stated limit.

    Examples
    --------
    >>> worth = bm.evaluate(bm.examples.blackjack(), "stick-20")
    >>> round(worth.start_value, 6)
    -0.353554
    """
    stop_sets = [states for states in (reach, until, avoid) if states is not None]
    policy = model_policy(require_model(mdp), policy, stop_sets)
    arguments = {
        "policy": policy,
        "discount": discount,
        "horizon": horizon,
        "terminal_reward": terminal_reward,
        "average": average,
        "minimize": minimize,
        "reward": reward,
        "reach": reach,
        "avoid": avoid,
        "until": until,
        "initial": initial,
        "tol": tol,
        "method": method,
        "record": record,
        "executor": executor,
        "checkpoint": checkpoint,
    }
    return _run_query(mdp, parse_query("evaluate", mdp, arguments))


def require_model(mdp: object) -> MDP:
    if not isinstance(mdp, MDP):
        raise InputError(
            f"an exact answer needs an MDP, not {type(mdp).__name__}; build one with "
            "MDP.from_table, MDP.from_gymnasium or another constructor"
        )
    return mdp


def _run_query(mdp: MDP, specification: Specification) -> Solution:
    settings = specification.settings
    if not isinstance(settings.initial, Solution | None):
        raise InputError(
            f"initial must be an earlier Solution, not {type(settings.initial).__name__}"
        )
    question = build_question(mdp, specification)
    is_implicit = specification.source_kind == IMPLICIT
    job = Job(
        SOLVERS[settings.method],
        Trace(settings.record),
        tol=None if settings.tol is None else settings.tol * abs(question.scale),
        executor=settings.executor if is_implicit else None,
        checkpoint=settings.checkpoint if is_implicit else None,
    )
    if (budgets := specification.operator.subject_to) is not None:
        return solve_with_budgets(mdp, question, budgets, job, settings.initial)
    return compute_solution(mdp, specification.policy, question, job, settings.initial)
