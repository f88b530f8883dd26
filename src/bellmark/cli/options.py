"""The options, in groups that mean the same in every verb. This loads no heavy library."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option
from typer.core import TyperCommand


def whole_number(text: str) -> int:
    """1e6 will do for 1000000."""
    try:
        number = Decimal(text)
        if number.adjusted() < 30 and number == int(number):
            return int(number)
    except ArithmeticError, ValueError:
        pass
    raise BadParameter(f"{text!r} is not a whole number")


DEFAULT_ROW_LIMIT = 40
COUNT: dict[str, Any] = {"parser": whole_number, "metavar": "N"}


def in_panel(panel: str) -> Callable[..., Any]:
    return lambda text, *names, **more: Option(*names, help=text, rich_help_panel=panel, **more)


_source, _log, _exact, _sampling, _workers, _output = map(
    in_panel, ("Source", "Columns of a log", "Criterion", "Sampling", "Long jobs", "Output")
)

Discount = Annotated[float, Option(help="From 0 to 1.")]
Confidence = Annotated[float, Option(help="The level of the intervals.")]
Minimize = Annotated[bool, Option("--minimize", help="Read the rewards as costs.")]
PolicyName = Annotated[
    str | None, Option(help="A file, uniform, optimal, or a name such as stick-20.")
]
SavePolicy = Annotated[Path | None, _output("Write the policy to a file that --policy reads.")]
CheckpointFile = Annotated[
    Path | None, _workers("For a model that is not stored: save progress here, and resume from it.")
]
Animate = Annotated[Path | None, _output("Draw the values as they are learned, in a .gif file.")]
ActionValues = Annotated[
    bool, Option("--q", help="Give action values: a row for each state and action.")
]


@dataclass(frozen=True)
class Origin:
    source: Annotated[
        str,
        Argument(
            help="A file, - for standard input, an example's name, gym:ID, or FILE.py:NAME, "
            "which runs that file and takes the model or simulator called NAME."
        ),
    ]
    option: Annotated[
        list[str] | None, _source("NAME=VALUE for an example or environment.", "--option", "-o")
    ] = None
    start: Annotated[str | None, _source("A model's first state; a tuple as 0,0.")] = None
    terminal: Annotated[
        list[str] | None, _source("A table's terminal state, a tuple as (0,0); repeat for each.")
    ] = None
    lookalikes: Annotated[
        Literal["refuse", "merge", "keep"],
        _source("What to do with labels that differ only in case, spaces or Unicode form."),
    ] = "refuse"
    reward: Annotated[
        str | None, _source("Which reward, or column of a log, to use; a sum as qaly=5e4,cost=-1.")
    ] = None
    rescale: Annotated[
        bool, _source("Rescale a model's rows, which were rounded in print.", "--rescale")
    ] = False
    encoding: Annotated[str, _source("Of text files.")] = "utf-8"


@dataclass(frozen=True)
class Columns:
    episode: Annotated[str | None, _log("What names an episode; several with commas.")] = None
    state: Annotated[str | None, _log("The state; several with commas.")] = None
    action: Annotated[str | None, _log("The action.")] = None
    next_state: Annotated[str | None, _log("The next state; several with commas.")] = None
    terminated: Annotated[
        str | None, _log("True where the episode ended; COLUMN=VALUE; or true or false for all.")
    ] = None
    truncated: Annotated[str | None, _log("True where the episode was cut; or COLUMN=VALUE.")] = (
        None
    )
    order: Annotated[str | None, _log("Numbers or times that order an episode's rows.")] = None
    order_format: Annotated[str | None, _log("How --order is written, as in %d/%m/%y.")] = None
    weight: Annotated[str | None, _log("How many times the episode happened.")] = None
    probability: Annotated[str | None, _log("The chance that the logged action had.")] = None
    elapsed: Annotated[
        str | None, _log("The reward is time, in seconds, minutes, hours, days, weeks or units.")
    ] = None
    loose: Annotated[bool, _log("Rows are transitions with no episodes.", "--loose")] = False
    cluster: Annotated[str | None, _log("What makes episodes alike, such as the customer.")] = None
    sequence: Annotated[
        str | None, _log("For a row for each episode, its states; with commas.")
    ] = None
    missing: Annotated[
        Literal["refuse", "drop", "zero"] | None, _log("What to do with a blank reward.")
    ] = None
    ignore: Annotated[
        str | None, _log("Such as count or done, if it has another meaning; with commas.")
    ] = None
    path: Annotated[str | None, _log("Whole journeys, such as mail > search.")] = None
    separator: Annotated[str | None, _log("Between the stops of --path; by default >.")] = None
    endings: Annotated[
        str | None,
        _log(
            "With --path, columns of counts and their rewards, or columns of total values: "
            "bought=revenue,left=0."
        ),
    ] = None


@dataclass(frozen=True)
class Asking:
    reach: Annotated[
        list[str] | None, _exact("The chance of arriving in this state; may repeat.")
    ] = None
    memory: Annotated[int | None, _exact("Make a log's last few states the state.", **COUNT)] = None


@dataclass(frozen=True)
class Finite:
    horizon: Annotated[int | None, _exact("Stop after this many decisions.", **COUNT)] = None
    terminal_reward: Annotated[
        str | None, _exact("Paid at the horizon: a file, or STATE=R,STATE=R.")
    ] = None


@dataclass(frozen=True)
class Criterion(Finite):
    discount: Annotated[float, _exact("From 0 to 1.")] = 1.0
    average: Annotated[bool, _exact("Reward per step in the long run.", "--average")] = False
    minimize: Annotated[bool, _exact("Read the rewards as costs.", "--minimize")] = False
    reach: Annotated[
        list[str] | None, _exact("The chance of arriving in this state or named set; may repeat.")
    ] = None
    avoid: Annotated[list[str] | None, _exact("Without entering this one first.")] = None
    until: Annotated[
        list[str] | None, _exact("The reward until arrival here, by policies that surely arrive.")
    ] = None
    tol: Annotated[
        float | None, _exact("The error bound to prove; by default each state's is relative.")
    ] = None
    method: Annotated[
        str,
        _exact(
            "Or value-iteration, gauss-seidel, policy-iteration, modified-policy-iteration, "
            "linear-programming."
        ),
    ] = "auto"


@dataclass(frozen=True)
class Choosing:
    subject_to: Annotated[
        list[str] | None,
        _exact("Upper limits on other rewards from the start, as in cost=25,risk=0.1; may repeat."),
    ] = None
    temperature: Annotated[float | None, _exact("Choose by logit, with this much noise.")] = None


@dataclass(frozen=True)
class Acting:
    policy: PolicyName = None
    discount: Discount = 1.0
    minimize: Annotated[
        bool, Option("--minimize", help="For --policy optimal, read the rewards as costs.")
    ] = False


@dataclass(frozen=True)
class Sampling:
    episodes: Annotated[int | None, _sampling("How many to simulate; 1e6 will do.", **COUNT)] = None
    max_steps: Annotated[int | None, _sampling("Cut episodes after this many steps.", **COUNT)] = (
        None
    )
    seed: Annotated[int | None, _sampling("By default one is drawn, and shown.")] = None


@dataclass(frozen=True)
class Workers:
    workers: Annotated[int | None, _workers("Spread the work over this many local processes.")] = (
        None
    )
    scheduler: Annotated[
        str | None, _workers("Spread it over the Dask cluster at this address.")
    ] = None


@dataclass(frozen=True)
class Output:
    format: Annotated[Literal["table", "csv", "json"], _output("Of standard output.")] = "table"
    output: Annotated[
        Path | None,
        _output("Write to a .csv, .tsv, .csv.gz or .parquet file; a model also to .umb."),
    ] = None
    plot: Annotated[Path | None, _output("Draw the result in a .png, .svg or .pdf file.")] = None
    rows: Annotated[
        int | None,
        _output("The most rows that a table shows; by default 40, and 0 for all.", min=0),
    ] = None
    threads: Annotated[int | None, _output("How many to compute on; by default every core.")] = None

    @property
    def row_limit(self) -> int:
        """The most rows to print in a table, or 0 for no limit."""
        return DEFAULT_ROW_LIMIT if self.rows is None else self.rows


class StrictCommand(TyperCommand):
    """Rejects a second value for an option that takes one, where Typer would drop the first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, occurrences = self.make_parser(ctx).parse_args(args=list(args))
        for option in occurrences:
            takes_one_value = not (option.multiple or getattr(option, "is_flag", False))
            if takes_one_value and occurrences.count(option) > 1:
                ctx.fail(f"{option.opts[0]} takes one value, but was given more than once")
        return super().parse_args(ctx, args)


def grouped(verb: Callable[..., None], around: Callable[..., Any]) -> Callable[..., None]:
    """Let a verb take whole groups, and show Typer their fields. It runs within `around`."""
    declared = inspect.signature(verb).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in declared.items() if is_dataclass(p.annotation)
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [
        p.replace(kind=p.KEYWORD_ONLY)
        for name in declared
        for p in members.get(name, {name: declared[name]}).values()
    ]

    @functools.wraps(verb)
    def call(**given: Any) -> None:
        gathered = {
            name: group(**{field: given.pop(field) for field in members[name]})
            for name, group in groups.items()
        }
        with around(**gathered, **given):
            verb(**gathered, **given)

    call.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    call.__annotations__ = {p.name: p.annotation for p in flat}
    return call
