"""Sets of states: those that a model names, and those that a question is about."""

from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any, Protocol

import numpy as np

from bellmark.core.arrays import Flags
from bellmark.core.errors import InputError, UnknownLabelError
from bellmark.core.text import some
from bellmark.model.alignment.keys import has_labels
from bellmark.model.alignment.state_sets import align_flags
from bellmark.model.labels.base import Labels
from bellmark.model.types import States


class StateSet(Set[Any]):
    """Some of a model's states. It takes `&`, `|` and `-` like any set, and `~` gives the others.

    Attributes
    ----------
    states
        All the model's states.

    Examples
    --------
    >>> walk = bm.examples.random_walk().with_sets({"low": [0, 1, 2], "even": lambda s: s % 2 == 0})
    >>> list(walk.sets["low"] & ~walk.sets["even"])
    [1]
    """

    def __init__(self, states: Labels, mask: Flags) -> None:
        self.states = states
        self._mask = mask

    def to_numpy(self) -> Flags:
        """A flag for each of the model's states."""
        return self._mask.copy()

    def __contains__(self, state: object) -> bool:
        position = self.states.find(state)
        return position >= 0 and bool(self._mask[position])

    def __iter__(self) -> Iterator[Any]:
        return map(self.states.label, np.flatnonzero(self._mask).tolist())

    def __len__(self) -> int:
        return int(np.count_nonzero(self._mask))

    def __repr__(self) -> str:
        return f"{{{some(self)}}}"

    @classmethod
    def _from_iterable(cls, states: Iterable[Any]) -> Any:
        return frozenset(states)

    def _is_beside(self, other: object) -> bool:
        return isinstance(other, StateSet) and other.states is self.states

    def __invert__(self) -> StateSet:
        return StateSet(self.states, ~self._mask)

    def __and__(self, other: Any) -> Any:
        if self._is_beside(other):
            return StateSet(self.states, self._mask & other._mask)
        return super().__and__(other)

    def __or__(self, other: Any) -> Any:
        return ~(~self & ~other) if self._is_beside(other) else super().__or__(other)

    def __sub__(self, other: Any) -> Any:
        return self & ~other if self._is_beside(other) else super().__sub__(other)


class NamedSets(Protocol):
    """A model's states and its named sets of them."""

    @property
    def states(self) -> Labels: ...

    @property
    def sets(self) -> Mapping[str, StateSet]: ...


def _named(mdp: NamedSets, text: str) -> Flags | None:
    """A name, or names joined as in `finished & !agree`."""
    if text in mdp.sets:
        return mdp.sets[text].to_numpy()
    terms = [term.strip() for term in text.split("&")]
    if not all(term.removeprefix("!") in mdp.sets for term in terms):
        return None
    masks = [mdp.sets[term.removeprefix("!")].to_numpy() ^ term.startswith("!") for term in terms]
    return np.asarray(np.logical_and.reduce(masks))


def state_mask(mdp: NamedSets, option: str, given: States) -> Flags:
    return mask_among(mdp.states, option, given, mdp)


def mask_among(states: Labels, option: str, given: Any, mdp: NamedSets | None = None) -> Flags:
    if isinstance(given, StateSet) and (given.states is states or given.states == states):
        return given.to_numpy()
    mask = np.zeros(len(states), bool)
    position = states.match(given) if states.is_tabular else states.find(given)
    if position >= 0:
        mask[position] = True
    if mdp is not None and isinstance(given, str) and (named := _named(mdp, given)) is not None:
        if position >= 0 and not np.array_equal(mask, named):
            raise InputError(
                f"{option}: {given!r} is both a state and a set; "
                f"pass [{given!r}] for the state, or mdp.sets[{given!r}] for the set"
            )
        return named
    if position >= 0:
        return mask
    if callable(given):
        return np.fromiter(map(bool, map(states.asking(given), states)), bool, len(states))
    if isinstance(given, str) or not (isinstance(given, Iterable) or has_labels(given)):
        sets = f", and the sets are {some(mdp.sets, 20)}" if mdp is not None and mdp.sets else ""
        raise InputError(f"{option}: {states.unknown(given)}{sets}")
    try:
        return align_flags(option, given, states)
    except UnknownLabelError:
        if isinstance(given, tuple):  # more likely one state than several
            raise InputError(f"{option}: {states.unknown(given)}") from None
        raise
