"""The options that choose a method of estimating or learning, and its settings."""

from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, Literal

import bellmark as bm
from bellmark.cli.options import in_panel
from bellmark.core.errors import InputError

_method = in_panel("Method")

StepSize = Annotated[str | None, _method("A number, 1/n, or a power such as 1/n^0.7.")]
Initial = Annotated[float | None, _method("The value that learning starts from.")]

_ESTIMATORS = {
    "mc": "MonteCarlo",
    "td": "TD",
    "batch-td": "BatchTD",
    "is": "ImportanceSampling",
    "dr": "DoublyRobust",
}
_AGENTS = {
    "q-learning": "QLearning",
    "double-q": "DoubleQLearning",
    "sarsa": "Sarsa",
    "expected-sarsa": "ExpectedSarsa",
    "mc": "MonteCarloControl",
    "dyna-q": "DynaQ",
}


def _settings(kind: Any, method: str, given: dict[str, Any]) -> Any:
    """A method from the options that were typed. One that it has no use for is an error."""
    typed = {}
    for option, value in given.items():
        if option == "method" or value is None or value is False:
            continue
        flag = f"--{option.replace('_', '-')}"
        typed[option] = value
        if option not in [field.name for field in fields(kind)]:
            raise InputError(f"{flag} does not apply to --method {method}")
        if option == "traces" and given["lam"] is None:
            raise InputError(f"--traces {value} requires --lam")
        if option in ("step_size", "exploration") and "n" not in value:
            try:
                typed[option] = float(value)
            except ValueError:
                raise InputError(f"{flag} must be a number or 1/n, not {value!r}") from None
    return kind(**typed)


@dataclass(frozen=True)
class Estimator:
    method: Annotated[
        Literal["mc", "td", "batch-td", "is", "dr"] | None,
        _method(
            "By default mc, or dr (doubly robust) for a log and another policy. "
            "is: importance sampling."
        ),
    ] = None
    first_visit: Annotated[
        bool, _method("Count each episode's first visit only.", "--first-visit")
    ] = False
    step_size: StepSize = None
    initial: Initial = None
    offline: Annotated[bool, _method("Apply TD's updates at the episode's end.", "--offline")] = (
        False
    )
    n: Annotated[int | None, _method("Steps that TD looks ahead.")] = None
    lam: Annotated[float | None, _method("The lambda of TD(lambda).")] = None
    traces: Annotated[str | None, _method("accumulating, replacing or true-online.")] = None
    kind: Annotated[
        str | None, _method("Of importance sampling: weighted, ordinary or per-decision.")
    ] = None
    folds: Annotated[int | None, _method("Of the doubly robust method; by default 5.")] = None

    def settings(self, is_off_policy: bool, has_runs: bool) -> Any:
        if self == Estimator():  # the library's own default may depend on the data
            return None
        method = self.method or ("dr" if is_off_policy else "mc")
        if method == "mc" and self.initial is not None and not (self.step_size or has_runs):
            raise InputError(
                f"--initial {self.initial:g} does not change a mean of returns; add --step-size, "
                "or use --method td"
            )
        return _settings(getattr(bm, _ESTIMATORS[method]), method, vars(self))


@dataclass(frozen=True)
class Learner:
    method: Annotated[
        Literal["q-learning", "double-q", "sarsa", "expected-sarsa", "mc", "dyna-q"] | None,
        _method("The rule; by default q-learning."),
    ] = None
    step_size: StepSize = None
    exploration: Annotated[
        str | None, _method("The chance of a random action; by default it falls over the run.")
    ] = None
    initial: Initial = None
    exploring_starts: Annotated[
        bool, _method("Begin each episode with a random action.", "--exploring-starts")
    ] = False

    decay_per_state: Annotated[
        float | None, _method("Explore with the chance N / (N + the state's visits).", metavar="N")
    ] = None
    n: Annotated[int | None, _method("Steps that Sarsa looks ahead.")] = None
    lam: Annotated[float | None, _method("The lambda of Sarsa or Q-learning.")] = None
    traces: Annotated[str | None, _method("accumulating or replacing.")] = None
    planning: Annotated[int | None, _method("Dyna-Q's planning updates for each step.")] = None
    prioritized: Annotated[bool, _method("Plan by prioritized sweeping.", "--prioritized")] = False

    def settings(self) -> Any:
        if self == Learner():  # the library's own default may change its mind
            return None
        method = self.method or ("dyna-q" if self.planning or self.prioritized else "q-learning")
        found = _settings(
            getattr(bm, _AGENTS[method]), method, vars(self) | {"decay_per_state": None}
        )
        if self.decay_per_state is None:
            return found
        if self.exploration is not None:
            raise InputError("give --exploration or --decay-per-state, not both")
        return replace(found, exploration=bm.Decay(scale=self.decay_per_state, per="state"))
