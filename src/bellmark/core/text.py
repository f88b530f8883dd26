"""Labels and numbers as people read them."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def label_text(label: Any) -> str:
    if isinstance(label, tuple):
        return f"({', '.join(map(label_text, label))})"
    return printable(str(label))


def some(labels: Iterable[Any], most: int = 6) -> str:
    shown = [label_text(label) for label in islice(labels, most + 1)]
    return ", ".join(shown[:most] + ["..."] * (len(shown) > most))


def counted(number: float, noun: str) -> str:
    digits = f"{number:,.0f}" if number == round(number) else f"{number:,.2f}"
    return f"{digits} {noun}{'' if number == 1 else 's'}"


def cell_text(value: Any) -> str:
    if value is None or value != value:
        return "-"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e6 <= abs(value) < 1e15 else f"{value + 0.0:.6g}"
    return label_text(value)
