"""Models from UMB archives: Markov chains and decision processes in discrete time."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from bellmark.core import limits
from bellmark.core.arrays import NO_FLOATS, Flags, Floats, Ints, offsets, owners, spans
from bellmark.core.errors import InputError, LimitError
from bellmark.core.text import printable
from bellmark.model.builders.assemble import Reward, assemble_named
from bellmark.model.labels.base import Labels, ListLabels
from bellmark.model.labels.kinds import numbered
from bellmark.model.layout import Layout
from bellmark.model.outcome_rows import Rows
from bellmark.model.results.pictures import picture_for
from bellmark.model.start import start_vector
from bellmark.model.tabular import Tabular
from bellmark.model.umb import labels
from bellmark.model.umb.archive import Bytes, Malformed, Size, read_members

OWN_VERSION = 2  # of the members under bellmark/, which hold what UMB has no place for
_UNUSED_VARIABLES = (
    "The states are numbered, because the file's state variables do not identify them or are not "
    "all integers and booleans."
)
_LIMITS = {"states": limits.STATES, "choices": limits.TRANSITIONS, "branches": limits.TRANSITIONS}


def _counts(index: Any) -> dict[str, int]:
    if index["format-version"] != 1:
        raise Malformed(f"is in version {index['format-version']} of UMB, and only 1 is known")
    system = index["transition-system"]
    unsupported = {
        "is in continuous time": system["time"] != "discrete",
        "is a game of several players": system["#players"] > 1,
        "is partially observable": system.get("#observations", 0) > 0,
        "has no probabilities": "branch-probability-type" not in system,
    }
    for cause, applies in unsupported.items():
        if applies:
            raise Malformed(f"{cause}; only Markov chains and decision processes can be read")
    counts = {}
    for entity, limit in (_LIMITS | {"choice-actions": limits.STATES}).items():
        count = counts[entity] = system.get(f"#{entity}", 0)
        if type(count) is not int or count < (entity in _LIMITS):
            raise Malformed(f"gives {count!r} as its number of {entity}")
        limits.require_within(count, limit, entity)
    return counts


def _number_bytes(kind: Any) -> int:
    size = {"double": 64, "rational": 128}.get(kind["type"])
    if size is None or kind.get("size", size) != size:
        raise Malformed(f"has numbers of the type {json.dumps(kind)}; export them as doubles")
    return size // 8


def _annotations(index: Any, group: str) -> dict[str, Any]:
    return dict((index.get("annotations") or {}).get(group) or {})


def _wanted(index: Any) -> tuple[dict[str, Size], int]:
    count = _counts(index)
    n, choices, branches = (count[entity] for entity in _LIMITS)
    chance = _number_bytes(index["transition-system"]["branch-probability-type"])
    exact = {
        "state-to-choices.bin": 8 * (n + 1),
        "state-is-initial.bin": _flag_bytes(n),
        "choice-to-branches.bin": 8 * (choices + 1),
        "branch-to-target.bin": 8 * branches,
        "branch-to-probability.bin": chance * branches,
        "actions/choices/values.bin": 4 * choices,
        "actions/choices/string-mapping.bin": 8 * (count["choice-actions"] + 1),
        "bellmark/terminal.bin": _flag_bytes(n),
        "bellmark/arrival.bin": 4 * branches,
        "bellmark/ended.bin": branches,
        "bellmark/start.bin": 8 * n,
    }
    for name in _annotations(index, "aps"):
        exact[f"annotations/aps/{name}/states/values.bin"] = _flag_bytes(n)
    for name, about in _annotations(index, "rewards").items():
        if "probability-type" in about:
            raise Malformed(f"gives the reward {name} as a distribution, which cannot be read")
        for entity in about["applies-to"]:
            size = _number_bytes(about["type"]) * count[entity]
            exact[f"annotations/rewards/{name}/{entity}/values.bin"] = size
        if "branches" in about["applies-to"]:
            exact[f"bellmark/rewards/{name}.bin"] = 8 * branches
    if width := labels.valuation_bytes((index.get("valuations") or {}).get("states")):
        limits.require_within(width, limits.LABEL_BYTES, "bytes for a state's variables")
        exact["valuations/states/valuations.bin"] = width * n
    wanted = {name: Size(size, size) for name, size in exact.items()}
    spare = limits.INDEX_BYTES
    wanted["bellmark/model.json"] = Size(0, spare)
    wanted["bellmark/states.json"] = Size(0, spare + limits.LABEL_BYTES * n)
    for name in ("bellmark/actions.json", "actions/choices/strings.bin"):
        wanted[name] = Size(0, spare + limits.LABEL_BYTES * count["choice-actions"])
    return wanted, sum(size.most for size in wanted.values()) + 64 * branches


def _flag_bytes(count: int) -> int:
    return (count + 63) // 64 * 8


class _Contents:
    """An archive's arrays, checked, with the defaults that the format gives to absent ones."""

    def __init__(self, index: Any, files: dict[str, Bytes]) -> None:
        self.index = index
        self.files = files
        self.count = _counts(index)
        self.n = self.count["states"]

    def needed(self, name: str) -> Bytes:
        if name not in self.files:
            raise Malformed(f"lacks {name}")
        return self.files.pop(name)

    def flags(self, name: str) -> Flags:
        if name not in self.files:
            return np.zeros(self.n, bool)
        return np.unpackbits(self.files[name], count=self.n, bitorder="little").view(bool)

    def indices(self, name: str, below: int, kind: str = "<u8") -> Ints:
        values = self.needed(name).view(kind)
        if values.max() >= below:
            raise Malformed(f"has {values.max()} in {name}, where all must be below {below}")
        return values.astype(np.int32)

    def runs(self, name: str, count: int, total: int) -> Ints:
        is_default = name not in self.files and count == total
        first = (
            np.arange(count + 1, dtype=np.int32) if is_default else self.indices(name, total + 1)
        )
        if first[0] != 0 or first[-1] != total or (first[1:] < first[:-1]).any():
            raise Malformed(f"has offsets in {name} that do not rise from 0 to {total}")
        return first

    def numbers(self, name: str, kind: Any) -> Floats:
        content = self.needed(name)
        if kind["type"] == "double":
            return content.view("<f8")
        with np.errstate(all="ignore"):  # a zero below the line is refused as not finite
            return content.view("<i8")[::2] / content.view("<u8")[1::2]

    def rewards(self, first_pair: Ints, first_outcome: Ints) -> dict[str, Reward]:
        """What a state, its choice and the branch taken each pay is added up."""
        rewards = {}
        for name, about in _annotations(self.index, "rewards").items():
            members = {
                entity: f"annotations/rewards/{name}/{entity}/values.bin"
                for entity in about["applies-to"]
            }
            paid = {
                entity: self.numbers(member, about["type"])
                for entity, member in members.items()
                if member in self.files  # an absent file holds zeros
            }
            if (unmerged := self.files.pop(f"bellmark/rewards/{name}.bin", None)) is not None:
                paid["branches"] = unmerged.view("<f8")
            with np.errstate(all="ignore"):
                values = paid.get("choices", np.zeros(self.count["choices"]))
                if "states" in paid:
                    values = values + np.repeat(paid["states"], np.diff(first_pair))
                if "branches" in paid:
                    values = paid["branches"] + np.repeat(values, np.diff(first_outcome))
            rewards[str(about.get("alias", name)) or "reward"] = Reward(
                values, "branches" not in paid
            )
        return rewards

    def sets(self) -> dict[str, Flags]:
        return {
            str(about.get("alias", name)): self.flags(f"annotations/aps/{name}/states/values.bin")
            for name, about in _annotations(self.index, "aps").items()
        }


def _in_order(rows: Rows, rewards: dict[str, Reward], pairs: Ints) -> tuple[Rows, Any, Ints]:
    first, outcomes = spans(rows.first, pairs)
    taken = {
        name: Reward(values[pairs if is_by_pair else outcomes], is_by_pair)
        for name, (values, is_by_pair) in rewards.items()
    }
    return (
        Rows(first, rows.target[outcomes], rows.probability[outcomes], NO_FLOATS),
        taken,
        outcomes,
    )


def _action_names(contents: _Contents) -> Labels | None:
    count = contents.count["choice-actions"]
    if "actions/choices/strings.bin" not in contents.files:
        return numbered("action", count) if count else None
    text = contents.needed("actions/choices/strings.bin").tobytes()
    first = contents.runs("actions/choices/string-mapping.bin", count, len(text)).tolist()
    names = [text[first[i] : first[i + 1]].decode() for i in range(count)]
    return ListLabels("action", names) if len(set(names)) == count > 0 else None


def _foreign(contents: _Contents, first_pair: Ints, rows: Rows, rewards: Any) -> Tabular:
    """Choices keep their names if those tell them apart, and are otherwise numbered."""
    state = owners(first_pair)
    actions = _action_names(contents)
    action = None
    if actions is not None and "actions/choices/values.bin" in contents.files:
        action = contents.indices("actions/choices/values.bin", len(actions), "<u4")
        key = state.astype(np.int64) * len(actions) + action
        order = np.argsort(key, kind="stable")
        action = action[order] if np.diff(key[order]).all() else None
        if action is not None and (np.diff(key) < 0).any():
            rows, rewards, _ = _in_order(rows, rewards, order)
    if actions is None or action is None:
        action = np.arange(len(state), dtype=np.int32) - first_pair[state]
        actions = numbered("action", int(action.max()) + 1)
    states: Labels = numbered("state", contents.n)
    if (packed := contents.files.get("valuations/states/valuations.bin")) is not None:
        states = labels.valuations(contents.index["valuations"]["states"], packed) or states
    has_unused_variables = not states.is_tabular and "states" in (
        contents.index.get("valuations") or {}
    )
    model = assemble_named(Layout(states, actions, first_pair, action), rows, rewards)
    initial = contents.flags("state-is-initial.bin")
    count = int(np.count_nonzero(initial))
    notes = (f"The file has {count:,} initial states and no chances for them, so it has no start.",)
    return replace(
        model,
        start=initial.astype(float) if count == 1 else None,
        sets={"init": initial} | contents.sets(),
        notes=notes * (count > 1) + (_UNUSED_VARIABLES,) * has_unused_variables,
    )


def _own(contents: _Contents, about: Any, first_pair: Ints, rows: Rows, rewards: Any) -> Tabular:
    """Takes back the loops on terminal states, and the state that stood for other endings."""
    if about["version"] > OWN_VERSION:
        raise Malformed("was written by a later bellmark; upgrade to read it")
    states, actions = (
        labels.decoded(kind, about[f"{kind}s"], contents.files.get(f"bellmark/{kind}s.json"))
        for kind in ("state", "action")
    )
    n = len(states)
    terminal = contents.flags("bellmark/terminal.bin")
    if n not in (contents.n, contents.n - 1) or not terminal[n:].all():
        raise Malformed(f"has {n:,} labels for {contents.n:,} states")
    action = contents.indices("actions/choices/values.bin", len(actions), "<u4")
    ended = None
    if n < contents.n:
        ended = contents.needed("bellmark/ended.bin") != 0
        rows = rows._replace(target=contents.indices("bellmark/arrival.bin", n, "<u4"))
    if terminal.any():
        pairs = np.flatnonzero(np.repeat(~terminal, np.diff(first_pair)))
        rows, rewards, outcomes = _in_order(rows, rewards, pairs)
        ended = None if ended is None else ended[outcomes]
        action = action[pairs]
        first_pair = offsets(np.diff(first_pair)[:n] * ~terminal[:n])
    if ((np.diff(action) <= 0) & (np.diff(owners(first_pair)) == 0)).any():
        raise Malformed("has a state whose actions are out of order")
    layout = Layout(states, actions, first_pair, action, picture_for(states))
    model = assemble_named(layout, rows, rewards, ended)
    start = contents.files.get("bellmark/start.bin")
    sets, aliases = contents.sets(), about.get("set_aliases", {})
    return replace(
        model,
        start=None if start is None else start_vector(layout, start.view("<f8")[:n]),
        named=model.named if about["named"] else {},
        sets={str(name): sets[aliases.get(name, name)][:n] for name in about["sets"]},
        notes=tuple(map(str, about["notes"])),
    )


def read_umb(path: Any) -> tuple[Tabular, int | None]:
    """The model, and the time limit of the environment that it came from."""
    try:
        contents = _Contents(*read_members(path, _wanted))
        n, choices, branches = (contents.count[entity] for entity in _LIMITS)
        kind = contents.index["transition-system"]["branch-probability-type"]
        probability = contents.numbers("branch-to-probability.bin", kind)
        first_pair = contents.runs("state-to-choices.bin", n, choices)
        first = contents.runs("choice-to-branches.bin", choices, branches)
        rows = Rows(first, contents.indices("branch-to-target.bin", n), probability, NO_FLOATS)
        rewards = contents.rewards(first_pair, first)
        if "bellmark/model.json" not in contents.files:
            return _foreign(contents, first_pair, rows, rewards), None
        about = json.loads(contents.files["bellmark/model.json"].tobytes())
        limit = about["time_limit"] and int(about["time_limit"])
        return _own(contents, about, first_pair, rows, rewards), limit
    except Malformed as error:
        raise InputError(printable(f"{path} {error}")) from None
    except (InputError, LimitError) as error:
        raise type(error)(f"{printable(str(path))}: {error}") from None
    except MemoryError:
        raise LimitError(printable(f"{path} is too large for the memory here")) from None
    except (
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(printable(f"{path} does not follow the UMB format: {cause}")) from error
