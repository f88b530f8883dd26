"""Turns what was typed into a model, an environment, a log or a policy."""

import inspect
import json
import os
import runpy
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial, reduce
from operator import or_
from typing import Any

import bellmark as bm
from bellmark.cli.options import Columns, Origin
from bellmark.core.errors import BellmarkError, InputError, UnknownLabelError
from bellmark.core.names import is_umb
from bellmark.core.text import some
lazy from bellmark.model.builders.square import is_square
lazy from bellmark.model.gym.spaces import environment_layout, make_environment
lazy from bellmark.model.policies.files import read_policy, read_state_numbers
lazy from bellmark.model.results.pictures import BlackjackPicture
lazy from bellmark.model.sets import StateSet, state_mask
lazy from bellmark.tables.read import Request, drained, first_rows, has_columns

_TRUTHS = {
    "true": "true",
    "yes": "true",
    "on": "true",
    "false": "false",
    "no": "false",
    "off": "false",
}


def example_names() -> dict[str, Any]:
    return {
        name.replace("_", "-"): getattr(bm.examples, name)
        for name in bm.examples.__all__
        if name != "grid"
    }


def _options(origin: Origin) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for setting in origin.option or ():
        name, equals, text = setting.partition("=")
        if not equals:
            raise InputError(f"--option takes NAME=VALUE, not {setting!r}")
        _add_once(options, "--option", name := name.replace("-", "_"), text)
        with suppress(ValueError):
            options[name] = json.loads(_TRUTHS.get(text.lower(), text))
    return options


def _is_example_name(origin: Origin) -> bool:
    letters = origin.source.replace("_", "").replace("-", "")
    return letters.isalpha() and not os.path.isfile(origin.source)


def _example(origin: Origin) -> bm.MDP | None:
    if not _is_example_name(origin):
        return None
    name = origin.source.lower().replace("_", "-")
    if name not in (examples := example_names()):
        raise InputError(
            f"there is no file or example called {origin.source!r}; "
            f"the examples are {some(examples, 20)}"
        )
    options = _options(origin)
    accepted = inspect.signature(examples[name]).parameters
    for option, value in options.items():
        if option not in accepted:
            raise InputError(
                f"{name} has no option {option!r}; its options are {some(accepted, 20) or 'none'}"
            )
        if isinstance(value, str | dict | None) or isinstance(value, list) != isinstance(
            accepted[option].default, tuple
        ):
            raise InputError(
                f"{option} must be a value like {json.dumps(accepted[option].default)}, "
                f"not {value!r}"
            )
    return examples[name](**options)


def _is_code(origin: Origin) -> bool:
    return origin.source.rpartition(":")[0].lower().endswith(".py")


@cache
def _run(path: str) -> dict[str, Any]:
    if not os.path.isfile(path):
        raise InputError(f"there is no file {path!r}")
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))  # as `python file.py` does
    return runpy.run_path(path)


def _from_code(origin: Origin) -> Any:
    """A model or simulator in a Python file, or a function there that makes one."""
    path, _, name = origin.source.rpartition(":")
    try:
        if name not in (names := _run(os.path.abspath(path))):
            raise InputError(f"{path} defines no {name!r}")
        made = names[name](**_options(origin)) if callable(names[name]) else names[name]
    except BellmarkError:
        raise
    except Exception as error:
        raise InputError(f"{origin.source} raised {type(error).__name__}: {error}") from error
    if origin.option and not callable(names[name]):
        raise InputError(f"--option is for a function, and {name} is not one")
    return made


def _parts(text: str) -> tuple[str, ...]:
    return tuple(part.strip() for part in text.strip("()").split(","))


def _state(states: Any, text: str) -> Any:
    parts = _parts(text)
    tries = (look(label) for look in (states.find, states.match) for label in (text, parts))
    position = next((found for found in tries if found >= 0), -1)
    if position < 0:
        raise states.unknown(text)
    return states[position]


def states(mdp: bm.MDP, texts: list[str] | None) -> Any:
    """All the states that some names of states or of sets cover."""

    def mask(text: str) -> Any:
        with suppress(UnknownLabelError):
            state = _state(mdp.states, text)
            return state_mask(mdp, text, text if text in mdp.sets else [state])
        return state_mask(mdp, text, text)

    return StateSet(mdp.states, reduce(or_, map(mask, texts))) if texts else None


def goal(source: Any, texts: list[str] | None) -> Any:
    if not texts or isinstance(source, bm.MDP):
        return states(source, texts)
    if isinstance(source, bm.Episodes):
        return [_state(source.opened().places, text) for text in texts]
    wanted = set(map(_parts, texts))
    return lambda state: tuple(map(str, state if isinstance(state, tuple) else [state])) in wanted


def _reading(origin: Origin) -> dict[str, Any]:
    """The options that any table takes."""
    terminal = [_parts(text) if text.startswith("(") else text for text in origin.terminal or ()]
    return {
        "terminal": terminal or None,
        "lookalikes": origin.lookalikes,
        "encoding": origin.encoding,
    }


def _refuse_table_options(origin: Origin) -> None:
    if origin.terminal or origin.rescale or origin.lookalikes != "refuse":
        raise InputError("--terminal, --rescale and --lookalikes are for tables")


def _add_once(mapping: dict[Any, Any], option: str, key: Any, value: Any) -> None:
    if key in mapping:
        raise InputError(f"{option} gives {key!r} more than once")
    mapping[key] = value


def amounts(option: str, text: str) -> dict[str, float]:
    """From NAME=NUMBER,NAME=NUMBER."""
    try:
        parts = [part.rsplit("=", 1) for part in text.split(",")]
        pairs = [(name.strip(), float(number)) for name, number in parts]
    except ValueError:
        raise InputError(f"{option} takes NAME=NUMBER,NAME=NUMBER, not {text!r}") from None
    parsed: dict[str, float] = {}
    for name, number in pairs:
        _add_once(parsed, option, name, number)
    return parsed


def parse_reward(origin: Origin) -> Any:
    """--reward as a name, or as weights by name."""
    if origin.reward is not None and "=" in origin.reward:
        return amounts("--reward", origin.reward)
    return origin.reward


def get_reward_argument(origin: Origin, source: Any) -> Any:
    """--reward as the library's `reward=`; None if it only named a table's one reward column."""
    reward = parse_reward(origin)
    is_column = isinstance(reward, str) and _is_table(origin) and not source.rewards
    return None if is_column else reward


def select_reward(origin: Origin, source: Any) -> Any:
    """`source` with the reward that --reward selects, for a command that shows the source."""
    reward = get_reward_argument(origin, source)
    return source if reward is None else source.choosing(reward)


def _read_model_table(origin: Origin, content: Any, budget_names: list[str]) -> bm.MDP:
    """Reads the columns that --reward and --subject-to name, or else the standard ones."""
    reward = parse_reward(origin)
    objective_names = [reward] if isinstance(reward, str) else list(reward or ())
    if budget_names and reward is None:
        objective_names = ["reward"]
    names = list(dict.fromkeys(objective_names + budget_names))
    request = Request([*names, "reward"], ["state", "probability"], encoding=origin.encoding)
    columns = has_columns(content, request) if names else [False]
    is_column, has_standard_reward = columns[: len(names) or 1], columns[len(names)]
    if reward is None and len(names) > 1 and all(is_column[1:]) and not is_column[0]:
        raise InputError(
            f"--subject-to limits {some(budget_names)}, but the table has no column 'reward' to "
            "optimise; name the objective with --reward"
        )
    options: dict[str, Any] = {"reward": names if all(is_column) else "reward"}
    mdp = bm.MDP.from_table(content, rescale=origin.rescale, **_reading(origin), **options)
    # A table with no standard reward column cannot be read without --reward, even for --reach.
    is_only_reward = all(is_column) and not (has_standard_reward or budget_names)
    is_resolved = isinstance(reward, str) and (is_only_reward or not mdp.rewards)
    return mdp.choosing(reward) if is_resolved else mdp


def model(origin: Origin, content: Any = None, budget_names: Iterable[str] = ()) -> bm.MDP:
    """The model with all its rewards, so that the library selects one or rejects --reward."""
    if _is_code(origin):
        _refuse_table_options(origin)
        mdp = _from_code(origin) if content is None else content
        if not isinstance(mdp, bm.MDP):
            raise InputError(f"{origin.source} is a {type(mdp).__name__}, and an MDP is needed")
    elif origin.source.startswith("gym:"):
        _refuse_table_options(origin)
        mdp = bm.MDP.from_gymnasium(origin.source, **_options(origin))
    elif (example := _example(origin)) is not None:
        _refuse_table_options(origin)
        mdp = example
    elif origin.option:
        raise InputError("--option is for examples and environments, not files")
    elif is_umb(origin.source):
        _refuse_table_options(origin)
        mdp = bm.MDP.from_file(origin.source)
    else:
        mdp = _read_model_table(origin, content or drained(origin.source), list(budget_names))
    return mdp if origin.start is None else mdp.with_start({_state(mdp.states, origin.start): 1})


def simulator(origin: Origin) -> Any:
    if _is_code(origin):
        made = _from_code(origin)
        return made if origin.start is None and origin.reward is None else model(origin, made)
    if not origin.source.startswith("gym:"):
        return model(origin)
    if origin.start is not None or origin.reward is not None:
        raise InputError(
            "an environment has its own start and reward, so --start and --reward do not apply"
        )
    _refuse_table_options(origin)
    return partial(make_environment, origin.source, **_options(origin))


def _parse_endings(text: str) -> dict[str, float | str]:
    endings: dict[str, float | str] = {}
    for part in text.split(","):
        name, equals, reward = map(str.strip, part.rpartition("="))
        if not equals:
            raise InputError(f"--endings takes COLUMN=REWARD,COLUMN=REWARD, not {text!r}")
        _add_once(endings, "--endings", name, reward)
        with suppress(ValueError):
            endings[name] = float(reward)
    return endings


def log(origin: Origin, columns: Columns, content: Any = None) -> bm.Episodes:
    if origin.option or origin.rescale or origin.start is not None:
        raise InputError("--option, --rescale and --start do not apply to a log")
    named: dict[str, Any] = {
        role: text for role, text in vars(columns).items() if text not in (None, False)
    }
    for role in named.keys() & {
        "episode",
        "state",
        "action",
        "next_state",
        "order",
        "cluster",
        "sequence",
        "ignore",
    }:
        named[role] = [name.strip() for name in named[role].split(",")]
    if (ended := named.get("terminated", "").lower()) in ("true", "false"):
        named["terminated"] = ended == "true"
    content = content or drained(origin.source)
    if (chosen := parse_reward(origin)) is not None:
        names = [chosen] if isinstance(chosen, str) else list(chosen)
        saved = [f"reward_{name}" for name in names]
        if not all(has_columns(content, Request(saved, ["state"], encoding=origin.encoding))[:-1]):
            named["reward"] = names
    read: Any = bm.Episodes.from_table
    named |= {name: value for name, value in _reading(origin).items() if value is not None}
    if named.pop("loose", False):
        read = bm.Episodes.from_transitions
    elif columns.path or columns.endings:
        read = bm.Episodes.from_paths
        named["endings"] = _parse_endings(columns.endings or "")
    if unfit := [name for name in named if name not in inspect.signature(read).parameters]:
        raise InputError(f"--{unfit[0].replace('_', '-')} does not go with this kind of log")
    episodes: bm.Episodes = read(content, **named)
    return episodes


def require_text_input(origin: Origin, other_inputs: Iterable[str]) -> None:
    """Raise if --encoding is given, and neither the source nor `other_inputs` is a table file."""
    if origin.encoding == Origin.encoding:
        return
    if _is_table(origin) or any(name == "-" or os.path.isfile(name) for name in other_inputs):
        return
    raise InputError(
        f"--encoding {origin.encoding} applies to text files, but this command reads none"
    )


def _is_table(origin: Origin) -> bool:
    is_made = origin.source.startswith("gym:") or _is_code(origin)
    return not (is_made or is_umb(origin.source) or _is_example_name(origin))


def _is_square(content: Any, request: Any) -> bool:
    return (table := first_rows(content, request)) is not None and is_square(table)


def any_source(origin: Origin, columns: Columns) -> Any:
    """A file is a model if it has next states and probabilities, and no episodes."""
    if columns != Columns():
        return log(origin, columns)
    if not _is_table(origin):
        return simulator(origin)
    request = Request(
        ["next_state", "probability", "episode"], ["state", "reward"], encoding=origin.encoding
    )
    content = drained(origin.source)
    found = has_columns(content, request)
    is_model = found[:3] == [True, True, False] or (
        not any(found[:3] + found[4:]) and _is_square(content, request)
    )
    return model(origin, content) if is_model else log(origin, columns, content)


def policy(name: str | None, source: Any, origin: Origin, **criterion: Any) -> Any:
    if name == "optimal":
        if isinstance(source, bm.Episodes):
            raise InputError(
                "a log has no known optimal policy; `bellmark improve` finds a better one"
            )
        return bm.solve(
            source if isinstance(source, bm.MDP) else _model_of(source), **criterion
        ).policy
    if (
        name is not None
        and name not in ("uniform", *getattr(source, "policies", ()))
        and (name == "-" or os.path.exists(name))
    ):
        return read_policy(name, origin.encoding)
    return name


def _model_of(env: Any) -> bm.MDP:
    if isinstance(environment_layout(env).picture, BlackjackPicture):
        return bm.examples.blackjack(env.unwrapped.sab, env.unwrapped.natural)
    return bm.MDP.from_gymnasium(env)


def terminal_reward(text: str | None, mdp: Any, origin: Origin) -> Any:
    """--terminal-reward by state. Only a model has states to resolve, or accepts the option."""
    if text is None:
        return None
    if not isinstance(mdp, bm.MDP):
        return [text]
    if "=" not in text or os.path.isfile(text):
        return read_state_numbers(text, "reward", origin.encoding)
    rewards: dict[Any, float] = {}
    pieces = text.split("=")
    state = pieces[0]
    for piece in pieces[1:]:
        number, _, following = piece.partition(",")
        try:
            value = float(number)
        except ValueError:
            raise InputError(f"--terminal-reward: {number!r} is not a number") from None
        _add_once(rewards, "--terminal-reward", _state(mdp.states, state.strip()), value)
        state = following
    if state.strip():
        raise InputError(f"--terminal-reward: {state!r} has no reward")
    return rewards
