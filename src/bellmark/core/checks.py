"""Checks on the options that several verbs share."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

from bellmark.core.errors import InputError


def _is_number(value: Any) -> bool:
    return type(value) is float or (isinstance(value, Real) and not isinstance(value, bool))


def fraction(name: str, value: Any) -> float:
    if not (_is_number(value) and 0 <= value <= 1):
        raise InputError(f"{name} must be a number from 0 to 1, not {value!r}")
    return float(value)


def confidence(value: Any) -> float:
    if not 0 < fraction("confidence", value) < 1:
        raise InputError(f"confidence must lie between 0 and 1, not {value}")
    return float(value)


def positive(name: str, value: Any) -> float:
    if not (_is_number(value) and 0 < value < math.inf):
        raise InputError(f"{name} must be a positive number, not {value!r}")
    return float(value)


def finite(name: str, value: Any) -> float:
    if not (_is_number(value) and math.isfinite(value)):
        raise InputError(f"{name} must be a finite number, not {value!r}")
    return float(value)


def count(name: str, value: Any, least: int = 1) -> int:
    """Accept 1e6 as well as 1_000_000."""
    whole = _is_number(value) and (isinstance(value, Integral) or float(value).is_integer())
    if not (whole and least <= value < 2**63):
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def flag(value: Any) -> bool:
    if value not in (False, True):
        raise InputError(f"terminated must be True or False, not {value!r}")
    return bool(value)


def one_of(name: str, value: Any, options: Iterable[str]) -> str:
    names = list(options)
    spelled = value.lower().replace("-", "_").replace(" ", "_") if isinstance(value, str) else None
    if spelled not in names:
        raise InputError(f"{name} must be one of {', '.join(names)}, not {value!r}")
    return str(spelled)
