"""UMB archives: our own, those of other tools, and damaged ones."""

import datetime
import io
import json
import random
import tarfile

import numpy as np
import pytest
import workloads
from hypothesis import settings

import bellmark as bm


def odd_labels():
    states = [
        1,
        "1",
        1.5,
        None,
        (1, ("a", 2.0)),
        frozenset({1, 2}),
        datetime.date(2020, 2, 3),
        b"x",
        (frozendict(level=1, cell=(0, frozendict())), 2),
    ]

    def outcomes(state, action):
        after = states[states.index(state) - 1]
        return [(0.25, after, 1.0), (0.5, after, -2.0), (0.25, state, 0.1, True)]

    return bm.MDP.from_function(outcomes, [(0, 1), "Go", 7], start={1: 0.3, "1": 0.7})


def shared_rows():
    w = workloads.savings(0.05)
    return bm.MDP.from_pairs(w.transitions, w.rewards, w.state_of, w.action_of)


MODELS = {
    "labels": odd_labels,
    "shared": shared_rows,
    "blackjack": bm.examples.blackjack,
    "taxi": lambda: bm.MDP.from_gymnasium("Taxi-v4"),
    "table": lambda: bm.MDP.from_table(bm.examples.gridworld().to_frame()),
    "sets": lambda: bm.examples.random_walk().with_sets({"Far End": [6], "terminal": [1]}),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_comes_back_whole(tmp_path, name):
    mdp = MODELS[name]()
    mdp.save(tmp_path / "model.umb")
    back = bm.MDP.from_file(tmp_path / "model.umb")
    assert repr([list(back.states), list(back.actions)]) == repr([[*mdp.states], [*mdp.actions]])
    assert back.to_frame().equals(mdp.to_frame())
    assert (back.start, back.sets, back.terminal) == (mdp.start, mdp.sets, mdp.terminal)
    assert (back.time_limit, back.notes) == (mdp.time_limit, mdp.notes)


def foreign():
    """A coin that pays 2 in state 0, 10 for a toss and 100 for heads, written from the format."""
    double = {"type": "double"}
    variables = [
        {"name": "done", "type": {"type": "bool"}},
        {"name": "x", "type": {"type": "uint", "size": 10}, "offset": -5},
        {"padding": 5},
    ]
    index = {
        "format-version": 1,
        "format-revision": 0,
        "transition-system": {
            **{"time": "discrete", "#players": 1, "#states": 2, "#initial-states": 1},
            **{"#choices": 3, "#choice-actions": 2, "#branches": 4, "#branch-actions": 0},
            **{"#observations": 0, "branch-probability-type": {"type": "rational"}},
        },
        "annotations": {
            "aps": {"a": {"alias": "Heads", "applies-to": ["states"], "type": {"type": "bool"}}},
            "rewards": {"r": {"applies-to": ["states", "choices", "branches"], "type": double}},
        },
        "valuations": {"states": {"unique": True, "classes": [{"variables": variables}]}},
    }
    arrays = {
        "state-to-choices.bin": np.uint64([0, 2, 3]),
        "state-is-initial.bin": np.uint64([1]),
        "choice-to-branches.bin": np.uint64([0, 2, 3, 4]),
        "branch-to-target.bin": np.uint64([0, 1, 0, 1]),
        "branch-to-probability.bin": np.uint64([3, 4, 1, 4, 1, 1, 1, 1]),
        "actions/choices/values.bin": np.uint32([1, 0, 0]),
        "actions/choices/string-mapping.bin": np.uint64([0, 4, 8]),
        "actions/choices/strings.bin": np.frombuffer(b"waittoss", np.uint8),
        "annotations/aps/a/states/values.bin": np.uint64([2]),
        "annotations/rewards/r/states/values.bin": np.float64([2, 0]),
        "annotations/rewards/r/choices/values.bin": np.float64([10, 0, 0]),
        "annotations/rewards/r/branches/values.bin": np.float64([0, 100, 0, 0]),
        "valuations/states/valuations.bin": np.uint16([0, 1 + 2 * 305]),
    }
    return index, {name: array.tobytes() for name, array in arrays.items()}


def pack(path, index, files, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, content in (files | {"index.json": json.dumps(index).encode()}).items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:xz"])
def test_another_tools_archive(tmp_path, mode):
    mdp = bm.MDP.from_file(pack(tmp_path / "coin.umb", *foreign(), mode))
    assert (list(mdp.states), mdp.states.names) == ([(False, -5), (True, 300)], ("done", "x"))
    best = bm.solve(mdp, until="Heads", minimize=True)
    assert (best.start_value, best.policy[False, -5]) == (pytest.approx(148), "toss")


@pytest.mark.parametrize(
    ("system", "files", "cause"),
    [
        ({"time": "stochastic"}, {}, "continuous time"),
        ({"#players": 2}, {}, "game"),
        ({"#observations": 3}, {}, "partially observable"),
        ({"branch-probability-type": {"type": "double-interval"}}, {}, "double-interval"),
        ({"#states": 10**12}, {}, "too many states"),
        ({"#branches": 10**9}, {}, "bytes in branch-to-target"),
        ({}, {"branch-to-target.bin": np.uint64([0, 1, 0, 2**32]).tobytes()}, "must be below 2"),
        ({}, {"state-to-choices.bin": np.uint64([0, 3, 2]).tobytes()}, "do not rise"),
        ({}, {"branch-to-probability.bin": np.ones(8, np.uint64).tobytes()}, "sum to 2"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, system, files, cause):
    index, good = foreign()
    index["transition-system"] |= system
    with pytest.raises(bm.BellmarkError, match=cause):
        bm.MDP.from_file(pack(tmp_path / "bad.umb", index, good | files))
    assert [path.name for path in tmp_path.iterdir()] == ["bad.umb"]


@pytest.mark.parametrize("mode", ["own", "w", "w:gz"])
def test_damage_anywhere_gives_an_error_or_a_model_that_can_be_solved(tmp_path, mode):
    path = tmp_path / "model.umb"
    odd_labels().save(path) if mode == "own" else pack(path, *foreign(), mode)
    whole = np.frombuffer(path.read_bytes(), np.uint8)
    rng = np.random.default_rng(0)
    refused = 0
    for turn in range(400):
        damaged = whole[: None if turn % 10 else rng.integers(len(whole))].copy()
        if turn % 10:
            damaged[rng.choice(np.flatnonzero(whole))] = rng.choice([*b'019"-.[{e', 0, 255])
        path.write_bytes(damaged.tobytes())
        try:
            assert bm.solve(bm.MDP.from_file(path), discount=0.5).error_bound < np.inf
        except bm.BellmarkError:
            refused += 1
    assert 100 < refused <= 400


def test_absent_reward_values_are_zeros(tmp_path):
    index, files = foreign()
    for entity in "states", "branches":
        del files[f"annotations/rewards/r/{entity}/values.bin"]
    mdp = bm.MDP.from_file(pack(tmp_path / "coin.umb", index, files))
    assert bm.solve(mdp, until="Heads", minimize=True).start_value == pytest.approx(10 / 0.25)


def test_state_variables_that_repeat_are_not_labels(tmp_path):
    index, files = foreign()
    index["valuations"]["states"]["unique"] = False
    files["valuations/states/valuations.bin"] = bytes(4)
    mdp = bm.MDP.from_file(pack(tmp_path / "coin.umb", index, files))
    assert list(mdp.states) == [0, 1]
    assert "states are numbered" in mdp.notes[0]


@pytest.mark.parametrize("tar_format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_oversized_tar_header_is_rejected(tar_format, tmp_path):
    with tarfile.open(tmp_path / "long.umb", "w:gz", format=tar_format) as archive:
        archive.addfile(tarfile.TarInfo("n" * 70_000))
    with pytest.raises(bm.InputError, match="tar header"):
        bm.MDP.from_file(tmp_path / "long.umb")


def test_other_files(tmp_path):
    with pytest.raises(bm.InputError, match="exportbuild"):
        bm.MDP.from_file("coin.prism")
    bm.examples.recycling_robot().save(tmp_path / "walk.csv")
    assert bm.MDP.from_file(tmp_path / "walk.csv").reward("high", "search") == 2
    with pytest.raises(bm.InputError, match="cannot be saved"):
        bm.MDP.from_arrays([[[1]]], [[0]], states=[object()]).save(tmp_path / "walk.umb")
    assert [path.name for path in tmp_path.iterdir()] == ["walk.csv"]


def test_storm_reads_what_we_write(tmp_path, lake):
    stormpy = pytest.importorskip("stormpy")
    lake.with_sets({"goal": [15]}).save(tmp_path / "lake.umb")
    model = stormpy.build_model_from_umb(tmp_path / "lake.umb")
    query = stormpy.parse_properties('Pmax=? [F "goal"]')[0]
    assert stormpy.model_checking(model, query).get_value(0) == pytest.approx(14 / 17, abs=1e-4)


def mutated(members, rng):
    """One member with bytes changed, cut or repeated; or one leaf of a JSON member replaced."""
    name = rng.choice(sorted(members))
    content = bytearray(members[name])
    if name.endswith(".json") and rng.random() < 0.8:
        place = document = [json.loads(content)]
        key = 0
        while isinstance(place[key], dict | list) and place[key] and rng.random() < 0.85:
            place = place[key]
            key = rng.choice(list(place) if isinstance(place, dict) else range(len(place)))
        place[key] = rng.choice(
            [
                None,
                -1,
                0,
                1,
                3,
                2**31,
                10**30,
                0.5,
                True,
                "",
                "int",
                [],
                [0, 1],
                [[]],
                {},
                {"set": 1},
            ]
        )
        content = json.dumps(document[0]).encode()
    elif (kind := rng.randrange(6)) < 4 and content:
        content[rng.randrange(len(content))] = rng.choice([0, 1, 2, 127, 128, 255])
    else:
        content = content[: rng.randrange(len(content) + 1)] if kind == 4 else content * 2
    is_dropped = rng.random() < 0.05
    return {
        n: c for n, c in (members | {name: bytes(content)}).items() if n != name or not is_dropped
    }


@pytest.mark.parametrize("is_foreign", [False, True])
def test_a_mutated_archive_is_a_sound_model_or_is_refused(is_foreign, lake, tmp_path):
    rng, path = random.Random(0), tmp_path / "model.umb"
    models = (
        lake,
        bm.examples.recycling_robot(),
        bm.examples.small_gridworld().with_sets({"a": (0, 1)}),
    )
    refused = 0
    for mdp in models:
        mdp.save(path)
        with tarfile.open(path) as archive:
            members = {member.name: archive.extractfile(member).read() for member in archive}
        members = {n: c for n, c in members.items() if not (is_foreign and "bellmark/" in n)}
        for _ in range(settings().max_examples):
            with tarfile.open(path, "w") as archive:
                for name, content in mutated(members, rng).items():
                    header = tarfile.TarInfo(name)
                    header.size = len(content)
                    archive.addfile(header, io.BytesIO(content))
            try:
                read = bm.MDP.from_file(path)
            except bm.BellmarkError as error:
                refused += 1
                assert "model.umb" in str(error)
                continue
            frame = read.to_frame()
            assert frame["probability"].sum() == pytest.approx(read.summary()["pairs"])
            assert np.isfinite(bm.solve(read, horizon=2).v).all(), repr(read)
    assert 0.3 < refused / (3 * settings().max_examples) < 0.95
