"""Names for the sources of episodes that users pass in."""

from collections.abc import Callable

from bellmark.experience.episodes import Episodes
from bellmark.experience.simulator import Simulator
from bellmark.model.mdp import MDP
from bellmark.model.types import Environment

type Simulation = MDP | Simulator | Environment | str | Callable[[], Environment]
"""What can be played: a model, a simulator, or a Gymnasium environment, its id or its factory."""

type SourceLike = Simulation | Episodes
"""What can be played, or a log."""
