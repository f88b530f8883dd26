"""From the arguments of a call to a `Specification`, or to the support table's error."""

import os
import reprlib
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import fields
from numbers import Number
from operator import itemgetter
from typing import Any

import numpy as np

from bellmark.core import checks, limits
from bellmark.core.errors import InputError
from bellmark.core.executors import checked_executor
from bellmark.model.mdp import MDP
from bellmark.model.policies.completion import horizon_of
from bellmark.model.policies.policy import StepPolicy
from bellmark.query.specification import (
    Criterion,
    Operator,
    Sampling,
    Settings,
    Specification,
    Transform,
)
from bellmark.query.support import IMPLICIT, SOLVER_NAMES, STORED, Rule, find_rules

_GROUPS = (Transform, Criterion, Operator, Settings, Sampling)
_FIELD_GETTERS = [(group, itemgetter(*group._fields)) for group in _GROUPS]
_NONE_DEFAULTS = dict.fromkeys(["policy", *(name for group in _GROUPS for name in group._fields)])
_VALUE_DEFAULTS = {
    "discount": 1.0,
    "average": False,
    "minimize": False,
    "record": False,
    "confidence": 0.95,
}
_DEFAULTS: dict[str, Any] = _NONE_DEFAULTS | _VALUE_DEFAULTS


def _parse_boolean(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _parse_budgets(name: str, value: Any) -> Mapping[str, float]:
    if not (isinstance(value, Mapping) and value):
        raise InputError(f"{name} must be a mapping {{reward name: upper limit}}, not {value!r}")
    return {key: checks.finite(f"{name}[{key!r}]", limit) for key, limit in value.items()}


def _parse_path(name: str, value: Any) -> Any:
    if not (isinstance(value, str | os.PathLike) and os.fspath(value)):
        raise InputError(f"{name} must name a file, not {value!r}")
    return value


def _parse_column(name: str, value: Any) -> str:
    if not (isinstance(value, str) and value):
        raise InputError(f"{name} must be a column name, not {value!r}")
    return value


def _parse_columns(name: str, value: Any) -> tuple[str, ...]:
    columns = [value] if isinstance(value, str) else value
    if not (isinstance(columns, Sequence) and columns):
        raise InputError(f"{name} must be a column name or a list of them, not {value!r}")
    return tuple(_parse_column(name, column) for column in columns)


def _parse_run_count(name: str, value: Any) -> int:
    limits.require_within(count := checks.count(name, value), limits.RUNS, name)
    return count


def _parse_state_values(name: str, value: Any) -> Any:
    if isinstance(value, str | bytes):
        raise InputError(
            f"{name} must give a number for each state, as a mapping, a function or an array, "
            f"not {value!r}"
        )
    return value


# A parameter that is absent here refers to labels, and is validated against the source's.
_PARSERS: dict[str, Callable[[str, Any], Any]] = {
    "discount": checks.fraction,
    "confidence": lambda _, value: checks.confidence(value),
    "seed": lambda name, value: checks.count(name, value, least=0),
    "executor": lambda _, value: checked_executor(value),
    "subject_to": _parse_budgets,
    "checkpoint": _parse_path,
    "target": _parse_column,
    "by": _parse_columns,
    "runs": _parse_run_count,
    **dict.fromkeys(["average", "minimize", "record"], _parse_boolean),
    **dict.fromkeys(["temperature", "tol", "precision"], checks.positive),
    **dict.fromkeys(["horizon", "episodes", "max_steps", "memory", "snapshots"], checks.count),
    **dict.fromkeys(["terminal_reward", "truth"], _parse_state_values),
}


def _parse_method(method: Any) -> tuple[Any, str]:
    """The solver's canonical name, and its feature."""
    name = checks.one_of("method", method, SOLVER_NAMES)
    return name, f"method={name}"


def parse_query(
    function: str,
    source: MDP | str,
    arguments: Mapping[str, Any],
    parse_method: Callable[[Any], tuple[Any, str]] = _parse_method,
) -> Specification:
    """Validate the type of each of `arguments`, and then their combination.

    `function` is the name of the public function. `source` is a model, or one of `SOURCE_KINDS`.
    `parse_method` returns the validated `method` argument and its feature in the support table.
    """
    values = _DEFAULTS.copy()
    features = [function]
    for name, value in arguments.items():
        if name == "method":
            values[name], feature = parse_method(value)
            features.append(feature)
        elif value is not _DEFAULTS[name]:
            parser = _PARSERS.get(name)
            values[name] = value = value if parser is None else parser(name, value)
            if name not in _VALUE_DEFAULTS or value != _VALUE_DEFAULTS[name]:
                features.append(name)

    policy = values["policy"]
    if isinstance(source, str):
        source_kind = source
    else:
        source_kind = STORED if source.tabular.is_stored else IMPLICIT
        step_policy = policy if isinstance(policy, StepPolicy) else None
        values["horizon"] = horizon_of(source, step_policy, values["horizon"])
        if values["horizon"] is not None:
            features.append("horizon")
        if source.tabular.start is not None:
            features.append("start")
    features.append(source_kind)

    notes = []
    rules = find_rules(frozenset(features))
    for rule in sorted(rules, key=lambda rule: not rule.is_error):
        message = _format_message(rule, function, features, arguments, values["horizon"])
        if rule.is_error:
            raise InputError(message)
        notes.append(f"{message}.")
    groups: list[Any] = [group._make(get_fields(values)) for group, get_fields in _FIELD_GETTERS]
    return Specification._make([source_kind, policy, *groups, tuple(notes)])


def _format_value(name: str, value: Any) -> str:
    """A short literal, or else the type's name."""
    if name == "method" and not isinstance(value, str):
        estimator = value() if isinstance(value, type) else value
        changed = [
            f"{field.name}={setting!r}"
            for field in fields(estimator)
            if (setting := getattr(estimator, field.name)) != field.default
        ]
        return f"{type(estimator).__name__}({', '.join(changed)})"
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, os.PathLike):
        value = os.path.basename(value)
    if isinstance(value, str | Number | list | tuple | dict | Set):
        return reprlib.Repr(maxstring=60, maxother=60).repr(value)
    return f"<{type(value).__name__}>"


def _format_message(
    rule: Rule,
    function: str,
    features: list[str],
    arguments: Mapping[str, Any],
    horizon: int | None,
) -> str:
    """The call with the arguments that matched `rule`, then the rule's reason and remedy."""
    matched = [feature for group in rule.when for feature in group if feature in features]
    names = [name for feature in matched if (name := feature.partition("=")[0]) in _DEFAULTS]
    call = ", ".join(
        f"{name}={_format_value(name, arguments[name])}"
        for name in names
        if arguments.get(name) is not None
    )
    message = f"{function}({call}) {rule.reason}; {rule.remedy}"
    if "horizon" in names and arguments.get("horizon") is None:
        is_from_policy = isinstance(arguments.get("policy"), StepPolicy)
        owner, variable = ("policy", "policy") if is_from_policy else ("model", "mdp")
        message += (
            f". The {owner} changes by step, which sets horizon={horizon}; "
            f"{variable}.at(step) has no horizon"
        )
    return message
