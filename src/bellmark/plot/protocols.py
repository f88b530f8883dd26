"""What the plots that are not by state read from a model, log or result."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

from bellmark.core.arrays import Floats, Ints
from bellmark.model.labels.base import Labels
from bellmark.model.results.plot_data import MatrixData, PathData
from bellmark.model.results.views import StepTable


@runtime_checkable
class MatrixSource(Protocol):
    """An `MDP` or `Episodes`."""

    def to_matrix_data(self, policy: Any, max_bins: int) -> MatrixData: ...


@runtime_checkable
class GraphSource(MatrixSource, Protocol):
    """An `MDP`."""

    @property
    def states(self) -> Labels: ...

    @property
    def tabular(self) -> Any: ...

    def summary(self) -> dict[str, Any]: ...

    def outcomes(self, state: Any, action: Any, /) -> Sequence[Any]: ...


@runtime_checkable
class PathSource(Protocol):
    """`Episodes`."""

    def to_path_data(self, number: int) -> PathData: ...


@runtime_checkable
class TraceSource(Protocol):
    """A `Behaviour`."""

    @property
    def distribution(self) -> StepTable: ...


@runtime_checkable
class EpisodeHistory(Protocol):
    """A `Learned`."""

    @property
    def returns(self) -> Floats: ...

    @property
    def lengths(self) -> Ints: ...

    @property
    def curve(self) -> Floats: ...


@runtime_checkable
class ErrorHistory(Protocol):
    """A `Curves`."""

    @property
    def episodes(self) -> Ints: ...

    @property
    def error(self) -> Floats: ...

    @property
    def band(self) -> tuple[Floats, Floats]: ...


@runtime_checkable
class ResidualHistory(Protocol):
    """A `Solution`."""

    @property
    def residuals(self) -> tuple[float, ...]: ...
