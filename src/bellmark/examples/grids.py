"""Gridworlds. States are (row, column), counted from the top left."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from bellmark.core import checks
from bellmark.core.errors import InputError
from bellmark.model.mdp import MDP
from bellmark.model.results.pictures import GridPicture

Cell = tuple[int, int]
Step = Callable[[Cell, str], Iterable[Sequence[Any]]]

MOVES = {"north": (-1, 0), "south": (1, 0), "east": (0, 1), "west": (0, -1)}


def _moved(rows: Sequence[str], cell: Cell, move: Cell) -> Cell:
    row, column = cell[0] + move[0], cell[1] + move[1]
    is_open = 0 <= row < len(rows) and 0 <= column < len(rows[0]) and rows[row][column] != "#"
    return (row, column) if is_open else cell


def _world(rows: Sequence[str], step: Step, terminal: str) -> MDP:
    """Episodes start on the cells marked S, or else anywhere."""
    letters = {
        (r, c): letter
        for r, row in enumerate(rows)
        for c, letter in enumerate(row)
        if letter != "#"
    }
    live = [cell for cell, letter in letters.items() if letter not in terminal]
    if not (starts := [cell for cell in live if letters[cell] == "S"] or live):
        raise InputError("the map has no cell to move from")
    mdp = MDP.from_function(
        step,
        lambda cell: () if letters[cell] in terminal else MOVES,
        start=dict.fromkeys(starts, 1 / len(starts)),
        states=letters,
        state_names=("row", "column"),
        picture=GridPicture(tuple(rows), MOVES, terminal),
    )
    return mdp.with_policies({"random": "uniform"})


def grid(
    text: str | Sequence[str],
    *,
    rewards: Mapping[str, float] | None = None,
    step_reward: float = -1.0,
    terminal: str = "GH",
    slip: float = 0.0,
) -> MDP:
    """A gridworld from a map. States are (row, column), counted from the top left.

    Parameters
    ----------
    text
        The map's rows: `#` is a wall, `S` a start, `.` open, and other letters are yours.
    rewards
        `{letter: reward}` for entering such a cell.
    step_reward
        What every move pays.
    terminal
        The letters of cells that end the episode.
    slip
        The chance that a move goes sideways instead.

    Returns
    -------
    MDP
        The model.

    Raises
    ------
    InputError
        If an input is not valid. The message names the place and the cause.

    Examples
    --------
    >>> bm.solve(bm.examples.grid(["S.#G", "...."])).start_value
    -5.0
    """
    lines = text.splitlines() if isinstance(text, str) else text
    rows = ["".join(line.split()) for line in lines if line.strip()]
    for number, row in enumerate(rows, 1):
        if len(row) != len(rows[0]):
            raise InputError(
                f"row {number} of the map has {len(row)} cells and the first has {len(rows[0])}; "
                "'.' is open"
            )
    pay = dict(rewards or {})
    slip = checks.fraction("slip", slip)
    if absent := [letter for letter in pay if not any(letter in set(row) for row in rows)]:
        raise InputError(f"rewards names {absent[0]!r}, which is not on the map")

    def step(cell: Cell, action: str) -> Iterable[Sequence[Any]]:
        down, right = MOVES[action]
        for chance, move in (
            (1 - slip, (down, right)),
            (slip / 2, (right, down)),
            (slip / 2, (-right, -down)),
        ):
            there = _moved(rows, cell, move)
            yield (
                chance,
                there,
                step_reward + (pay.get(rows[there[0]][there[1]], 0.0) if there != cell else 0.0),
            )

    return _world(rows, step, terminal)


def gridworld() -> MDP:
    """Sutton and Barto's 5x5 gridworld (example 3.5). It never ends; the book discounts by 0.9.

    Returns
    -------
    MDP
        The model.

    Examples
    --------
    >>> round(bm.evaluate(bm.examples.gridworld(), "uniform", discount=0.9).v[0, 1], 1)
    8.8
    """
    rows = (".A.B.", ".....", "...b.", ".....", ".a...")
    jumps = {(0, 1): ((4, 1), 10), (0, 3): ((2, 3), 5)}

    def step(cell: Cell, action: str) -> Iterable[Sequence[Any]]:
        there = _moved(rows, cell, MOVES[action])
        return [(1, *jumps.get(cell, (there, -(there == cell))))]

    return _world(rows, step, "")


def small_gridworld() -> MDP:
    """The 4x4 gridworld of example 4.1: each move costs 1 until either corner is reached.

    Returns
    -------
    MDP
        The model.

    Examples
    --------
    >>> round(bm.evaluate(bm.examples.small_gridworld(), "uniform").v[0, 1], 6)
    -14.0
    """
    return grid(["G...", "....", "....", "...G"])


def windy_gridworld() -> MDP:
    """Example 6.5: reach the goal against a wind that blows north in the middle columns.

    Returns
    -------
    MDP
        The model.

    Examples
    --------
    >>> bm.solve(bm.examples.windy_gridworld()).start_value
    -15.0
    """
    rows = ("." * 10,) * 3 + ("S......G..",) + ("." * 10,) * 3
    wind = (0, 0, 0, 1, 1, 1, 2, 2, 1, 0)

    def step(cell: Cell, action: str) -> Iterable[Sequence[Any]]:
        down, right = MOVES[action]
        return [
            (
                1,
                (min(max(cell[0] + down - wind[cell[1]], 0), 6), min(max(cell[1] + right, 0), 9)),
                -1,
            )
        ]

    return _world(rows, step, "G")


def dyna_maze() -> MDP:
    """The maze of figure 8.2 (discount 0.95), which pays 1 at the goal.

    Returns
    -------
    MDP
        The model.

    Examples
    --------
    >>> bm.solve(bm.examples.dyna_maze(), discount=0.95).policy[1, 8]
    'north'
    """
    rows = [".......#G", "..#....#.", "S.#....#.", "..#......", ".....#...", "........."]
    return grid(rows, rewards={"G": 1.0}, step_reward=0.0)


_TRACK = (
    ["###" + "." * 13 + "G"]
    + ["##" + "." * 14 + "G"] * 2
    + ["#" + "." * 15 + "G"]
    + ["." * 16 + "G"] * 2
    + ["." * 10 + "#" * 7]
    + ["." * 9 + "#" * 8] * 7
    + ["#" + "." * 8 + "#" * 8] * 8
    + ["##" + "." * 7 + "#" * 8] * 7
    + ["###" + "." * 6 + "#" * 8] * 2
    + ["###" + "S" * 6 + "#" * 8]
)
_TOP_SPEED = 4
_CHANGES = [(up, right) for up in (-1, 0, 1) for right in (-1, 0, 1)]


def racetrack(track: Sequence[str] = tuple(_TRACK), stall: float = 0.1) -> MDP:
    """Exercise 5.12: drive to the finish in the fewest steps, and start again after a crash.

    States are (row, column, speed up, speed right), and actions change the two speeds.

    Parameters
    ----------
    track
        Rows of `.` for road, `#` for grass, `S` for the start and `G` for the finish. The default
        is a right turn like the book's.
    stall
        The chance that an action has no effect.

    Returns
    -------
    MDP
        The model.

    Raises
    ------
    InputError
        If an input is not valid. The message names the place and the cause.

    Examples
    --------
    >>> bm.solve(bm.examples.racetrack()).start_value > -15
    True
    """
    rows = [row for row in (track.split() if isinstance(track, str) else track) if row]
    letters = {(r, c): letter for r, row in enumerate(rows) for c, letter in enumerate(row)}
    starts = [(*cell, 0, 0) for cell, letter in letters.items() if letter == "S"]
    if not starts or "G" not in letters.values() or len(set(map(len, rows))) > 1:
        raise InputError(
            "a track needs rows of one length, with S on its start and G on its finish"
        )
    stall = checks.fraction("stall", stall)

    def actions(state: tuple[int, ...]) -> list[Cell]:
        def is_legal(change: Cell) -> bool:
            speeds = state[2] + change[0], state[3] + change[1]
            return any(speeds) and all(0 <= speed <= _TOP_SPEED for speed in speeds)

        return [] if letters[state[0], state[1]] == "G" else list(filter(is_legal, _CHANGES))

    def drive(row: int, column: int, up: int, right: int) -> list[tuple[float, Any]]:
        cell = row, column
        for part in range(1, (length := max(up, right)) + 1):
            cell = row - int(up * part / length + 0.5), column + int(right * part / length + 0.5)
            if letters.get(cell, "#") == "#":
                return [(1 / len(starts), start) for start in starts]
            if letters[cell] == "G":
                return [(1.0, (*cell, 0, 0))]
        return [(1.0, (*cell, up, right))]

    def step(state: tuple[int, ...], change: Cell) -> Iterable[Sequence[Any]]:
        row, column, up, right = state
        for chance, (faster, wider) in ((1 - stall, change), (stall, (0, 0))):
            for share, there in drive(row, column, up + faster, right + wider):
                yield chance * share, there, -1

    return MDP.from_function(
        step,
        actions,
        start=dict.fromkeys(starts, 1 / len(starts)),
        state_names=("row", "column", "up", "right"),
        picture=GridPicture(tuple(rows), blank="G"),
    ).with_policies({"random": "uniform"})
