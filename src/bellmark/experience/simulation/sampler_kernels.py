"""Runs many episodes abreast, so that the processor always has a draw not waiting on memory.

Episode e's step t uses random word number (e, t), however the episodes are shared out.
"""

from bellmark.core.arrays import Flags, Floats, Ints
from bellmark.core.compile import CACHED, i64, kernel, prefetch, u64
from bellmark.core.randomness import GOLDEN, mix
from bellmark.experience.simulation.alias import WIDTH, first_and_count, pick, slot_for, span_after

LANES = 16
AGE_BITS = 26  # a lane's clock is its episode's number, followed by this many bits for the step
# What each lane remembers, as offsets into one flat array: constant strides make tighter code.
CLOCK, STOP, SPAN, LENGTH, BITS, DRAWN, LANE_WORDS = (u64(LANES * i) for i in range(7))


@kernel
def run_lanes(
    table: Ints,
    start: int,
    key: int,
    max_steps: int,
    lanes: Ints,
    trace: Ints,
    begin: int,
    stop: int,
) -> bool:
    """Write each draw as 2 * outcome + whether it closes the episode. True if any lane goes on.

    Short loops with no branch overlap best. A lane that is done draws on, past its length.
    """
    one = u64(1)
    ages = u64(2**AGE_BITS - 1)
    every = u64(LANES)
    for at in range(u64(begin), u64(stop)):
        for lane in range(every):
            bits = lanes[BITS + lane] = mix(key + lanes[CLOCK + lane] * GOLDEN)
            lanes[DRAWN + lane] = slot_for(lanes[SPAN + lane], bits)
        if 2 * len(table) > CACHED:
            for lane in range(every):
                prefetch(table, WIDTH * lanes[DRAWN + lane])
        for lane in range(every):
            outcome = lanes[DRAWN + lane] = pick(table, lanes[DRAWN + lane], lanes[BITS + lane])
            lanes[SPAN + lane] = span_after(table, outcome)
        going = u64(0)
        for lane in range(every):
            clock = lanes[CLOCK + lane]
            span = lanes[SPAN + lane]
            closes = (first_and_count(span)[1] == 0) | (clock & ages == u64(max_steps - 1))
            is_due = u64(i64(clock) < i64(lanes[STOP + lane]))
            lanes[DRAWN + lane] += lanes[DRAWN + lane] + u64(closes)
            lanes[CLOCK + lane] = (clock | ages if closes else clock) + one
            lanes[SPAN + lane] = start if closes else span
            lanes[LENGTH + lane] += is_due
            going |= is_due
        for lane in range(u64(len(trace))):
            trace[lane, at] = lanes[DRAWN + lane]
        if not going:
            return False
    return True


@kernel
def unpack(
    lengths: Ints,
    trace: Ints,
    places: Ints,
    rewards: Floats,
    state: Ints,
    reward: Floats,
    following: Ints,
    last: Flags,
) -> None:
    """Lay the lanes end to end. `places` packs two states in a word: this and the next."""
    at = u64(0)
    for lane in range(len(trace)):
        draws = trace[lane]
        for t in range(lengths[lane]):
            last[at + t] = draws[t] & 1
        for t in range(lengths[lane]):
            outcome = u64(draws[t]) >> u64(1)
            place = places[outcome]
            reward[at + t] = rewards[outcome]
            state[at + t], following[at + t] = place & 0xFFFFFFFF, place >> 32
        at += lengths[lane]
