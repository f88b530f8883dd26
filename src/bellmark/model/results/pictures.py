"""What a source knows about how its states should be drawn. Plain data; `plot` does the drawing."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any


@dataclass(frozen=True)
class GridPicture:
    """States are (row, column) tuples, or integers that count cells row by row.

    Integers with `layers` run through that many layers in each cell, as in Taxi.
    """

    rows: tuple[str, ...]  # one character a cell: '#' is a wall, and letters are shown
    moves: Mapping[Any, tuple[int, int]] = field(default_factory=dict)  # action: (down, right)
    blank: str = ""  # letters of cells in which no decision is made, such as holes
    layers: tuple[str, ...] = ()
    fences: tuple[tuple[int, int], ...] = ()  # cells with a barrier on their right
    marks: Mapping[Any, str] = field(default_factory=dict)  # letters for actions that do not move


@dataclass(frozen=True)
class BlackjackPicture:
    """States are (player's sum, dealer's card, usable ace). Action 0 sticks and 1 hits."""

    NAMES = ("sum", "dealer", "usable_ace")

    @staticmethod
    def policies() -> dict[str, Any]:
        """Named policies for whatever has these states: stick-20 sticks from a sum of 20."""
        return {f"stick-{least}": partial(_stick_from, least) for least in (20, *range(12, 22))}


def _stick_from(least: int, state: tuple[Any, ...]) -> int:
    return int(int(state[0]) < least)


def picture_for(states: Any) -> Any:
    """The picture whose states' parts have these names, as those of a saved log do."""
    return next((kind() for kind in (BlackjackPicture,) if states.names == kind.NAMES), None)


def named_policies(layout: Any) -> dict[str, Any]:
    return getattr(layout.picture, "policies", dict)()
