"""A model's policy may leave out states that it never reaches, as one learned from a log does."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from bellmark.core import checks
from bellmark.core.arrays import Flags
from bellmark.core.errors import InputError
from bellmark.core.text import counted
from bellmark.model.graph import leading_to
from bellmark.model.policies.entries import Needs, no_action
from bellmark.model.policies.forms import as_policy
from bellmark.model.policies.policy import Policy, StepPolicy, require_stationary
from bellmark.model.sets import NamedSets, state_mask
from bellmark.model.tabular import Tabular
from bellmark.model.types import States


class PolicyModel(NamedSets, Protocol):
    """The parts of an `MDP` that a policy is checked against."""

    @property
    def tabular(self) -> Tabular: ...

    @property
    def policies(self) -> Mapping[str, Any]: ...

    @property
    def horizon(self) -> int | None: ...


def _reached(mdp: PolicyModel, policy: Policy, stops: Sequence[States]) -> Flags:
    pair, arrival, _, _, ended = mdp.tabular.outcome_columns(np.flatnonzero(policy.weights))
    goes_on = np.ones(len(mdp.states), bool)
    for states in stops:
        goes_on &= ~state_mask(mdp, "the goal", states)
    ended |= ~goes_on[arrival]
    origin = policy.layout.pair_state[pair[~ended]]
    starts = goes_on & (mdp.tabular.start_or_uniform() > 0)
    return leading_to(starts, arrival[~ended], origin)  # in reverse


def model_policy(mdp: PolicyModel, given: Any, stops: Sequence[States] = ()) -> Policy:
    """A policy that acts in every state. Its notes say where it had to be filled in."""
    layout = mdp.tabular.layout
    policy = as_policy(given, layout, mdp.policies, Needs(every_state=bool(mdp.horizon)))
    if isinstance(policy, StepPolicy):
        return as_policy(given, layout, mdp.policies)
    if given is None:
        return policy
    absent = ~(policy.covered | layout.terminal)
    if not absent.any():
        return policy
    if (needed := absent & _reached(mdp, policy, stops)).any():
        raise no_action(layout, needed)
    uniform = as_policy("uniform", layout, {}).weights
    filled = Policy(layout, weights=np.where(absent[layout.pair_state], uniform, policy.weights))
    missing = counted(int(absent.sum()), "state")
    filled.notes = (
        f"The policy leaves out {missing} that it never reaches from the start; "
        "it is uniform there.",
    )
    return filled


def horizon_of(mdp: PolicyModel, policy: Policy | None, given: int | None) -> int | None:
    """The number of decisions: as given, or else the policy's or the model's."""
    horizon = None if given is None else checks.count("horizon", given)
    if isinstance(policy, StepPolicy):
        if horizon not in (None, policy.horizon):
            require_stationary(policy)
        horizon = policy.horizon
    if mdp.horizon and (horizon or 0) > mdp.horizon:
        raise InputError(f"the model has {mdp.horizon} steps, so it cannot run for {horizon}")
    return horizon or mdp.horizon
