"""Text that spells a number, as a function of the state receives it.

A file cannot say whether its 3 is a number, and a plain "3" would make `state == 3` quietly false.
"""

import operator
import re
from collections.abc import Callable
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from bellmark.core.errors import InputError

NUMERAL = r"^(?:-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-][0-9]+)?|(?i:true|false))$"


class Numeral(str):
    """Text beside text, and its number beside a number."""

    was_hashed = False

    @property
    def number(self) -> float:
        if self.isalpha():
            return self.lower() == "true"
        return int(self) if self.lstrip("-").isdecimal() else float(self)

    def __bool__(self) -> bool:
        return bool(self.number)

    def __index__(self) -> int:
        return operator.index(self.number)  # type: ignore[arg-type]

    def __int__(self) -> int:
        return int(self.number if self.isalpha() or "." in self else str(self))

    def __float__(self) -> float:
        return float(self.number if self.isalpha() else str(self))

    def __hash__(self) -> int:
        self.was_hashed = True
        return str.__hash__(self)

    def refusal(self, use: str) -> InputError:
        return InputError(
            f"the function {use} the label {str(self)!r}, which is text from a table but spells a "
            "number; say which is meant with int(), float() or str() in the function"
        )


def _operation(name: str, is_reflected: bool = False) -> Callable[[Numeral, Any], Any]:
    apply = getattr(operator, name)

    def method(self: Numeral, other: Any) -> Any:
        if not isinstance(other, Numeral):
            mine = self.number if isinstance(other, Real | np.bool_ | np.ndarray) else str(self)
            return apply(other, mine) if is_reflected else apply(mine, other)
        as_numbers = apply(self.number, other.number)
        if hasattr(str, f"__{name}__") and name not in ("mul", "mod"):
            as_text = apply(str(self), str(other))
            if as_text != as_numbers:
                raise self.refusal(f"combines {str(other)!r} with")
        return as_numbers

    return method


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Numeral, f"__{_name}__", _operation(_name))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod"):
    setattr(Numeral, f"__{_name}__", _operation(_name))
    setattr(Numeral, f"__r{_name}__", _operation(_name, is_reflected=True))


class _Probe(Numeral):
    """Lands where its number would in a set or dict, since text would miss it without a sound."""

    def __hash__(self) -> int:
        return hash(self.number)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Real) and other == self.number:
            raise self.refusal("looks among numbers for")
        return super().__eq__(other)


def _wrapped(part: Any, kind: type[Numeral]) -> Any:
    return kind(part) if isinstance(part, str) and re.match(NUMERAL, part) else part


def taking_numerals(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The function, for labels that are text from a table."""

    def call(label: Any) -> Any:
        parts = label if isinstance(label, tuple) else (label,)
        given = [_wrapped(part, Numeral) for part in parts]
        numerals = [part for part in given if isinstance(part, Numeral)]
        try:
            answer = function(tuple(given) if parts is label else given[0])
        except (TypeError, LookupError) as error:
            if not numerals or isinstance(error, InputError):
                raise
            raise numerals[0].refusal(f"raised {type(error).__name__} on") from error
        if any(part.was_hashed for part in numerals):
            probes = [
                _Probe(part) if getattr(part, "was_hashed", False) else part for part in given
            ]
            with suppress(LookupError):  # as it must, where the keys are text
                function(tuple(probes) if parts is label else probes[0])
        return str(answer) if isinstance(answer, Numeral) else answer

    return call
