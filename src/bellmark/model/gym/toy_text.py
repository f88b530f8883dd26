"""The maps of Gymnasium's own toy-text worlds."""

from typing import Any

from bellmark.model.results.pictures import BlackjackPicture, GridPicture


def picture_of(env: Any) -> GridPicture | BlackjackPicture | None:
    """Only Gymnasium's own toy-text worlds are recognised, and only with their own observations."""
    inner = env.unwrapped
    if env.observation_space != inner.observation_space:
        return None
    kinds = {
        f"{kind.__module__}.{kind.__name__}".removeprefix("gymnasium.envs.toy_text.")
        for kind in type(inner).__mro__
    }
    north = (-1, 0)
    east = (0, 1)
    south = (1, 0)
    west = (0, -1)
    if "blackjack.BlackjackEnv" in kinds:
        return BlackjackPicture()
    if "frozen_lake.FrozenLakeEnv" in kinds:
        rows = tuple(b"".join(row).decode().replace("F", ".") for row in inner.desc)
        return GridPicture(rows, dict(enumerate([west, south, east, north])), "HG")
    if "cliffwalking.CliffWalkingEnv" in kinds:
        rows = ("." * 12,) * 3 + ("S" + "C" * 10 + "G",)
        return GridPicture(rows, dict(enumerate([north, east, south, west])), "CG")
    if "taxi.TaxiEnv" in kinds:
        lines = [b"".join(row).decode() for row in inner.desc[1:-1]]
        fences = tuple(
            (r, c) for r, line in enumerate(lines) for c in range(4) if line[2 * c + 2] == "|"
        )
        layers = tuple(f"{origin} to {goal}" for origin in [*"RGYB", "aboard"] for goal in "RGYB")
        rows = tuple(line[1::2] for line in lines)
        moves = dict(enumerate([south, north, east, west]))
        return GridPicture(rows, moves, "", layers, fences, {4: "pick", 5: "drop"})
    return None
