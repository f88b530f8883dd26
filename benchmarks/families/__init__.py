"""Discounted models by kind, beside the six in workloads.py."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from workloads import Workload

from families import economics, graphs, motion, operations, staged

BY_KIND = {
    kind.__name__.rpartition(".")[2]: {family.__name__: family for family in kind.FAMILIES}
    for kind in (motion, graphs, operations, economics, staged)
}
FAMILIES = {name: family for kind in BY_KIND.values() for name, family in kind.items()}


def shuffled(w: Workload, seed: int = 0) -> Workload:
    """The same model with its states numbered at random."""
    rank = np.random.default_rng(seed).permutation(w.transitions.shape[1]).astype(np.int32)
    order = np.argsort(rank[w.state_of], kind="stable")
    old = w.transitions
    moved = sparse.csr_array((old.data, rank[old.indices], old.indptr), shape=old.shape)[order]
    moved.sort_indices()
    return replace(
        w,
        transitions=moved,
        rewards=w.rewards[order],
        state_of=rank[w.state_of][order].astype(np.int64),
        action_of=w.action_of[order],
    )
