"""Refuses a log with no flags where taking every episode as terminated would be a guess."""

from bellmark.core.errors import InputError
from bellmark.core.text import counted
from bellmark.experience.logs.columns import HOW_TO_END
from bellmark.experience.logs.source import LogTotals

_FEW_EPISODES = 10
_LONG_SEQUENCE = 10  # steps, for the only episode of a log
_LONG_EPISODE = 30


def create_unclear_ending_error(state: str) -> InputError:
    return InputError(
        f"no column says which episodes ended, and one stops at the state {state}, from which "
        f"others go on: it may have ended there or been cut. {HOW_TO_END}"
    )


def refuse_long_sequences(totals: LogTotals, state_count: int, max_length: int) -> None:
    """Long episodes in which states recur are likely truncated, if few or of one length."""
    episodes, _, steps, _ = totals
    is_few = episodes < _FEW_EPISODES and steps >= 2 * state_count
    is_even = steps == episodes * max_length and max_length > state_count
    if (is_few or is_even) and steps >= episodes * (
        _LONG_SEQUENCE if episodes == 1 else _LONG_EPISODE
    ):
        raise InputError(
            f"the log has {counted(episodes, 'sequence')} of {steps // episodes:,} rows in which "
            "states "
            "recur, and no column says whether the process ended at the last row or only the "
            f"observation did. {HOW_TO_END}"
        )
