"""Kernels for means of returns. They run over a whole block with no branch on where episodes end.

An episode that visits a cell M times, with returns that sum to S, is one observation (S, M). The
sums of S, M and their products give the mean and its variance clustered by episode.
"""

import numpy as np

from bellmark.core.arrays import Flags, Floats, Ints
from bellmark.core.compile import i64, inline, kernel, prefetch, summing_kernel, u32, u64
from bellmark.core.randomness import GOLDEN, mix
from bellmark.experience.steps import ENDED

# Sums are of returns less CENTRE, the first that the cell saw, so that large means lose no digits.
CENTRE, MASS, SUM, SS, SM, MM, EPISODES, STAMP, OWN_S, OWN_M, COLUMNS = map(u64, range(11))
KEPT = 7  # the columns after these describe the episode in hand
_NEGLIGIBLE = 1e-12
_PIECE_STRIDE = 1_000_003  # a prime, so that an episode's stretches fall in every group in turn


@inline
def _step_back(
    reward: Floats, last: Flags, discounts: Floats, out: Floats, t: int, ahead: float
) -> float:
    earned = reward[u64(t)] + discounts[last.view(np.uint8)[u64(t)]] * ahead
    out[u64(t)] = earned
    return float(earned)


@kernel
def sum_backward(reward: Floats, last: Flags, discounts: Floats, out: Floats) -> None:
    """G_t = r_t + discount * G_{t+1} within each episode. `discounts` is that and then 0.

    Each sum waits for the one after it, so four quarters are summed abreast. The returns of the
    episodes that straddle them are then worked out again.
    """
    size = len(reward)
    quarter = size // 4
    a = b = c = d = 0.0
    for t in range(size - 1, 4 * quarter - 1, -1):
        d = _step_back(reward, last, discounts, out, t, d)
    for t in range(quarter - 1, -1, -1):
        a = _step_back(reward, last, discounts, out, t, a)
        b = _step_back(reward, last, discounts, out, t + quarter, b)
        c = _step_back(reward, last, discounts, out, t + 2 * quarter, c)
        d = _step_back(reward, last, discounts, out, t + 3 * quarter, d)
    for part in range(3, 0, -1):
        t = part * quarter - 1
        while t >= (part - 1) * quarter and not last[t]:
            _step_back(reward, last, discounts, out, t, out[t + 1])
            t -= 1


@kernel
def passes_range(values: Floats, low: float, high: float) -> bool:
    """Quicker than finding their extremes, which seldom move."""
    passes = False
    for i in range(len(values)):
        passes |= (values[i] < low) | (values[i] > high)
    return passes


@kernel
def passes_extremes(reward: Floats, following: Ints, extremes: tuple[float, ...]) -> bool:
    """The least and the greatest reward of steps that end an episode, and then of the others."""
    passes = False
    for t in range(len(reward)):
        ends = following[t] == ENDED
        passes |= (reward[t] < (extremes[0] if ends else extremes[2])) | (
            reward[t] > (extremes[1] if ends else extremes[3])
        )
    return passes


@kernel
def mark_visits(
    cell: Ints,
    last: Flags,
    counted: int,
    first_only: bool,
    episode: int,
    stamps: Ints,
    mass: Floats,
) -> None:
    """1 for each visit that counts, and 0 for the rest."""
    age = 0
    for t in range(len(cell)):
        mass[t] = age < counted
        if first_only:
            mass[t] *= stamps[cell[t]] != episode
            stamps[cell[t]] = episode
        episode += last[t]
        age = 0 if last[t] else age + 1


@kernel
def record(
    cell: Ints,
    value: Floats,
    mass: Floats | None,
    weight: Floats | None,
    last: Flags,
    before: int,
    flat: Floats,
    heads: Ints,
    ahead: int | None,
) -> int:
    """Add visits to the flattened table, and list where episodes start. A missing factor is 1.

    Stores are what costs, so a first visit makes few. STAMP gets twice the step's number, counted
    from `before`, plus 1 if it is a later visit, and only those fill OWN_S and OWN_M. With no
    `mass`, SM holds only its excess over SUM, and MM and EPISODES theirs over MASS.
    """
    stamps = flat.view(np.int64)
    found = u64(0)
    begin = 0
    for t in range(len(cell)):
        if ahead is not None:
            soon = COLUMNS * u64(cell[min(t + ahead, len(cell) - 1)])
            prefetch(flat, soon)
            prefetch(flat, soon + OWN_M)
        m = 1.0 if mass is None else mass[t]
        w = 1.0 if weight is None else weight[t]
        c = u64(u32(cell[t])) * COLUMNS
        if flat[c + MASS] == 0:
            flat[c + CENTRE] = value[t]
        centre = flat[c + CENTRE]
        s = m * (value[t] - centre)
        flat[c + MASS] += w * m
        flat[c + SUM] += w * s
        flat[c + SS] += w * s * s
        if mass is not None:
            flat[c + SM] += w * s * m
            flat[c + MM] += w * m * m
            flat[c + EPISODES] += w * (m > 0)
        stamp = stamps[c + STAMP]
        stamps[c + STAMP] = 2 * (before + t)
        earlier = (stamp >> 1) - before
        if earlier >= begin:
            old_m = 1.0 if mass is None else mass[u64(earlier)]
            old_s = flat[c + OWN_S] if stamp & 1 else old_m * (value[u64(earlier)] - centre)
            old_m = flat[c + OWN_M] if stamp & 1 else old_m
            flat[c + SS] += 2 * w * s * old_s
            flat[c + SM] += w * (s * old_m + old_s * m)
            flat[c + MM] += 2 * w * m * old_m
            flat[c + EPISODES] -= w * (m > 0)
            flat[c + OWN_S] = old_s + s
            flat[c + OWN_M] = old_m + m
            stamps[c + STAMP] += 1
        heads[found] = begin
        closes = i64(last.view(np.uint8)[t])
        found += u64(closes)
        begin = max(begin, closes * (t + 1))
    return int(found)


@summing_kernel
def record_single(
    heads: Ints, value: Floats, mass: Floats | None, weight: Floats | None, line: Floats
) -> None:
    """`record` for one cell that each episode visits once, at `heads`: the start."""
    if line[MASS] == 0:
        line[CENTRE] = value[heads[0]]
    centre = line[CENTRE]
    total = first = ss = sm = mm = episodes = 0.0
    for episode in range(len(heads)):
        t = u32(heads[episode])
        m = 1.0 if mass is None else mass[t]
        w = 1.0 if weight is None else weight[t]
        s = m * (value[t] - centre)
        total += w * m
        first += w * s
        ss += w * s * s
        sm += w * s * m
        mm += w * m * m
        episodes += w * (m > 0)
    line[MASS] += total
    line[SUM] += first
    line[SS] += ss
    if mass is not None:
        line[SM] += sm
        line[MM] += mm
        line[EPISODES] += episodes


@kernel
def merge_tables(table: Floats, other: Floats) -> None:
    for c in range(len(table)):
        if table[c, MASS] == 0:
            table[c, CENTRE] = other[c, CENTRE]
        shift = other[c, CENTRE] - table[c, CENTRE]
        table[c, MASS] += other[c, MASS]
        table[c, SUM] += other[c, SUM] + shift * other[c, MASS]
        table[c, SS] += other[c, SS] + shift * (2 * other[c, SM] + shift * other[c, MM])
        table[c, SM] += other[c, SM] + shift * other[c, MM]
        table[c, MM] += other[c, MM]
        table[c, EPISODES] += other[c, EPISODES]


@kernel
def follow_cuts(
    following: Ints, last: Flags, discount: float, cut_at: Ints, factor: Floats
) -> None:
    """By step: where its episode was cut, and the discount left by then; 0 if it ended."""
    place = 0
    left = 0.0
    for t in range(len(last) - 1, -1, -1):
        if last[t]:
            place = following[t]
            left = 1.0 * (place != ENDED)
        left = left * discount if left > _NEGLIGIBLE else 0.0
        cut_at[t] = place
        factor[t] = left


@kernel
def deal_groups(
    last: Flags, episode: int, copies: int, stretch: int, run: int, group: Ints, sign: Floats
) -> None:
    """Give each episode, or each stretch of one, a number for its group and a random sign."""
    closed = age = piece = 0
    number = 0
    signed = 0.0
    for t in range(len(last)):
        if age == 0:
            own = episode + (closed >> (copies - 1)) + piece * _PIECE_STRIDE
            number = own // run
            signed = 1.0 - 2 * i64(mix(u64(own) * GOLDEN + GOLDEN) >> u64(63))
        group[t] = number
        sign[t] = signed
        age += 1
        if last[t] or age == stretch:
            closed += last[t]
            piece = 0 if last[t] else piece + 1
            age = 0


@kernel
def add_to_groups(group: Ints, cell: Ints, sign: Floats, terms: Floats, groups: Floats) -> None:
    """groups[group, cell] += sign * (1, *terms), with `terms` as [term, visit]."""
    for t in range(len(cell)):
        soon = min(t + 16, len(cell) - 1)
        prefetch(groups, (i64(group[soon]) * groups.shape[1] + cell[soon]) * groups.shape[2])
        g, c = u64(group[t]), u64(u32(cell[t]))
        groups[g, c, 0] += sign[t]
        for term in range(len(terms)):
            groups[g, c, term + 1] += sign[t] * terms[term, t]


@kernel
def add_completions(cell: Ints, cut_at: Ints, reach: Floats, values: Floats, out: Floats) -> None:
    """out[cell] += reach * values[cut_at], for two columns side by side."""
    for t in range(len(cell)):
        c, there = u64(u32(cell[t])), u64(u32(cut_at[t]))
        out[c, 0] += reach[t] * values[there, 0]
        out[c, 1] += reach[t] * values[there, 1]
