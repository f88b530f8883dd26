"""The model whose outcomes have the frequencies seen in some episodes."""

from collections.abc import Iterable

import numpy as np

from bellmark.core.arrays import Flags, Floats, Ints, offsets, owners, sums_by
from bellmark.core.errors import InputError
from bellmark.core.text import counted
from bellmark.experience.outcome_counts import OutcomeCounts, count_outcomes, number_pairs
from bellmark.experience.steps import ENDED, EmptyStarts, Source, Steps, concatenated
from bellmark.model.builders.assemble import from_outcomes
from bellmark.model.mdp import MDP

_MOST_DONORS = 16

# The state, action, next state, probability, reward and termination flag.
type _Outcomes = tuple[Ints, Ints, Ints, Floats, Floats, Flags]


def _filled_in(seen: OutcomeCounts, keep: Flags) -> OutcomeCounts:
    """A step into an unknown state keeps its reward, and leads where its pair's others went on to.

    If those all ended, it stays in its state, since it did not end. A pair with none is dropped.
    """
    pair = number_pairs(seen.state, seen.action)
    total = np.bincount(pair, seen.times * keep)
    lost = np.flatnonzero(~keep & (seen.times > 0) & (total[pair] > 0))
    donors = np.flatnonzero(keep & (seen.following >= 0))
    # Each lost outcome is shared among its pair's commonest ones, in proportion.
    donors = donors[np.lexsort((-seen.times[donors], pair[donors]))] if len(lost) else donors
    begin, stop = (np.searchsorted(pair[donors], pair[lost], side) for side in ("left", "right"))
    counts = np.minimum(stop - begin, _MOST_DONORS)
    first = offsets(counts)
    each = owners(first)
    donor = donors[(begin - first[:-1])[each] + np.arange(first[-1])]
    share = seen.times[donor] / sums_by(each, seen.times[donor], len(lost))[each]
    moved, stayed = seen.at(lost[each]), seen.at(lost[counts == 0])
    parts = [
        seen.at(np.flatnonzero(keep)),
        moved._replace(following=seen.following[donor], times=moved.times * share),
        stayed._replace(following=stayed.state),
    ]
    rows = np.concatenate([np.flatnonzero(keep), lost[each], lost[counts == 0]])
    return concatenated(parts).at(np.argsort(rows, kind="stable")) if len(lost) else parts[0]


def _drop_last_decision(steps: Steps, horizon: int) -> Steps:
    """At the horizon, a step does not show whether the process would have terminated."""
    is_final = steps.ages() == horizon - 1
    return steps._replace(last=steps.last | np.roll(is_final, -1)).part(~is_final)


def _append_terminal_starts(outcomes: _Outcomes, empty: EmptyStarts) -> _Outcomes:
    """A terminal state in which an episode began with a reward gets a step that pays it."""
    is_terminal = (empty.state < 0) & (empty.fraction > 0)
    is_paid = is_terminal & np.isin(empty.place, empty.place[is_terminal & (empty.value != 0)])
    state, fraction = empty.place[is_paid], empty.fraction[is_paid]
    probability = fraction / np.bincount(state, fraction)[state]
    added = state, 0 * state, state, probability, empty.value[is_paid], state >= 0
    return tuple(map(np.append, outcomes, added, strict=False))  # type: ignore[return-value]


def fitted_model(source: Source, blocks: Iterable[Steps]) -> MDP:
    """An ending that names no state stays in its own. Each distinct reward is kept."""
    layout = source.layout
    notes: tuple[str, ...] = ()
    if (horizon := source.horizon or 0) > 1:
        blocks = (_drop_last_decision(steps, horizon) for steps in blocks)
        notes = (f"Left out: each episode's step {horizon}, which the horizon ended.",)
    seen, starts = count_outcomes(layout, blocks)
    keep = seen.times > 0
    while True:  # a state seen only where episodes were cut would pass for a terminal one
        known = np.bincount(seen.state[keep], minlength=len(starts)) > 0
        if (leads_on := np.append(known, [False, True])[seen.following])[keep].all():
            break
        keep &= leads_on
    if not (starts := starts * known).any():
        raise InputError("every episode was cut in a state of which nothing is known")
    left_out = seen.times[~keep].sum()
    seen = seen if keep.all() else _filled_in(seen, keep)
    place = source.places.positions_of(source.states)
    pair = number_pairs(seen.state, seen.action)
    ended = seen.following == ENDED
    target = np.where(
        seen.final >= 0, seen.final, place[np.where(ended, seen.state, seen.following)]
    )
    probability = seen.times / np.bincount(pair, seen.times)[pair]
    outcomes = place[seen.state], seen.action, target, probability, seen.reward, ended
    if (empty := source.empty_starts) is not None:
        outcomes = _append_terminal_starts(outcomes, empty)
    model = from_outcomes(
        source.places, layout.actions, outcomes[:3], *outcomes[3:], layout.picture
    )
    note = (
        f"For {counted(left_out, 'step')} the next state has no data of its own; each keeps its "
        "reward and leads where like steps went on to, or else stays in its state."
    )
    start = sums_by(place, starts / starts.sum(), len(source.places))
    if empty is not None:
        has_rows = np.append(known, True)[empty.state]
        start *= 1 - empty.fraction.sum()
        start += sums_by(empty.place, empty.fraction * has_rows, len(start))
    return MDP(model, start / start.sum(), notes=notes + (note,) * bool(left_out))
