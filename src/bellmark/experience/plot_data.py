"""The data for plots of a log."""

import numpy as np

from bellmark.core.errors import InputError
from bellmark.core.text import counted
from bellmark.experience.logs.source import LogSource
from bellmark.experience.outcome_counts import count_transitions
from bellmark.model.labels.base import ListLabels
from bellmark.model.results.plot_data import MatrixData, PathData


def build_matrix_data(log: LogSource, max_bins: int) -> MatrixData:
    transitions = count_transitions(log)
    state, arrival = transitions.state, transitions.arrival
    count = transitions.probability * transitions.pair_total
    columns = log.places
    if (arrival < 0).any():
        columns = ListLabels("state", [*columns, "(end)"])
        arrival = arrival % len(columns)
    shape = min(len(log.states), max_bins), min(len(columns), max_bins)
    weights = np.zeros(shape)
    cell = state.astype(np.int64) * shape[0] // len(log.states), arrival * shape[1] // len(columns)
    np.add.at(weights, cell, count)
    return MatrixData(weights, log.states, columns, "share of the state's steps")


def build_path_data(log: LogSource, number: int) -> PathData:
    index = number
    for steps in log.as_written():
        if index < len(bounds := steps.bounds()) - 1:
            break
        index -= len(bounds) - 1
    else:
        raise InputError(f"the log has {counted(log.episodes, 'episode')}, numbered from 0")
    steps = steps.part(slice(bounds[index], bounds[index + 1]))
    path = np.append(log.places.positions_of(log.states)[steps.state], log.find_arrivals(steps)[-1])
    title = f"Episode {number}: {counted(len(steps.state), 'step')}, return {steps.reward.sum():g}"
    return PathData(log.places, log.picture, path[path >= 0], title)
