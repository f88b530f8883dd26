"""Models from textbooks, each with named policies in `.policies`, and gridworlds from text maps."""

from bellmark.examples.cards import blackjack, easy21
from bellmark.examples.grids import (
    dyna_maze,
    grid,
    gridworld,
    racetrack,
    small_gridworld,
    windy_gridworld,
)
from bellmark.examples.operations import car_rental, inventory, machine_replacement
from bellmark.examples.small import gambler, random_walk, recycling_robot

__all__ = [
    "blackjack",
    "car_rental",
    "dyna_maze",
    "easy21",
    "gambler",
    "grid",
    "gridworld",
    "inventory",
    "machine_replacement",
    "racetrack",
    "random_walk",
    "recycling_robot",
    "small_gridworld",
    "windy_gridworld",
]
