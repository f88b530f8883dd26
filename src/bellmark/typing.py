"""Type aliases for what bellmark takes, to annotate your own code with."""

from bellmark.experience.types import Simulation, SourceLike
from bellmark.model.types import (
    Environment,
    Label,
    Matrix,
    Numbers,
    Path,
    PolicyLike,
    RewardChoice,
    RewardsLike,
    Start,
    States,
    TableLike,
    Values,
)

__all__ = [
    "Environment",
    "Label",
    "Matrix",
    "Numbers",
    "Path",
    "PolicyLike",
    "RewardChoice",
    "RewardsLike",
    "Simulation",
    "SourceLike",
    "Start",
    "States",
    "TableLike",
    "Values",
]
