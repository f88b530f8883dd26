"""Names for what users pass in. Each is a union of the forms that the manual describes."""

import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import IO, Any, Protocol

from numpy.typing import ArrayLike


class Frame(Protocol):
    """A pandas, Polars or Arrow table."""

    @property
    def columns(self) -> Any: ...


class SparseMatrix(Protocol):
    """A SciPy sparse matrix or array."""

    def tocsr(self) -> Any: ...


class Environment(Protocol):
    """A Gymnasium environment."""

    @property
    def observation_space(self) -> Any: ...

    def step(self, action: Any, /) -> Any: ...


class Result(Protocol):
    """What `solve`, `evaluate`, `estimate`, `learn` or `improve` returns."""

    @property
    def v(self) -> Any: ...


type Label = Hashable
"""A state or an action: a number, a string, a tuple of those, or anything else hashable."""

type Path = str | os.PathLike[str]
"""The name of a file."""

type TableLike = Path | Frame | IO[Any] | Iterable[Path]
"""A file, an open stream, a data frame, or several files."""

type States = Label | Iterable[Label] | Callable[[Any], bool]
"""A state, several, a test of the state, a flag for each state, or a name in `MDP.sets`."""

type Numbers = Mapping[Any, float] | Callable[[Any], float] | ArrayLike
"""A number for each state: a mapping, in which the others get 0, a function, or an array."""

type Start = Label | Mapping[Any, float] | ArrayLike
"""A state, {state: probability}, or an array of probabilities."""

type RewardChoice = str | Mapping[str, float]
"""The name of one of a model's rewards, or {name: weight} for their weighted sum."""

type RewardsLike = ArrayLike | Callable[[Any, Any], float] | Mapping[str, Any]
"""An array or a labelled object, or {name: either}. `with_rewards` also takes functions."""

type PolicyLike = Path | Mapping[Any, Any] | Callable[[Any], Any] | Frame | ArrayLike
"""A `Policy`, a policy's name or file, a mapping or function of the state, a table or an array."""

type Matrix = SparseMatrix | ArrayLike
"""A SciPy sparse matrix, or anything that NumPy makes an array of."""

type Values = Result | Mapping[Any, Any]
"""A result with values, or its table `v`."""
