"""What a policy is worth and which is best, for finite Markov decision processes."""

# Public names load on first use, so that `import bellmark` and `--help` are fast.
from bellmark.core import forks as _forks  # noqa: F401  (it must be in place before any fork)
from bellmark.core.version import VERSION
lazy from bellmark import examples, plot, typing
lazy from bellmark.core.errors import (
    BellmarkError,
    InputError,
    LimitError,
    SimulatorError,
    ToleranceError,
    UndefinedValueError,
    UnknownLabelError,
)
lazy from bellmark.core.progress import show_progress
lazy from bellmark.core.threads import set_threads
lazy from bellmark.exact.analysis import Behaviour, analyze
lazy from bellmark.exact.api import evaluate, solve
lazy from bellmark.exact.solution import Iteration, Solution
lazy from bellmark.experience.episodes import Episodes
lazy from bellmark.experience.simulation.simulate import simulate
lazy from bellmark.experience.simulator import Simulator
lazy from bellmark.learning.control.agents import (
    DoubleQLearning,
    DynaQ,
    ExpectedSarsa,
    MonteCarloControl,
    QLearning,
    Sarsa,
)
lazy from bellmark.learning.control.learn import learn
lazy from bellmark.learning.control.result import Learned
lazy from bellmark.learning.experiments.compare import Comparison, compare
lazy from bellmark.learning.experiments.curves import Curves
lazy from bellmark.learning.offline.spibb import Improvement, improve
lazy from bellmark.learning.prediction.estimate import estimate
lazy from bellmark.learning.prediction.methods import (
    TD,
    BatchTD,
    DoublyRobust,
    ImportanceSampling,
    MonteCarlo,
)
lazy from bellmark.learning.prediction.result import Estimate
lazy from bellmark.learning.questions.credit import removal_effects
lazy from bellmark.learning.questions.difference import Difference, difference
lazy from bellmark.learning.schedules import Decay
lazy from bellmark.learning.snapshots import Snapshot
lazy from bellmark.model.labels.base import Labels
lazy from bellmark.model.labels.kinds import Grid
lazy from bellmark.model.mdp import MDP
lazy from bellmark.model.policies.policy import Policy, StepPolicy
lazy from bellmark.model.results.report import Animation
lazy from bellmark.model.results.views import PairTable, StateTable, StepTable
lazy from bellmark.model.returns import returns
lazy from bellmark.model.sets import StateSet
lazy from bellmark.query.specification import Criterion

__version__ = VERSION

__all__ = [
    "MDP",
    "TD",
    "Animation",
    "BatchTD",
    "Behaviour",
    "BellmarkError",
    "Comparison",
    "Criterion",
    "Curves",
    "Decay",
    "Difference",
    "DoubleQLearning",
    "DoublyRobust",
    "DynaQ",
    "Episodes",
    "Estimate",
    "ExpectedSarsa",
    "Grid",
    "ImportanceSampling",
    "Improvement",
    "InputError",
    "Iteration",
    "Labels",
    "Learned",
    "LimitError",
    "MonteCarlo",
    "MonteCarloControl",
    "PairTable",
    "Policy",
    "QLearning",
    "Sarsa",
    "Simulator",
    "SimulatorError",
    "Snapshot",
    "Solution",
    "StateSet",
    "StateTable",
    "StepPolicy",
    "StepTable",
    "ToleranceError",
    "UndefinedValueError",
    "UnknownLabelError",
    "analyze",
    "compare",
    "difference",
    "estimate",
    "evaluate",
    "examples",
    "improve",
    "learn",
    "plot",
    "removal_effects",
    "returns",
    "set_threads",
    "show_progress",
    "simulate",
    "solve",
    "typing",
]
