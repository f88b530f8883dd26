"""Models as UMB archives, whole: what the format has no place for goes under bellmark/.

Other tools want a choice in every state and know no endings. So a terminal state gets a loop, and
an outcome that ends elsewhere leads to one more such state. They are in the set "terminal".

Storm requires that a choice's branches to one target have one reward, and that a set "init" holds
the initial states. Such branches get their mean reward, and another set of that name is renamed.
"""

import io
import json
import re
import tarfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from bellmark.core import limits
from bellmark.core.arrays import Flags, Floats, Ints, offsets, owners
from bellmark.core.errors import LimitError
from bellmark.core.files import replacing
from bellmark.core.text import label_text
from bellmark.core.version import VERSION
from bellmark.model.dynamics import Dynamics
from bellmark.model.tabular import Tabular
from bellmark.model.umb import labels
from bellmark.model.umb.read import OWN_VERSION

_DOUBLE = {"type": "double", "size": 64}


def _packed(flags: Flags, count: int) -> Any:
    padded = np.zeros((count + 63) // 64 * 64, bool)
    padded[: len(flags)] = flags
    return np.packbits(padded, bitorder="little")


def _identifiers(names: Any) -> dict[str, str]:
    """The format's own are in lower case; a name is kept whole as the alias."""
    is_plain = all(re.fullmatch("[0-9a-z_-]{1,40}", name) for name in names)
    return {name: name if is_plain else str(number) for number, name in enumerate(names)}


def _idle(model: Tabular) -> Flags:
    """States that only end where they are, unpaid, as Gymnasium's last states do.

    Other tools can be sent there, and so see that the episode arrived.
    """
    pair, arrival, _, _, ended = model.outcome_columns(np.arange(model.layout.n_pairs))
    state = model.layout.pair_state
    is_idle = np.ones(len(model.layout.states), bool)
    is_idle[state[pair[~ended | (arrival != state[pair])]]] = False
    for rewards in model.named.values() or [model.rewards]:
        is_idle[state[rewards.by_pair != 0]] = False
    return is_idle


def _average_by_target(dynamics: Dynamics, target: Ints, reward: Floats) -> Floats:
    """Gives a row's outcomes with one target their mean reward. `reward` itself if none differ."""
    key = owners(dynamics.first_outcome).astype(np.int64) * (dynamics.n_states + 1) + target
    if (key[1:] > key[:-1]).all():
        return reward
    order = key.argsort(kind="stable")
    starts = np.flatnonzero(np.diff(key[order], prepend=-1))
    values, probability = reward[order], dynamics.probability[order]
    differs = np.minimum.reduceat(values, starts) != np.maximum.reduceat(values, starts)
    if not differs.any():
        return reward
    mean = np.add.reduceat(probability * values, starts) / np.add.reduceat(probability, starts)
    merged = np.empty_like(reward)
    counts = np.diff(starts, append=len(key))
    merged[order] = np.repeat(np.where(differs, mean, values[starts]), counts)
    return merged


class _Archive:
    def __init__(self, model: Tabular, time_limit: int | None) -> None:
        self._model = model
        self._time_limit = time_limit
        d = model.dynamics
        limits.require_within(d.unshared_size - len(d.row), limits.TRANSITIONS, "transitions")
        self._first: Any = d.first_outcome
        self._outcomes: Any = slice(None)
        if model.function is not None:
            raise LimitError("the model is too large to be saved with each outcome's own reward")
        if not np.array_equal(d.row, np.arange(len(d.first_outcome) - 1)):
            self._first, self._outcomes = d.outcomes(np.arange(len(d.row)))
        terminal = model.layout.terminal
        self._ends_elsewhere = (d.target == d.n_states) & ~terminal[model.arrival]
        self._terminal = np.append(terminal, True) if self._ends_elsewhere.any() else terminal
        self._loops = np.flatnonzero(self._terminal)
        self._loop_pairs = d.first_pair[self._loops]
        self._loop_outcomes = self._first[self._loop_pairs]
        self._rewards = dict(model.named) or {"reward": model.rewards}
        self._initial = model.start_or_uniform() > 0
        self._set_aliases = {}
        if (init := model.sets.get("init")) is not None:
            if model.start is None and init.any():
                self._initial = init
            elif not np.array_equal(init, self._initial):
                self._set_aliases["init"] = "init_set"
                while self._set_aliases["init"] in model.sets:
                    self._set_aliases["init"] += "_"
        self._sets = {"terminal": self._terminal}
        self._sets |= {self._set_aliases.get(name, name): m for name, m in model.sets.items()}

    def _by_choice(self, values: Any, on_loop: Any, kind: str) -> Any:
        return np.insert(values.astype(kind, copy=False), self._loop_pairs, on_loop)

    def _by_branch(self, values: Any, on_loop: Any, kind: str) -> Any:
        values = values[self._outcomes].astype(kind, copy=False)
        return np.insert(values, self._loop_outcomes, on_loop) if len(self._loops) else values

    def _index(self, initial: Flags) -> dict[str, Any]:
        layout = self._model.layout
        rewards = {
            key: {
                "alias": name,
                "applies-to": ["branches" if len(self._rewards[name].by_outcome) else "choices"],
                "type": _DOUBLE,
            }
            for name, key in _identifiers(self._rewards).items()
        }
        sets = {
            key: {"alias": name, "applies-to": ["states"], "type": {"type": "bool", "size": 1}}
            for name, key in _identifiers(self._sets).items()
        }
        return {
            "format-version": 1,
            "format-revision": 0,
            "file-data": {"tool": "bellmark", "tool-version": VERSION},
            "transition-system": {
                "time": "discrete",
                "#players": 1,
                "#states": len(self._terminal),
                "#initial-states": int(initial.sum()),
                "#choices": layout.n_pairs + len(self._loops),
                "#choice-actions": len(layout.actions),
                "#branches": int(self._first[-1]) + len(self._loops),
                "#branch-actions": 0,
                "#observations": 0,
                "branch-probability-type": _DOUBLE,
            },
            "annotations": {"rewards": rewards, "aps": sets},
        }

    def members(self) -> Iterator[tuple[str, Any]]:
        """One at a time, so that only one is in memory."""
        model = self._model
        layout = model.layout
        d = model.dynamics
        count = len(self._terminal)
        initial = self._initial
        yield "index.json", json.dumps(self._index(initial), indent=1).encode()
        choices = np.append(np.diff(d.first_pair), 0)[:count] + self._terminal
        yield "state-to-choices.bin", offsets(choices).astype("<u8")
        yield "state-is-initial.bin", _packed(initial, count)
        lengths = self._by_choice(np.diff(self._first), 1, "<i4")
        yield "choice-to-branches.bin", offsets(lengths).astype("<u8")
        target = model.arrival
        if self._ends_elsewhere.any():
            target = np.where(self._ends_elsewhere & ~_idle(model)[target], d.target, target)
        yield "branch-to-target.bin", self._by_branch(target, self._loops, "<u8")
        yield "branch-to-probability.bin", self._by_branch(d.probability, 1.0, "<f8")
        yield "actions/choices/values.bin", self._by_choice(layout.pair_action, 0, "<u4")
        names = [label_text(action).encode(errors="replace") for action in layout.actions]
        if len(set(names)) == len(names):
            lengths = np.array([len(name) for name in names])
            yield "actions/choices/string-mapping.bin", offsets(lengths).astype("<u8")
            yield "actions/choices/strings.bin", b"".join(names)
        for name, key in _identifiers(self._rewards).items():
            by_pair, by_outcome = self._rewards[name][:2]
            folder = f"annotations/rewards/{key}"
            if len(by_outcome):
                merged = _average_by_target(d, target, by_outcome)
                yield f"{folder}/branches/values.bin", self._by_branch(merged, 0.0, "<f8")
                if merged is not by_outcome:
                    yield f"bellmark/rewards/{key}.bin", self._by_branch(by_outcome, 0.0, "<f8")
            else:
                yield f"{folder}/choices/values.bin", self._by_choice(by_pair, 0.0, "<f8")
        for name, key in _identifiers(self._sets).items():
            yield f"annotations/aps/{key}/states/values.bin", _packed(self._sets[name], count)
        yield from self._own_members(count)

    def _own_members(self, count: int) -> Iterator[tuple[str, Any]]:
        model = self._model
        about: dict[str, Any] = {
            "version": OWN_VERSION,
            "named": bool(model.named),
            "sets": list(model.sets),
            "set_aliases": self._set_aliases,
            "notes": model.notes,
            "time_limit": self._time_limit,
        }
        for listed in (model.layout.states, model.layout.actions):
            about[f"{listed.kind}s"], content = labels.encoded(listed)
            if content:
                yield f"bellmark/{listed.kind}s.json", content
        yield "bellmark/model.json", json.dumps(about).encode()
        yield "bellmark/terminal.bin", _packed(self._terminal, count)
        if count > len(model.layout.states):
            yield "bellmark/arrival.bin", self._by_branch(model.arrival, 0, "<u4")
            yield "bellmark/ended.bin", self._by_branch(self._ends_elsewhere, 0, "u1")
        if model.start is not None:
            yield "bellmark/start.bin", np.append(model.start, 0.0)[:count].astype("<f8")


def write_umb(model: Tabular, time_limit: int | None, path: Any) -> None:
    with replacing(path) as file, tarfile.TarFile(None, "w", file, copybufsize=1 << 22) as tar:
        for name, content in _Archive(model, time_limit).members():
            member = tarfile.TarInfo(name)
            member.size = memoryview(content).nbytes
            tar.addfile(member, io.BytesIO(content))
