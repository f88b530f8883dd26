"""Names of columns and of a tuple's parts, as they are compared."""

import os
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile
from typing import Any

from bellmark.core.errors import InputError
from bellmark.core.text import printable


@lru_cache(4096)
def plain_name(name: object) -> str:
    """A header without regard to case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "_", str(name).strip().lstrip("'")).casefold()


def squeezed(name: object) -> str:
    return plain_name(name).replace("_", "")


def own_names(names: Sequence[str]) -> list[str]:
    """What tells each part from the others: x and y, for next_state_x and next_state_y."""
    parts = [squeezed(re.sub(r"^(next_?)?(state_)?(?=.)", "", plain_name(name))) for name in names]
    for _ in ("prefix", "suffix"):  # each turn reverses the text
        shared = len(
            list(takewhile(lambda letters: len(set(letters)) == 1, zip(*parts, strict=False)))
        )
        parts = [part[shared:][::-1] for part in parts]
    return parts


def are_numbered(names: Sequence[str]) -> bool:
    """Whether the parts have only their positions for names."""
    return own_names(names) == [str(place) for place in range(len(names))]


def part_order(wanted: Sequence[str], given: Sequence[str]) -> list[int] | None:
    """Where each wanted part stands among those given, or None if their names differ."""
    is_literal = set(wanted) == set(given)
    mine, theirs = (list(names) if is_literal else own_names(names) for names in (wanted, given))
    if len(mine) != len(theirs) or len(mine) != len(set(mine) & set(theirs)):
        return None
    return [theirs.index(name) for name in mine]


def is_umb(path: Any) -> bool:
    name = os.fspath(path).lower() if isinstance(path, str | os.PathLike) else ""
    if name.endswith((".prism", ".pm", ".nm", ".jani", ".modest")):
        flag = "--jani" if name.endswith(".jani") else "--prism"
        raise InputError(
            printable(
                f"{path} is a program, not yet a model. Have Storm, PRISM or Modest build it and "
                f"export it as UMB, as in: storm {flag} {os.path.basename(path)} --buildfull "
                "--exportbuild model.umb"
            )
        )
    return name.endswith((".umb", ".umb.gz", ".umb.xz"))
