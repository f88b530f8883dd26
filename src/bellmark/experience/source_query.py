"""Parses a query whose source gives episodes: a model, a simulator, an environment or a log."""

import os
from typing import Any

from bellmark.experience.episodes import Episodes
from bellmark.experience.simulator import Simulator
from bellmark.model.mdp import MDP
from bellmark.model.policies.entries import Needs
from bellmark.model.policies.forms import as_policy
from bellmark.model.policies.policy import StepPolicy
from bellmark.query.parsing import parse_query
from bellmark.query.specification import Specification
from bellmark.query.support import ENVIRONMENT, LOG, SIMULATOR


def parse_source_query(
    function: str, source: Any, arguments: dict[str, Any], **options: Any
) -> Specification:
    """Classify `source`, and call `parse_query` with `options`."""
    if isinstance(source, MDP):
        arguments = arguments | {"policy": _resolve_step_policy(source, arguments["policy"])}
    elif isinstance(source, Episodes):
        source = LOG
    else:
        source = SIMULATOR if isinstance(source, Simulator) else ENVIRONMENT
    return parse_query(function, source, arguments, **options)


def _resolve_step_policy(mdp: MDP, policy: Any) -> Any:
    """The `StepPolicy` that `policy` stands for, which sets a horizon; otherwise `policy`.

    A function is not called here, because it may draw its actions at random.
    """
    resolved = mdp.policies.get(policy, policy) if isinstance(policy, str) else policy
    is_file = isinstance(resolved, str | os.PathLike) and resolved != "uniform"
    if is_file or hasattr(resolved, "columns"):
        table = as_policy(resolved, mdp.tabular.layout, mdp.policies, Needs(every_state=False))
        if isinstance(table, StepPolicy):  # again, since every step must cover every state
            resolved = as_policy(resolved, mdp.tabular.layout, mdp.policies)
    resolved = getattr(resolved, "policy", resolved)
    return resolved if isinstance(resolved, StepPolicy) else policy
