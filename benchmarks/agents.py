"""Each learning rule beside a hand-written loop for the Dyna maze: python benchmarks/agents.py"""

import heapq
from functools import partial

import numpy as np
from numba import njit
from timing import header, row, seconds

import bellmark as bm

MAZE = bm.examples.dyna_maze()
ALPHA, EPSILON, GAMMA = 0.1, 0.1, 0.95
START, GOAL = MAZE.states.index((2, 0)), MAZE.states.index((0, 8))
NEXT = np.array(
    [
        [MAZE.states.index(MAZE.outcomes(s, a)[0][1]) if s != (0, 8) else 0 for a in MAZE.actions]
        for s in MAZE.states
    ]
)


@njit(inline="always")
def act(q, state):
    if np.random.random() < EPSILON:
        return np.random.randint(4)
    best = q[state].argmax()
    return best if q[state, best] else np.random.randint(4)


@njit()
def traces(steps, is_watkins):
    q, trace = np.zeros((2, len(NEXT), 4))
    state, action = START, 0
    for _ in range(steps):
        after = NEXT[state, action]
        chosen = act(q, after)
        ahead = q[after].max() if is_watkins else q[after, chosen]
        error = (after == GOAL) + GAMMA * ahead - q[state, action]
        trace[state, action] += 1
        is_cut = after == GOAL or q[after, chosen] < ahead
        for i in range(q.size):
            q.flat[i] += ALPHA * error * trace.flat[i]
            trace.flat[i] *= 0.0 if is_cut else GAMMA * 0.5
        state, action = (START, act(q, START)) if after == GOAL else (after, chosen)
    return q


@njit()
def n_step(steps, n):
    q, path = np.zeros((len(NEXT), 4)), np.zeros((n, 2), np.int64)
    state, action, age = START, 0, 0
    for _ in range(steps):
        path[age % n, 0], path[age % n, 1] = state, action
        state, age = NEXT[state, action], age + 1
        action = act(q, state)
        target = 1.0 if state == GOAL else GAMMA * q[state, action]
        for back in range(1, min(n, age) + 1):
            if state == GOAL or back == n:
                s, a = path[(age - back) % n]
                q[s, a] += ALPHA * (target - q[s, a])
            target *= GAMMA
        if state == GOAL:
            state, action, age = START, act(q, START), 0
    return q


@njit(inline="always")
def error_of(q, model, state, action):
    after = model[state, action]
    return (after == GOAL) + GAMMA * q[after].max() - q[state, action]


@njit()
def dyna(steps, planning):
    q, model = np.zeros((len(NEXT), 4)), np.full((len(NEXT), 4), -1)
    seen, count, state = np.empty((q.size, 2), np.int64), 0, START
    for _ in range(steps):
        action = act(q, state)
        if model[state, action] < 0:
            seen[count, 0], seen[count, 1] = state, action
            count += 1
        model[state, action] = NEXT[state, action]
        q[state, action] += ALPHA * error_of(q, model, state, action)
        for _ in range(planning):
            s, a = seen[np.random.randint(count)]
            q[s, a] += ALPHA * error_of(q, model, s, a)
        state = START if NEXT[state, action] == GOAL else NEXT[state, action]
    return q


@njit()
def prioritized(steps, planning):
    q, model = np.zeros((len(NEXT), 4)), np.full((len(NEXT), 4), -1)
    before, count = np.empty((len(NEXT), 8, 2), np.int64), np.zeros(len(NEXT), np.int64)
    queue, state = [(0.0, 0, 0)][:0], START
    for _ in range(steps):
        s, a = state, act(q, state)
        after = NEXT[s, a]
        if model[s, a] < 0:
            model[s, a] = after
            before[after, count[after], 0], before[after, count[after], 1] = s, a
            count[after] += 1
        for turn in range(planning + 1):
            if turn:
                if not queue:
                    break
                _, s, a = heapq.heappop(queue)
            q[s, a] += ALPHA * error_of(q, model, s, a)
            for k in range(count[s]):
                size = abs(error_of(q, model, before[s, k, 0], before[s, k, 1]))
                if size > 1e-4:
                    heapq.heappush(queue, (-size, before[s, k, 0], before[s, k, 1]))
        state = START if after == GOAL else after
    return q


def main():
    header("Rule", "Steps a second", "By hand", "Ratio")
    rates = {"step_size": ALPHA, "exploration": EPSILON, "initial": 0}
    for method, rival, setting, steps in [
        (bm.Sarsa(lam=0.5, **rates), traces, False, 5_000_000),
        (bm.QLearning(lam=0.5, **rates), traces, True, 5_000_000),
        (bm.Sarsa(n=4, **rates), n_step, 4, 10_000_000),
        (bm.DynaQ(planning=50, **rates), dyna, 50, 500_000),
        (bm.DynaQ(planning=5, prioritized=True, **rates), prioritized, 5, 5_000_000),
    ]:
        ours = seconds(partial(bm.learn, MAZE, method=method, steps=steps, discount=GAMMA), 2)
        theirs = seconds(partial(rival, steps, setting), 2)
        row(method, steps / ours, steps / theirs, theirs / ours)


if __name__ == "__main__":
    main()
