"""What every rule needs to know of the job."""

from typing import NamedTuple

from bellmark.experience.steps import EVERY_STEP, RewardRange


class Setting(NamedTuple):
    cells: int
    discount: float
    confidence: float
    may_cut: bool
    counted: int
    rewards: RewardRange | None
    copies: int = 1  # 2 when each episode comes again over pairs
    inflation: float = 1.0
    is_fixed: bool = True  # whether the number of cells is known from the first
    stretch: int = EVERY_STEP  # parts of an episode this long are taken to be independent
    run: int = 1  # episodes in a row that go to one group, so that a shard touches few groups
    may_replay: bool = False  # whether the rule will be able to see its episodes again
