"""The stated limits. docs/limits.md explains each."""

from collections.abc import Iterable
from itertools import islice

from bellmark.core.errors import LimitError

STATES = 500_000_000
TRANSITIONS = 2_000_000_000
LISTED_PAIRS = 2_000_000_000
ACTIONS = 2_000_000
REWARD = 1e300
EXPLORED_STATES = 2_000_000
EXPLORED_TRANSITIONS = 50_000_000
UNSTORED_OUTCOMES = 10**13
LISTED_OUTCOMES = 300_000_000
DISCOVERED_STATES = 20_000_000
FRACTIONAL_STATES = 500_000
OBSERVATIONS = 10_000_000
DENSE_CELLS = 200_000_000
HORIZON = 10_000_000
SAMPLED_HORIZON = 100_000
PLANNING = 1_000_000
HORIZON_CELLS = 500_000_000
RECORDED_CELLS = 100_000_000
MEMORY = 50
SEGMENTS = 10_000
CHANNELS = 5000
RUNS = 100_000
EPISODES = 100_000_000_000
EPISODE_STEPS = 50_000_000
MODEL_PATIENCE = 2_000_000
ENVIRONMENT_PATIENCE = 200_000
LOADED_ROWS = 20_000_000  # of one file; a larger log is read in batches
LOGGED_STEPS = 200_000_000
ARCHIVE_MEMBERS = 100_000
INDEX_BYTES = 20_000_000
BYTES_BEFORE_INDEX = 2_000_000_000
LABEL_BYTES = 4096  # on average


def listed_within[Item](
    items: Iterable[Item], limit: int, what: str, advice: str = ""
) -> list[Item]:
    """A list of the items, which may be endless."""
    some = list(islice(items, limit + 1))
    require_within(len(some), limit, what, advice)
    return some


def require_within(amount: float, limit: float, what: str, advice: str = "") -> None:
    if amount > limit:
        raise LimitError(
            f"too many {what}: {amount:,}, and the limit is {limit:,}{'; ' * bool(advice)}{advice}"
        )
