"""Rules that are sequential by nature: TD, and Monte Carlo with a step size."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bellmark.core import limits
from bellmark.core.arrays import NO_INTS, Ints, largest, owners, spans
from bellmark.core.errors import InputError
from bellmark.core.threads import interruptibly
from bellmark.experience.steps import EVERY_STEP, Steps
from bellmark.learning.inference.cells import Cells, moved
from bellmark.learning.inference.means import Visits
from bellmark.learning.inference.ranges import returns_in
from bellmark.learning.prediction import td_kernels as kernels
from bellmark.learning.prediction.methods import TD, TRACES, MonteCarlo
from bellmark.learning.prediction.monte_carlo import SampleMean
from bellmark.learning.prediction.setting import Setting
from bellmark.learning.schedules import HORIZON_SCALED, ONE_OVER_N, schedule


class Stepwise:
    def __init__(self, setting: Setting, method: TD | MonteCarlo) -> None:
        self.setting = setting
        self.method = method
        size = setting.cells + 1
        self.plan = (
            HORIZON_SCALED if method.step_size is None else schedule("step_size", method.step_size)
        )
        value, visits, starts, pending, held, trace = np.zeros((6, size))
        value[:-1] = method.initial
        active, waiting = np.empty((2, size), np.int32)
        self.memory = kernels.Memory(
            value, visits, starts, np.zeros(2), pending, held, trace, active, waiting
        )
        self._earned = abs(method.initial)
        self._mean = None
        self._is_cut_at = np.zeros(size, bool)
        if isinstance(method, MonteCarlo):
            self._visits = Visits(setting.cells, setting.counted, method.first_visit)
            if self.plan == ONE_OVER_N:  # the sample mean, so its errors and its completion hold
                self._mean = SampleMean(setting, method.first_visit)

    def move(self, cells: Ints, setting: Setting) -> None:
        old, size = self.memory, setting.cells + 1
        mean, earned, is_cut_at = self._mean, self._earned, self._is_cut_at
        Stepwise.__init__(self, setting, self.method)
        self.memory = self.memory._replace(
            value=moved(old.value, cells, size, self.method.initial),
            visits=moved(old.visits, cells, size),
            starts=moved(old.starts, cells, size),
            clock=old.clock,
        )
        self._mean, self._earned, self._is_cut_at = mean, earned, moved(is_cut_at, cells, size)
        if mean is not None:
            mean.move(cells, setting)

    def add(self, steps: Steps, first_episode: int) -> None:
        if self.setting.may_cut:
            self._is_cut_at[steps.following[steps.last]] = True
        if self._mean is not None:
            self._mean.add(steps, first_episode)
        for block in _repeated(steps, self.setting.copies) if len(steps.weight) else [steps]:
            self._learn(block)
            self._earned += len(block.reward) * max(block.reward.max(), -block.reward.min())

    def _learn(self, steps: Steps) -> None:
        method = self.method
        discount = self.setting.discount
        if len(steps.stop):  # the kernels take each return as an episode, and count its start
            is_restart = np.roll(steps.stop & ~steps.last, 1)
            np.subtract.at(self.memory.starts, steps.state[is_restart], 1)
            steps = steps._replace(last=steps.stop)
        rest = (self.plan, self.memory)
        if isinstance(method, MonteCarlo):
            may_cut = self.setting.may_cut or self.setting.counted != EVERY_STEP
            returns = returns_in(steps, discount)
            mass = self._visits.mass(steps)
            kernels.follow_returns(
                steps.state,
                steps.last,
                steps.following if may_cut else NO_INTS,
                returns,
                mass,
                discount,
                *rest,
            )
        elif method.lam:
            options = float(method.lam), TRACES.index(method.traces), bool(method.offline)
            work = len(steps.state) * min(self.setting.cells, 1000) // 16
            interruptibly(kernels.with_traces, work, *steps[:4], discount, *options, *rest)
        else:
            work = len(steps.state) * min(int(method.n), len(steps.state)) // 16
            interruptibly(
                kernels.look_ahead,
                work,
                *steps[:4],
                discount,
                int(method.n),
                bool(method.offline),
                *rest,
            )

    def leans_on_nothing(self) -> bool:
        """Whether some episode was cut in a state that still has its initial value."""
        return self._mean is None and bool((self._is_cut_at & (self.memory.visits == 0))[:-1].any())

    def cells(self) -> Cells:
        value, visits, starts = (column.copy() for column in self.memory[:3])
        if not np.isfinite(value).all() or largest(value) > 1e3 * self._earned:
            raise InputError(f"{self.method} diverged; use a smaller step size, or the default")
        seen = starts > 0
        visits[-1] = starts.sum()
        value[-1] = (starts[seen] * value[seen]).sum() / visits[-1]
        value[visits == 0] = np.nan
        if self._mean is None:
            return Cells.bare(
                value, visits, ("A step size gives no interval; MonteCarlo() and BatchTD() do.",)
            )
        mean = self._mean.cells()
        # Step by step, a cut return would be completed with values that are not yet learned.
        return (
            mean
            if len(self._mean.lacks)
            else replace(mean, value=np.append(value[:-1], mean.value[-1]))
        )


def _repeated(steps: Steps, copies: int) -> Iterator[Steps]:
    """Blocks in which each episode comes as often as its weight says."""
    bounds = steps.bounds()[::copies].astype(np.int32)
    times = steps.weight[bounds[:-1]]
    limits.require_within(
        int(times @ np.diff(bounds)),
        limits.LOGGED_STEPS,
        "repeated steps",
        "use MonteCarlo() or BatchTD()",
    )
    episodes = owners(np.append(0, np.cumsum(times)).astype(np.int64))
    stride = max(1, 2**18 * len(times) // len(steps.state))
    for begin in range(0, len(episodes), stride):
        yield steps.part(spans(bounds, episodes[begin : begin + stride])[1])
