"""Labels with their types, as bytes and back; and the state variables that other tools write."""

import datetime
import io
import json
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
lazy import polars as pl

from bellmark.core.errors import InputError
from bellmark.model.labels.base import Labels, ListLabels
from bellmark.model.labels.kinds import FrameLabels, GridLabels
from bellmark.model.umb.archive import Bytes, Malformed

# Each type that JSON lacks, with the way to text and back. A datetime is also a date.
_AS_TEXT: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "datetime": (datetime.datetime, str, datetime.datetime.fromisoformat),
    "date": (datetime.date, str, datetime.date.fromisoformat),
    "time": (datetime.time, str, datetime.time.fromisoformat),
    "decimal": (Decimal, str, Decimal),
    "fraction": (Fraction, str, lambda text: Fraction(*map(int, text.split("/")))),
}


_JSON_SCALARS = frozenset({int, float, str, bool, type(None)})


def _tagged(label: Any) -> Any:
    """The label in JSON's types. `json.dumps(default=...)` is not called for a frozendict."""
    if isinstance(label, tuple):
        return label if _JSON_SCALARS.issuperset(map(type, label)) else list(map(_tagged, label))
    if label is None or isinstance(label, int | float | str):
        return label
    if isinstance(label, np.generic):
        return _tagged(label.item())
    if isinstance(label, frozenset):
        return {"set": _tagged(tuple(label))}
    if isinstance(label, frozendict):
        return {"mapping": _tagged(tuple(label.items()))}
    for tag, (kind, to_text, _) in _AS_TEXT.items():
        if isinstance(label, kind):
            return {tag: to_text(label)}
    raise InputError(
        f"the label {label!r} cannot be saved; use numbers, text, dates, or tuples, "
        "frozensets or frozendicts of those"
    )


def _untagged(label: Any) -> Any:
    if type(label) is list:
        return tuple([_untagged(part) if type(part) in (list, dict) else part for part in label])
    if type(label) is not dict:
        return label
    ((tag, text),) = label.items()
    if tag == "mapping":
        return frozendict(_untagged(text))
    return frozenset(_untagged(text)) if tag == "set" else _AS_TEXT[tag][2](text)


def encoded(labels: Labels) -> tuple[dict[str, Any], bytes]:
    """A short description, and the labels themselves where that is not enough."""
    about: dict[str, Any] = {"names": labels.names}
    if isinstance(labels, GridLabels):
        axes = [[axis.start, axis.stop] for axis in labels.axes]
        return about | {"form": "grid", "axes": axes, "tuples": labels.is_tuple}, b""
    if isinstance(labels, FrameLabels):
        columns = [_tagged(tuple(column.to_list())) for column in labels.frame()]
        return about | {"form": "columns"}, json.dumps(columns).encode()
    return about | {"form": "list"}, json.dumps(_tagged(tuple(labels))).encode()


def decoded(kind: str, about: dict[str, Any], content: Bytes | None) -> Labels:
    names = [str(name) for name in about["names"]]
    if about["form"] == "grid":
        axes = [range(start, stop) for start, stop in about["axes"]]
        if len(axes) != len(names) or (len(axes) > 1 and not about["tuples"]):
            raise Malformed(f"has names that do not fit its {kind}s")
        return GridLabels(kind, axes, bool(about["tuples"]), names)
    if content is None:
        raise Malformed(f"lacks the labels of its {kind}s")
    listed = json.load(io.BytesIO(content.data))
    if about["form"] == "list":
        return ListLabels(kind, _untagged(listed), names)
    try:
        frame = pl.DataFrame(dict(zip(names, map(_untagged, listed), strict=True)))
        if frame.is_duplicated().any():
            raise Malformed(f"gives two {kind}s one label")
    except pl.exceptions.PolarsError as error:
        raise Malformed(f"has damaged labels: {error}") from error
    return FrameLabels(kind, frame)


def valuation_bytes(description: Any) -> int:
    """The size of each state's variables, or 0 unless they are integers and booleans."""
    if not description or len(description["classes"]) != 1:
        return 0
    variables = description["classes"][0]["variables"]
    named = [variable for variable in variables if "padding" not in variable]
    is_plain = all(v["type"]["type"] in ("bool", "int", "uint") and _bits(v) <= 64 for v in named)
    if not (named and is_plain) or any(variable.get("is-optional") for variable in named):
        return 0
    return sum(map(_bits, variables)) // 8


def _bits(variable: Any) -> int:
    if "padding" in variable:
        return int(variable["padding"])
    return int(variable["type"].get("size", 1 if variable["type"]["type"] == "bool" else 64))


def valuations(description: Any, packed: Bytes) -> Labels | None:
    """None if two states have the same values. Storm writes "unique": false even if none do."""
    rows = packed.reshape(-1, valuation_bytes(description))
    columns = {}
    at = 0
    for variable in description["classes"][0]["variables"]:
        bits = _bits(variable)
        if "padding" not in variable:
            raw = np.zeros(len(rows), np.uint64)
            for byte in range(at // 8, (at + bits + 7) // 8):
                part, shift = rows[:, byte].astype(np.uint64), 8 * byte - at
                raw |= part << np.uint64(shift) if shift >= 0 else part >> np.uint64(-shift)
            raw <<= np.uint64(64 - bits)
            kind = variable["type"]["type"]
            value = (raw.view(np.int64) if kind == "int" else raw) >> (64 - bits)
            value = value.astype(np.int64) + int(variable.get("offset", 0))
            columns[str(variable["name"])] = value != 0 if kind == "bool" else value
        at += bits
    frame = pl.DataFrame(columns)
    if frame.is_duplicated().any():
        if description.get("unique"):
            raise Malformed("gives two states the same variables, and says that it does not")
        return None
    return FrameLabels("state", frame)
