"""The verbs. Each reads its source, makes one call to the library, and prints the result."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

import typer
from typer import Option
lazy import matplotlib as mpl
lazy import polars as pl

import bellmark as bm
from bellmark.cli import sources
from bellmark.cli.methods import Estimator, Learner
from bellmark.cli.options import (
    COUNT,
    Acting,
    ActionValues,
    Animate,
    Asking,
    CheckpointFile,
    Choosing,
    Columns,
    Confidence,
    Criterion,
    Discount,
    Finite,
    Minimize,
    Origin,
    Output,
    PolicyName,
    Sampling,
    SavePolicy,
    StrictCommand,
    Workers,
    grouped,
)
from bellmark.cli.session import executor_for, session, tell
from bellmark.core.errors import InputError
from bellmark.core.text import some
lazy from bellmark.cli.output import emit, print_table

_FRAMES = 20

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def verb(function: Callable[..., None]) -> Callable[..., None]:
    return app.command(cls=StrictCommand)(grouped(function, session))


def _emit(result: Any, output: Output, save_policy: Any = None, **more: Any) -> None:
    if save_policy:
        result.policy.save(save_policy)
    emit(result, output, **more)


def _animate(result: Any, path: Any) -> None:
    if path:
        mpl.use("Agg")
        result.animate(path)


@app.callback(invoke_without_command=True)
def about(
    context: typer.Context,
    version: Annotated[bool, Option("--version", help="Show the version.")] = False,
) -> None:
    """What a policy is worth and which is best, for finite Markov decision processes."""
    if version:
        print(f"bellmark {bm.__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def _acted(acting: Acting, source: Any, origin: Origin, **query: Any) -> tuple[Any, Any]:
    """The source and the policy. An environment is played as it was solved, and not made again."""
    if acting.minimize and acting.policy != "optimal":
        raise InputError("--minimize changes no value; it goes with --policy optimal")
    criterion = {"discount": acting.discount, "minimize": acting.minimize, **query}
    if acting.policy == "optimal" and callable(source):
        source = source()
    return source, sources.policy(acting.policy, source, origin, **criterion)


def _query_options(finite: Finite, source: Any, origin: Origin) -> dict[str, Any]:
    """The keywords that define the return, which --policy optimal also follows."""
    return {
        "reward": sources.get_reward_argument(origin, source),
        "horizon": finite.horizon,
        "terminal_reward": sources.terminal_reward(finite.terminal_reward, source, origin),
    }


def _note_unused_column(origin: Origin, query: dict[str, Any]) -> None:
    if query["reach"] is not None and origin.reward is not None and query["reward"] is None:
        tell(f"note: --reward {origin.reward} names a column whose values --reach does not use.")


def _exact_options(criterion: Criterion, mdp: Any, origin: Origin) -> dict[str, Any]:
    goals = {
        name: sources.states(mdp, getattr(criterion, name)) for name in ("reach", "avoid", "until")
    }
    options = vars(criterion) | goals | _query_options(criterion, mdp, origin)
    _note_unused_column(origin, options)
    return options


@verb
def solve(
    origin: Origin,
    criterion: Criterion,
    choosing: Choosing,
    workers: Workers,
    output: Output,
    q: ActionValues = False,
    save_policy: SavePolicy = None,
    checkpoint: CheckpointFile = None,
) -> None:
    """The best policy of a model and its values, with a proven error bound."""
    limits = choosing.subject_to
    budgets = sources.amounts("--subject-to", ",".join(limits)) if limits else None
    mdp = sources.model(origin, budget_names=budgets or ())
    options = _exact_options(criterion, mdp, origin)
    if budgets and options["reward"] is None and "reward" in mdp.rewards:
        options["reward"] = "reward"  # the table's standard column, as without --subject-to
    options |= {"subject_to": budgets, "temperature": choosing.temperature}
    with executor_for(workers) as executor:
        best = bm.solve(mdp, executor=executor, checkpoint=checkpoint, **options)
    _emit(best, output, save_policy, frame=best.q.to_frame() if q else None)
    if (best.criterion.horizon or 0) > 1 and not save_policy:
        tell(
            "note: These are the values and actions of the first decision; "
            "--save-policy writes every step's."
        )


@verb
def evaluate(
    origin: Origin,
    criterion: Criterion,
    workers: Workers,
    output: Output,
    policy: PolicyName = None,
    q: ActionValues = False,
    checkpoint: CheckpointFile = None,
) -> None:
    """What a policy is worth in a model, with a proven error bound."""
    mdp = sources.model(origin)
    options = _exact_options(criterion, mdp, origin)
    with executor_for(workers) as executor:
        options["executor"] = executor
        followed = sources.policy(policy, mdp, origin, **options)
        worth = bm.evaluate(mdp, followed, checkpoint=checkpoint, **options)
    _emit(worth, output, frame=worth.q.to_frame() if q else None)


@verb
def analyze(
    origin: Origin,
    output: Output,
    acting: Acting,
    horizon: Annotated[
        int | None, Option(help="Give the distribution at each of these steps.", **COUNT)
    ] = None,
) -> None:
    """A policy's episode lengths, visits, endings, long-run shares and variance, in a model."""
    mdp = sources.model(origin)
    query: dict[str, Any] = {"reward": sources.get_reward_argument(origin, mdp), "horizon": horizon}
    acted = _acted(acting, mdp, origin, **query)
    _emit(bm.analyze(*acted, discount=acting.discount, **query), output)


@verb
def estimate(
    origin: Origin,
    columns: Columns,
    sampling: Sampling,
    workers: Workers,
    output: Output,
    acting: Acting,
    finite: Finite,
    asking: Asking,
    estimator: Estimator,
    by: Annotated[str | None, Option(help="A log's columns: an estimate for each segment.")] = None,
    target: Annotated[
        str | None, Option(help="A log's column with another policy's chance of the action.")
    ] = None,
    against: Annotated[
        str | None, Option(help="Give the difference from this policy, or from `logged`.")
    ] = None,
    precision: Annotated[
        float | None, Option(help="Simulate until every interval is within this of its middle.")
    ] = None,
    runs: Annotated[
        int | None, Option(help="Repeat the experiment, and give its learning curve.", **COUNT)
    ] = None,
    confidence: Confidence = 0.95,
    q: ActionValues = False,
    animate: Animate = None,
) -> None:
    """What a policy is worth, from a simulator or a log, with confidence intervals."""
    source = sources.any_source(origin, columns)
    is_log = isinstance(source, bm.Episodes)
    if against is not None and (by is not None or q or runs is not None or animate):
        raise InputError("--against cannot be combined with --by, --q, --runs or --animate")
    if against == "logged" and not is_log:
        raise InputError("--against logged requires a log as the source; name a policy instead")
    is_off_policy = bool(acting.policy or target) and is_log
    options: dict[str, Any] = vars(sampling) | {
        "method": estimator.settings(is_off_policy, runs is not None),
        "discount": acting.discount,
        "precision": precision,
        "runs": runs,
        "snapshots": _FRAMES if animate else None,
        "confidence": confidence,
    }
    query = _query_options(finite, source, origin) | {"reach": sources.goal(source, asking.reach)}
    _note_unused_column(origin, query)
    baseline = replace(acting, policy=against, minimize=acting.minimize and against == "optimal")
    if baseline.minimize and acting.policy != "optimal":
        acting = replace(acting, minimize=False)
    with executor_for(workers) as executor:
        source, policy = _acted(acting, source, origin, **query)
        options |= query | {"memory": asking.memory}
        columns_by = None if by is None else by.split(",")
        result = bm.estimate(
            source, policy, by=columns_by, target=target, executor=executor, **options
        )
        if against is not None:
            policy = None if against == "logged" else _acted(baseline, source, origin, **query)[1]
            options |= (
                {"method": None} if policy is None else {"seed": options["seed"] or result.seed}
            )
            _emit(
                bm.difference(result, bm.estimate(source, policy, executor=executor, **options)),
                output,
            )
            return
    _animate(result, animate)
    _emit(
        result,
        output,
        frame=result.curves.to_frame() if result.curves and not q else result.to_frame(actions=q),
    )


@verb
def compare(
    origin: Origin,
    columns: Columns,
    sampling: Sampling,
    workers: Workers,
    output: Output,
    acting: Acting,
    asking: Asking,
    confidence: Confidence = 0.95,
) -> None:
    """Five estimators beside the exact answer. On a log, a check that it is Markov."""
    source = sources.any_source(origin, columns)
    options: dict[str, Any] = vars(sampling) | {
        "discount": acting.discount,
        "confidence": confidence,
        "reach": sources.goal(source, asking.reach),
        "memory": asking.memory,
    }
    if not isinstance(source, bm.Episodes) and acting.policy is None:
        acting = replace(acting, policy=next(iter(getattr(source, "policies", ())), "uniform"))
        tell(f"note: The policy is {acting.policy}; --policy chooses another.")
    with executor_for(workers) as executor:
        reward = sources.get_reward_argument(origin, source)
        acted = _acted(acting, source, origin, reward=reward)
        result = bm.compare(*acted, reward=reward, executor=executor, **options)
    _emit(result, output, scores=result.scores())


@verb
def simulate(
    origin: Origin,
    sampling: Sampling,
    workers: Workers,
    output: Output,
    acting: Acting,
    finite: Finite,
) -> None:
    """Record episodes as a log that the other verbs read."""
    source = sources.simulator(origin)
    options = {name: value for name, value in vars(sampling).items() if value is not None}
    query = _query_options(finite, source, origin)
    with executor_for(workers) as executor:
        source, policy = _acted(acting, source, origin, **query)
        log = bm.simulate(source, policy, executor=executor, **options, **query)
    _emit(log, output, total=log.summary()["steps"])


@verb
def learn(
    origin: Origin,
    sampling: Sampling,
    workers: Workers,
    output: Output,
    learner: Learner,
    runs: Annotated[int | None, Option(help="Repeat it, and average the runs.", **COUNT)] = None,
    animate: Animate = None,
    steps: Annotated[int | None, Option(help="How many to take; by default 1e6.", **COUNT)] = None,
    discount: Discount = 1.0,
    minimize: Minimize = False,
    q: ActionValues = False,
    save_policy: SavePolicy = None,
) -> None:
    """Learn a policy by trial and error, on a model or an environment."""
    options: dict[str, Any] = vars(sampling) | {"steps": steps, "discount": discount}
    source = sources.select_reward(origin, sources.simulator(origin))
    options |= {"runs": runs, "snapshots": _FRAMES if animate else None, "minimize": minimize}
    with executor_for(workers) as executor:
        result = bm.learn(source, method=learner.settings(), executor=executor, **options)
    _animate(result, animate)
    _emit(result, output, save_policy, frame=result.q.to_frame() if q else None)


@verb
def improve(
    origin: Origin,
    columns: Columns,
    workers: Workers,
    output: Output,
    discount: Discount = 1.0,
    minimize: Minimize = False,
    min_count: Annotated[
        int, Option(help="An action seen fewer times in a state keeps its logged share.")
    ] = 10,
    confidence: Confidence = 0.95,
    seed: Annotated[int, Option(help="Deals the episodes into those that choose and test.")] = 0,
    save_policy: SavePolicy = None,
) -> None:
    """A better policy from a log, and an honest estimate of what it earns."""
    with executor_for(workers) as executor:
        log = sources.select_reward(origin, sources.log(origin, columns))
        result = bm.improve(
            log,
            discount=discount,
            minimize=minimize,
            min_count=min_count,
            confidence=confidence,
            seed=seed,
            executor=executor,
        )
    _emit(result, output, save_policy)


@verb
def transitions(
    origin: Origin, columns: Columns, output: Output, confidence: Confidence = 0.95
) -> None:
    """What followed each state in a log: counts, probabilities and their intervals."""
    log = sources.select_reward(origin, sources.log(origin, columns))
    _emit(log, output, frame=log.transitions(confidence), picture="matrix")


@verb
def credit(
    origin: Origin,
    columns: Columns,
    output: Output,
    by: Annotated[
        str | None, Option(help="Sum the value that rows added, by these columns.")
    ] = None,
    reach: Annotated[list[str] | None, Option(help="The ending that counts; may repeat.")] = None,
    discount: Discount = 1.0,
    confidence: Confidence = 0.95,
) -> None:
    """What would be lost without each state of a log; or with --by, the value that rows added."""
    log = sources.select_reward(origin, sources.log(origin, columns))
    goal = sources.goal(log, reach)
    if by is not None:
        found = bm.estimate(log, reach=goal, discount=discount, confidence=confidence)
        _emit(found, output, frame=found.value_added(by.split(",")))
    elif discount != 1:
        raise InputError("removal effects take no discount")
    else:
        _emit(bm.removal_effects(log, reach=goal, confidence=confidence), output)


@verb
def show(origin: Origin, columns: Columns, output: Output) -> None:
    """Describe a model or a log, list its rows, and draw it with --plot."""
    source = (
        sources.model(origin)
        if origin.source.startswith("gym:")
        else sources.any_source(origin, columns)
    )
    source = sources.select_reward(origin, source)
    size = source.summary()
    _emit(
        source,
        output,
        total=size.get("transitions") or size.get("estimated_transitions") or size["steps"],
    )
    if terminal := getattr(source, "terminal", ()):
        tell(f"note: Its terminal states are {some(terminal, output.row_limit or len(terminal))}.")
    if sets := getattr(source, "sets", ()):
        tell(f"note: Its named sets are {some(sets, 20)}.")
    if names := list(getattr(source, "policies", ())):
        tell(f"note: Its named policies are {', '.join(names)}.")


@app.command()
def examples() -> None:
    """List the examples, which any verb takes in place of a file."""
    rows = []
    for name, make in sources.example_names().items():
        mdp = make()
        about = make.__doc__.partition("\n")[0]
        names = ", ".join(list(mdp.policies)[:2]) + ", ..." * (len(mdp.policies) > 2)
        rows.append({"example": name, "states": len(mdp.states), "policies": names, "about": about})
    print_table(pl.DataFrame(rows))
