"""Logs that list states alone: a step leads from each row to the next."""

from typing import NamedTuple

import numpy as np

from bellmark.core.arrays import Flags, Floats, owners
from bellmark.core.text import counted
from bellmark.experience.steps import ENDED, UNSEEN, Steps


class EventSteps(NamedTuple):
    steps: Steps
    empty: Steps  # the episodes with no step
    is_late: Flags  # by row, whether it comes after its episode's terminal state
    notes: tuple[str, ...]


def link_events(
    rows: Steps, is_terminal: Flags, times: Floats | None, is_flagged: bool
) -> EventSteps:
    """Steps between rows, each of which leads to ENDED or UNSEEN if it is its episode's last.

    A row in a terminal state, or with a blank action, only says where the step before it led. So
    does the last row of a truncated episode, unless `is_flagged`: a column then says that this
    visit did not terminate. Any other last row is a visit that terminated. `times` makes a step's
    reward its duration.
    """
    rows = rows.with_rows()
    bounds = rows.bounds()
    is_idle = rows.actions() < 0
    closes = is_terminal[rows.state] | (is_idle & (rows.following == ENDED))
    earlier_count = np.cumsum(closes) - closes
    is_late = earlier_count > earlier_count[bounds[:-1]][owners(bounds)]
    is_open = rows.last & (rows.following == UNSEEN) & ~closes & ~is_late
    is_step = ~(closes | is_late | (is_open & (is_idle | (not is_flagged))))
    arrives = np.roll(closes, -1) & ~rows.last

    def compute_rewards(reward: Floats) -> Floats:
        """The last axis is that of the rows."""
        if times is None:
            reward = reward + np.where(arrives, np.roll(reward, -1, axis=-1), 0.0)
        else:
            reward = np.where(rows.last, 0.0, np.roll(times, -1) - times)
        return np.where(is_open, np.nan, reward)

    named = rows.named_rewards
    steps = rows._replace(
        reward=compute_rewards(rows.reward),
        named_rewards=compute_rewards(named.T).T if len(named) else named,
        following=np.where(arrives, np.int32(ENDED), rows.following),
        last=rows.last | ~np.roll(is_step, -1),
        arrival=np.where(rows.last, np.int32(-1), np.roll(rows.state, -1)),
    )
    empty = rows.part(is_empty := np.roll(rows.last, 1) & ~is_step)
    following = np.where(closes[is_empty], np.int32(ENDED), np.int32(UNSEEN))
    empty = empty._replace(
        following=following, last=np.ones(len(following), bool), arrival=empty.state
    )
    omitted = {
        "{} after an episode's end": is_late,
        "the reward of {} at which an episode was cut": is_open & (rows.reward != 0),
    }
    notes = tuple(
        f"Left out: {text.format(counted(int(marks.sum()), 'row'))}."
        for text, marks in omitted.items()
        if marks.any()
    )
    if times is None and rows.reward[closes & ~is_late].any():
        notes += ("A terminal row's reward is earned by the step that led to it.",)
    return EventSteps(steps.part(is_step), empty, is_late, notes)
