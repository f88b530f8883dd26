"""Rules learn one number for each cell.

Cells are the states, the pairs if q is wanted, one for UNSEEN that has no data, and the start.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from bellmark.core.arrays import Floats, Ints, owners
from bellmark.core.intervals import Uncertainty, compute_intervals
from bellmark.experience.grouping import Influence
from bellmark.experience.steps import Steps
from bellmark.model.layout import Layout

PAIRS_END = -2


@dataclass(frozen=True, eq=False)
class Cells:
    """A rule's estimates. The last entry of each array belongs to the start."""

    value: Floats  # NaN where it is withheld, though there may still be an interval
    stderr: Floats
    visits: Floats
    uncertainty: Uncertainty | None = None
    confidence: float = 0.95
    influence: Influence | None = None
    notes: tuple[str, ...] = ()
    known: Floats | None = None  # values that need no data, and NaN for the other cells

    @classmethod
    def bare(cls, value: Floats, visits: Floats, notes: tuple[str, ...] = ()) -> Cells:
        return cls(value, np.full(len(value), np.nan), visits, notes=notes)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"influence": None}

    @cached_property
    def interval(self) -> Floats:
        """As [cell, low or high]."""
        if self.uncertainty is None:
            bounds = np.full((len(self.value), 2), np.nan)
        else:
            bounds = compute_intervals(self.uncertainty, self.confidence)
        known = None if self.known is None else self.known[:, None]
        return bounds if known is None else np.where(np.isnan(known), bounds, known)

    def select_uncertainty(self, indices: Ints) -> Uncertainty:
        """That of some cells, the known ones included. The index -1 stands for no cell."""
        u = self.uncertainty or Uncertainty(*[np.nan] * 6)
        u = Uncertainty(*(np.broadcast_to(field, len(self.value))[indices] for field in u))
        if self.known is not None:
            known = self.known[indices]
            exact = Uncertainty(known, 0.0, 0.0, np.inf, known, known, known, known)
            u = Uncertainty(
                *(np.where(np.isnan(known), *pair) for pair in zip(u, exact, strict=True))
            )
        return u._replace(value=np.where(indices < 0, np.nan, u.value))


class Rule(Protocol):
    def add(self, steps: Steps, first_episode: int) -> None: ...

    def cells(self) -> Cells: ...


def pair_cells(steps: Steps, layout: Layout) -> np.ndarray:
    return layout.pairs_of(steps.state, steps.actions()) + np.int32(len(layout.states))


def with_pairs(steps: Steps, layout: Layout) -> Steps:
    """Each episode twice: over states, then over pairs. Where it is cut, both lean on the state."""
    pairs = pair_cells(steps, layout)
    bounds = steps.bounds()
    episode = owners(bounds)
    position = np.arange(len(pairs))
    as_states, as_pairs = position + bounds[episode], position + bounds[episode + 1]
    source = np.empty(2 * len(pairs), np.intp)
    source[as_states] = source[as_pairs] = position
    doubled = Steps(*steps[:4], weight=steps.weight, stop=steps.stop).part(source)
    doubled.state[as_pairs] = pairs
    doubled.following[as_pairs] = np.where(steps.get_stops(), steps.following, np.roll(pairs, -1))
    return doubled


def moved(values: Any, cells: Ints, size: int, fill: float = 0) -> Any:
    """Rows by cell, at their new numbers. A cell numbered -1 was never used."""
    out = np.full((size, *values.shape[1:]), fill, values.dtype)
    out[cells[cells >= 0]] = values[cells >= 0]
    return out
