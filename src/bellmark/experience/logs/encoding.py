"""A table of logged steps becomes arrays, over the table's own labels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from operator import call
from typing import Any

import numpy as np
import polars as pl

from bellmark.core.arrays import NO_FLOATS, NO_INTS, Flags, Floats, Ints, read_only
from bellmark.core.compile import kernel, u64
from bellmark.core.errors import InputError
from bellmark.core.indexing import gather
from bellmark.core.names import part_order
from bellmark.core.text import some
from bellmark.core.threads import in_order, over_range
from bellmark.experience.logs.columns import LogColumns, listed
from bellmark.experience.logs.events import link_events
from bellmark.experience.logs.ordering import RESTARTED_KEYS, ending_marks, ordering
from bellmark.experience.steps import ENDED, UNSEEN, Steps
from bellmark.model.labels.kinds import FrameLabels
from bellmark.tables.encoding import (
    encode,
    encode_groups,
    encode_steps,
    label_columns,
    require_labels,
)
from bellmark.tables.parsing import flags, numbers, parsed
from bellmark.tables.spelling import blank_missing_tokens
from bellmark.tables.table import Table
from bellmark.tables.times import compute_elapsed, parse_durations
from bellmark.tables.totals import refuse_total_row

_BLANK_REWARD = (
    "the number is missing; if a blank reward means 0 pass missing='zero', and if it is unknown "
    "pass missing='drop' (--missing)"
)


@dataclass
class Encoded:
    """Steps whose states are rows of `states`, which also lists those only arrived at."""

    steps: Steps
    states: pl.DataFrame
    actions: pl.DataFrame | None  # a last one that is null stands for a row with no action
    lookalikes: str
    notes: tuple[str, ...] = ()
    empty: Steps | None = None  # the episodes with no step
    clusters: pl.DataFrame | None = None

    def visited(self) -> Flags:
        seen = np.zeros(self.states.height, bool)
        seen[self.steps.state] = True
        return seen

    def cut_at(self) -> Ints:
        after = self.steps.following[self.steps.last]
        if self.empty is not None:
            after = np.append(after, self.empty.state[self.empty.following != ENDED])
        return after[after >= 0]

    def renumbered(self, state_rank: Ints, action_rank: Ints | None = None) -> Steps:
        """In other labels. An episode that arrives at a state of rank -1 has ended."""
        steps = self.steps
        if action_rank is not None:
            steps = steps._replace(action=action_rank.take(steps.action))
        if np.array_equal(state_rank, np.arange(len(state_rank))):
            return steps
        rank = np.append(state_rank, np.array([UNSEEN, ENDED], np.int32))
        return steps._replace(
            state=gather(rank, steps.state), following=gather(rank, steps.following)
        )


def _next_states(table: Table, columns: LogColumns, here: pl.DataFrame) -> pl.DataFrame:
    """Columns that the user lists pair up in that order, unless their names pair them."""
    assert columns.next_state is not None
    there = label_columns(table, columns.next_state)
    is_listed = len(listed(columns.next_state)) == there.width == len(listed(columns.state or ()))
    if is_listed and there.width == here.width and not part_order(here.columns, there.columns):
        return pl.DataFrame(map(pl.Series.alias, there, here.columns, strict=False))
    if not part_order(here.columns, there.columns):
        raise InputError(
            f"{table.name}: the columns {some(there.columns)} do not match {some(here.columns)} "
            "by name; list both in one order with state= and next_state="
        )
    return there


def _actions(table: Table, columns: LogColumns) -> tuple[Ints, pl.DataFrame | None]:
    if columns.action is None:
        return NO_INTS, None
    (action,), actions = encode(table, label_columns(table, columns.action))
    if actions.width > 1:
        actions = pl.DataFrame({"action": [str(parts) for parts in actions.iter_rows()]})
    return action, actions


def _read_numbers(
    table: Table, name: str, is_optional: Flags | bool, default: Floats | float
) -> Floats:
    """A blank cell gets `default` where it `is_optional`, and is an error elsewhere."""
    if not np.any(is_optional):
        return numbers(table, name)
    column = table.column(name)
    if column.dtype == pl.String:
        table = replace(table, frame=blank_missing_tokens(column).to_frame())
    values = parsed(table, name).fill_nan(None)
    is_blank = values.is_null().to_numpy() & is_optional
    known = numbers(replace(table, frame=values.set(pl.Series(is_blank), 0.0).to_frame()), name)
    return np.where(is_blank, default, known)


def _read_rewards(table: Table, columns: LogColumns, is_idle: Flags | bool) -> list[Floats]:
    """A row with no action may leave its reward out, which is then 0. An unknown one is NaN."""
    if columns.reward is None:
        return [np.zeros(len(table))]
    is_unknown: Flags | bool = columns.missing == "drop"
    if "has_reward" in columns.markers:
        is_unknown = ~flags(table, "has_reward")
    is_optional = is_idle | is_unknown | (columns.missing == "zero")
    default = np.where(is_unknown & ~np.asarray(is_idle), np.nan, 0.0)
    rewards = []
    for name in table.columns(columns.reward):
        own = table
        if columns.elapsed:
            own = replace(table, frame=parse_durations(table, name, columns.elapsed).to_frame())
        if columns.missing == "refuse" and (column := own.column(name)).has_nulls():
            own.refuse(
                column.is_null() & pl.Series(~np.broadcast_to(is_optional, len(own))),
                column,
                _BLANK_REWARD,
            )
        rewards.append(_read_numbers(own, name, is_optional, default))
    return rewards


def _read_probabilities(table: Table, name: str | None, is_idle: Flags | bool) -> Floats:
    if name is None:
        return NO_FLOATS
    values = _read_numbers(table, name, is_idle, 1.0)
    is_bad = pl.Series((values <= 0) | (values > 1 + 1e-9))
    table.refuse(is_bad, table.column(name), "{} is not a possible probability")
    return values


def _weights(table: Table, columns: LogColumns) -> Floats:
    if columns.weight is None:
        return NO_FLOATS
    values = numbers(table, columns.weight)
    bad = (values < 0) | (values > 2**53)
    if not columns.is_saved(table):  # what was saved opens; estimating from it is refused later
        bad |= values % 1 != 0
    cause = (
        "{} is not a count; a weight says how many times the episode happened, and a share or a "
        "sampling weight would make the intervals wrong"
    )
    table.refuse(pl.Series(bad), table.column(columns.weight), cause)
    return values


@kernel
def _follow(begin: int, stop: int, state: Ints, last: Flags, following: Ints) -> None:
    """Each row leads to the next, as if every episode had ended."""
    for t in range(u64(begin), u64(min(stop, len(state) - 1))):
        after = state[t + u64(1)]
        following[t] = np.int32(ENDED) if last[t] else after
    following[-1] = ENDED


def encode_log(table: Table, columns: LogColumns) -> Encoded:
    if columns.state is None:
        here = pl.repeat("any", len(table), eager=True).alias("state").to_frame()
    else:
        here = label_columns(table, columns.state)
    ended, cut = ending_marks(table, columns)

    @cache
    def encode_labels() -> tuple[Any, ...]:
        if columns.next_state is None:
            codes, states = encode(table, here)
            rest = table
        else:
            there = _next_states(table, columns, here)
            codes, states, rest = encode_steps(table, here, there, ended, columns.is_saved(table))
        action, actions = _actions(rest, columns)
        return codes, states, action, actions, rest.lookalikes

    def try_rewards() -> list[Floats] | None:
        try:
            return _read_rewards(table, columns, False)
        except InputError:  # a row with no action may yet be excused
            return None

    terminates = None
    if columns.episode is None and columns.terminal and not columns.is_loose:
        codes, states, *_ = encode_labels()
        terminates = _terminal_marks(states, columns)[codes[-1]]
    jobs: list[Callable[[], Any]] = [
        encode_labels,
        partial(ordering, table, columns, terminates),
        try_rewards,
    ]
    (codes, states, action, actions, lookalikes), (rows, last), rewards = in_order(call, jobs)
    is_idle = action.min(initial=0) < 0 and action < 0
    rewards = rewards or _read_rewards(table, columns, is_idle)
    if codes[0].min() < 0:
        require_labels(table, here, codes[0] < 0, "state")
    if not columns.is_saved(table):
        labels = (
            [*here, *label_columns(table, names)]
            if (names := columns.list_names("action", "episode"))
            else [*here]
        )
        refuse_total_row(table, labels, rewards if columns.reward else [])

    def ordered(values: Any) -> Any:
        return values if rows is None or values is None or not len(values) else gather(values, rows)

    def refuse(bad: Flags, name: Any, cause: str, shift: int = 0) -> None:
        if bad.any():
            index = int(bad.argmax()) + shift
            table.fail(index if rows is None else rows[index], listed(name)[0], cause)

    state = ordered(codes[0])
    following = np.empty_like(state)
    over_range(_follow, len(state), len(state), read_only(state), read_only(last), following)
    rewards = list(map(ordered, rewards))
    unit, clusters = (
        (NO_INTS, None)
        if columns.cluster is None
        else encode_groups(replace(table, lookalikes=lookalikes), columns.cluster)
    )
    steps = Steps(
        state=state,
        reward=rewards[0],
        following=following,
        last=last,
        action=ordered(action),
        probability=ordered(_read_probabilities(table, columns.probability, is_idle)),
        weight=ordered(_weights(table, columns)),
        arrival=ordered(codes[1]) if len(codes) > 1 else NO_INTS,
        row=NO_INTS if rows is None else rows,
        named_rewards=np.array(rewards).T if len(rewards) > 1 else NO_FLOATS,
        unit=ordered(unit),
    )
    for role, values in (("weight", steps.weight), ("cluster", steps.unit)):
        if len(values):
            changes = (values[1:] != values[:-1]) & ~last[:-1]
            refuse(changes, getattr(columns, role), f"the {role} changes within an episode", 1)
    encoded = Encoded(steps, states, actions, lookalikes, clusters=clusters)
    if columns.lists_events:
        marking = replace(columns, terminal=None)
        if (
            columns.terminal is not None
            and columns.terminated is None
            and columns.truncated is None
        ):
            marking = replace(marking, terminated=False)
        steps = _with_endings(steps, ordered(ended), ordered(cut), states, marking, here, refuse)
        times = None
        if columns.elapsed and columns.reward is None:
            names = listed(columns.order or ())
            times = ordered(compute_elapsed(table, names, columns.order_format, columns.elapsed))
        is_flagged = ended is not None or cut is not None
        encoded.steps, encoded.empty, is_late, encoded.notes = link_events(
            steps, _terminal_marks(states, columns), times, is_flagged
        )
        if table.files and columns.order is None and is_late.any():
            file = ordered(table.get_file_indices())
            refuse(
                is_late[1:] & (file[1:] != file[:-1]),
                here.columns[0],
                f"this episode ended in an earlier file, {RESTARTED_KEYS}",
                1,
            )
    else:
        encoded.steps = _with_endings(
            steps, ordered(ended), ordered(cut), states, columns, here, refuse
        )
        if "has_step" in columns.markers:
            has_step = ordered(flags(table, "has_step"))
            steps = encoded.steps.with_rows()
            refuse(
                ~has_step & ~(last & np.roll(last, 1)),
                "has_step",
                "an episode with no step has one row",
            )
            encoded.steps, empty = steps.part(has_step), steps.part(~has_step)
            encoded.empty = empty._replace(arrival=empty.state)
        if encoded.steps.action.min(initial=0) < 0:
            encoded.steps = _without_closing_rows(encoded.steps.with_rows())
    if encoded.actions is not None and encoded.steps.action.min(initial=0) < 0:
        encoded.steps.action[encoded.steps.action < 0] = encoded.actions.height
        encoded.actions = encoded.actions.vstack(encoded.actions.clear(1))
    return encoded


def _terminal_marks(states: pl.DataFrame, columns: LogColumns) -> Flags:
    """By state, and last for no state."""
    labels = FrameLabels("state", states)
    is_terminal = np.zeros(states.height + 1, bool)
    is_terminal[[labels.match(state) for state in columns.terminal or ()]] = True
    is_terminal[-1] = False
    return is_terminal


def _with_endings(
    steps: Steps,
    ended: Flags | None,
    cut: Flags | None,
    states: pl.DataFrame,
    columns: LogColumns,
    here: pl.DataFrame,
    refuse: Callable[..., None],
) -> Steps:
    """Check that each episode hangs together, and say where its last step led."""
    goes_on = ~steps.last[:-1]
    is_idle = steps.action < 0
    if is_idle.any():
        refuse(is_idle & ~steps.last, columns.action, "the action is missing")
        goes_on &= ~is_idle[1:]  # a closing row may follow the one that was marked
    is_unmarked = all(x is None for x in (ended, cut, columns.next_state, columns.terminal))
    if is_unmarked and columns.terminated is not False:
        return steps
    ends = np.flatnonzero(steps.last)

    def at_ends(marks: Flags, name: Any) -> Flags:
        refuse(marks[:-1] & goes_on, str(name), "this step comes after its episode's end", 1)
        is_closed = (is_idle[ends] & ~steps.last[ends - 1]) if is_idle.any() else False
        return np.asarray(marks[ends] | (marks[ends - 1] & is_closed))

    final = np.full(len(ends), -1, np.int32)
    if columns.next_state is not None:
        cause = (
            f"this is not the {listed(columns.next_state)[0]} of the step before; "
            "is a row missing or out of order?"
        )
        jumps = (steps.arrival != steps.following) & (steps.arrival >= 0) & ~steps.last
        refuse(jumps, here.columns[0], cause, 1)
        final = steps.arrival[ends]
        if (
            columns.terminated is None
            and cut is None
            and (columns.is_loose or columns.terminal is not None)
        ):
            cause = (
                "the next state is blank, which may mean that the episode ended or that it is "
                "unknown; mark the rows that ended with terminated= (--terminated)"
            )
            refuse(
                steps.last & (steps.arrival < 0) & (steps.actions() >= 0), columns.next_state, cause
            )
    is_cut = np.zeros(len(ends), bool) if cut is None else at_ends(cut, columns.truncated)
    if ended is not None:
        is_over = at_ends(ended, columns.terminated)
    elif columns.terminated is True:
        is_over = ~is_cut
    elif columns.terminated is False or columns.terminal is not None or columns.is_loose:
        is_over = np.zeros(len(ends), bool)
    else:  # what is inferred to be cut must arrive at a state with no rows; the caller checks
        is_over = final < 0 if columns.infers_endings else ~is_cut
    if columns.terminal is not None:
        is_terminal = _terminal_marks(states, columns)
        marks = is_terminal[steps.arrival] | (is_terminal[steps.following] & ~steps.last)
        is_over = is_over | at_ends(marks, here.columns[0])
    steps.following[ends] = np.where(is_over, ENDED, np.where(final < 0, UNSEEN, final))
    return steps


def _without_closing_rows(steps: Steps) -> Steps:
    """A last row with no action and no reward only says where the step before it led.

    If some such rows of ended episodes do pay, all of those are steps: dropping only the unpaid
    ones would bias the value of their state.
    """
    idle = np.flatnonzero(steps.action < 0)
    is_paid = (steps.named_rewards if len(steps.named_rewards) else steps.reward[:, None])[
        idle
    ].any(axis=1)
    is_alone = steps.last[idle - 1]
    is_over = steps.following[idle] == ENDED
    is_step = is_paid | (is_over & (is_alone | is_paid.any()))
    closing = idle[~is_step & ~is_alone]
    arrival = steps.arrival if len(steps.arrival) else np.full(len(steps.state), -1, np.int32)
    arrival[closing - 1] = steps.state[closing]
    steps.following[closing[steps.following[closing] == ENDED] - 1] = ENDED
    steps.last[closing - 1] = True
    keep = np.ones(len(steps.state), bool)
    keep[idle[~is_step]] = False
    return steps._replace(arrival=arrival).part(keep)
