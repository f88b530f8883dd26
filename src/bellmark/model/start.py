"""Where episodes start, however that was given."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from bellmark.core.arrays import Floats
from bellmark.core.errors import InputError
from bellmark.model.builders.row_kernels import NEGATIVE_TOLERANCE, SUM_TOLERANCE
from bellmark.model.layout import Layout


def start_vector(layout: Layout, start: Any) -> Floats:
    if not isinstance(start, Mapping | list | np.ndarray) and not hasattr(start, "to_numpy"):
        if not isinstance(start, Hashable):
            raise InputError(
                f"start must be a state, {{state: probability}} or an array, not {start!r}"
            )
        if (position := layout.states.find(start)) >= 0:
            return np.eye(1, len(layout.states), position)[0]
        start = {start: 1.0}
    chances = layout.per_state("start", start)
    chances[(chances < 0) & (chances >= -NEGATIVE_TOLERANCE)] = 0.0
    if chances.min() < 0:
        raise InputError(
            f"start has a negative probability at state {layout.states.text(int(chances.argmin()))}"
        )
    total = sum(chances[chances > 0].tolist()) if chances.max() > 2 else chances.sum()
    if abs(total - 1) > SUM_TOLERANCE:
        raise InputError(f"the start probabilities sum to {total:.10g}, not 1")
    # A sum that is 1 but for rounding keeps the numbers that the user wrote.
    return chances if abs(total - 1) <= 1e-14 else chances / total
