import gzip
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bellmark as bm
from bellmark.core import limits
from bellmark.experience.logs import streaming as log_files

CLEAN = "episode,state,reward\n1,01,0.25\n1,1,1.5\n2,01,-2\n2,s10,0.5\n3,s2,1000.5\n"
VALUES = {"01": 0.125, "1": 1.5, "s2": 1000.5, "s10": 0.5}


def read(tmp_path, text, name="log.csv", **options):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return bm.Episodes.from_table(tmp_path / name, **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ",").replace("1000,5", "1.000,5"),
        CLEAN.replace(",", "\t"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("episode,state,reward", " Episode , STATE,Reward "),
        "Visits, May\n\n" + CLEAN.replace("\n2", "\n\n,,\n2") + "\n\n",
        CLEAN.replace("0.25", "1/4").replace(",0.5", ",50%").replace("1000.5", '"1,000.5"'),
        CLEAN.replace(",", " , "),
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    assert list(bm.estimate(read(tmp_path, text)).v.items()) == list(VALUES.items())


def test_every_container(tmp_path):
    frame = pl.read_csv(CLEAN.encode(), schema_overrides={"state": pl.String})
    frame.write_parquet(tmp_path / "log.parquet")
    frame.write_excel(tmp_path / "log.xlsx", position="B3")
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    frame[:3].write_csv(tmp_path / "spans1.csv")
    frame[3:].write_csv(tmp_path / "spans2.csv")
    files = [tmp_path / name for name in ("log.parquet", "log.xlsx", "log.csv.gz", "spans*.csv")]
    for source in [*files, frame, frame.to_pandas(), frame.to_arrow()]:
        assert dict(bm.estimate(bm.Episodes.from_table(source)).v) == VALUES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("-2", ""), "row 4, column reward: the number is missing"),
        (CLEAN.replace("-2", "two"), "row 4, column reward: 'two' is not a number"),
        (CLEAN.replace("s10", ""), "row 5, column state"),
        (CLEAN.replace(",-2", ""), "row 4, column reward: the row has 2 cells"),
        (CLEAN.replace("-2", "-2,7"), "row 4, after column reward: the row has 4 cells"),
        (CLEAN.replace("reward", "rewards"), "no column 'reward'.*did you mean 'rewards'"),
        ("episode;state;reward\n1;a;1.234\n", "row 2, column reward.*thousands"),
        (
            "episode,state,reward,terminated\n1,a,0,yes\n1,b,0,no\n",
            "row 3, column terminated.*after its episode's end",
        ),
        ("episode,state,reward,next_state\n1,a,0,c\n1,b,0,d\n", "row 3, column state"),
        ("episode,state,reward\n1,café,1\n".encode("cp1252"), "encoding="),
    ],
)
def test_faults_name_their_place(tmp_path, text, message):
    with pytest.raises(bm.InputError, match=message):
        read(tmp_path, text)


def test_a_named_encoding(tmp_path):
    assert read(
        tmp_path, "episode,state,reward\n1,café,1\n".encode("utf-16"), encoding="utf-16"
    ).states == ["café"]


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%dT%H:%M:%S", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d %b %Y %H:%M"]
)
def test_shuffled_rows_are_put_in_order(lake, tmp_path, spelling):
    frame = bm.simulate(lake, "uniform", episodes=300, seed=0, max_steps=12).to_frame()
    times = [
        (datetime(2024, 1, 25) + timedelta(hours=37 * step)).strftime(spelling)
        for step in frame["step"]
    ]
    frame.with_columns(step=pl.Series(times)).sample(fraction=1, shuffle=True, seed=0).write_csv(
        tmp_path / "log.csv"
    )
    shuffled, plain = (
        bm.estimate(bm.Episodes.from_table(s, order="step")) for s in (tmp_path / "log.csv", frame)
    )
    assert shuffled.to_frame().drop("state").equals(plain.to_frame().drop("state"))


def test_dates_that_could_be_either_way_round_are_refused(tmp_path):
    with pytest.raises(bm.InputError, match="day-first or month-first"):
        read(
            tmp_path, "episode,state,reward,day\n1,a,1,01/02/2024\n1,b,2,02/01/2024\n", order="day"
        )


@pytest.mark.parametrize("method", [bm.MonteCarlo(), bm.BatchTD(), bm.TD(0.1)], ids=str)
def test_a_weight_is_that_many_copies(lake, method):
    frame = (
        bm.simulate(lake, "uniform", episodes=500, seed=0)
        .to_frame()
        .with_columns(n=pl.col("episode") % 3 + 1)
    )
    copies = pl.concat(frame.filter(pl.col("n") > k).with_columns(copy=k) for k in range(3)).sort(
        "episode", "copy", "step"
    )
    weighted = bm.estimate(bm.Episodes.from_table(frame, weight="n"), method=method)
    repeated = bm.estimate(
        bm.Episodes.from_table(copies, episode=["episode", "copy"]), method=method
    )
    assert weighted.to_frame().to_numpy() == pytest.approx(
        repeated.to_frame().to_numpy(), nan_ok=True
    )


def test_cuts_with_no_next_state_bias_nothing():
    walk = bm.examples.random_walk().with_start(dict.fromkeys(range(1, 6), 0.2))
    frame = (
        bm.simulate(walk, episodes=100_000, seed=0, max_steps=3)
        .to_frame()
        .drop("next_state", "truncated")
    )
    found = bm.estimate(bm.Episodes.from_table(frame))
    assert found.v.to_numpy() == pytest.approx(np.arange(1, 6) / 6, abs=0.01)


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_streaming_equals_loading(lake, tmp_path, monkeypatch, name):
    bm.simulate(lake, "uniform", episodes=3000, seed=0, max_steps=12).save(tmp_path / name)
    loaded = bm.Episodes.from_table(tmp_path / name)
    monkeypatch.setattr(limits, "LOADED_ROWS", 10)
    monkeypatch.setattr(log_files, "_BATCH_ROWS", 5000)
    streamed = bm.Episodes.from_table(tmp_path / name)
    assert isinstance(streamed.opened(), log_files.LogFiles)
    assert streamed.summary() == loaded.summary()
    for method in (bm.MonteCarlo(), bm.BatchTD()):
        a, b = (bm.estimate(log, method=method).interval.to_numpy() for log in (streamed, loaded))
        assert a == pytest.approx(b)


def test_the_2016_baseball_season(data, reference):
    plays = pl.read_parquet(data / "mlb2016_plays.parquet")
    expected = pl.DataFrame(reference["baseball"])
    key, state = ["game_id", "inning", "home"], ["outs", "on1", "on2", "on3"]
    columns = {"episode": key, "state": state, "reward": "runs", "order": "event"}
    changes = pl.any_horizontal(pl.col(name) != pl.col(f"next_{name}") for name in state) | (
        pl.col("runs") > 0
    )
    book = bm.Episodes.from_table(
        plays.filter(pl.col("next_outs").max().over(key) == 3, changes), **columns
    )
    means = bm.estimate(book)
    assert means.v.to_numpy().round(2).tolist() == expected["published"].to_list()
    assert means.stderr.to_numpy() == pytest.approx(expected["book_stderr"], rel=1e-5)
    assert bm.estimate(book, method=bm.MonteCarlo(True)).v.to_numpy() == pytest.approx(
        expected["book_first_visit"]
    )
    log = bm.Episodes.from_table(
        plays, next_state=[f"next_{name}" for name in state], terminated="next_outs=3", **columns
    )
    chain = bm.estimate(log, method=bm.BatchTD())
    assert chain.cut == 194
    assert chain.v.to_numpy() == pytest.approx(expected["chain"])
    assert chain.stderr.to_numpy() == pytest.approx(expected["chain_stderr"], rel=1e-5)


def test_a_cut_into_the_unknown_invents_no_value():
    rows = [(e, "a", 100, "b" if e < 400 else None, e >= 400) for e in range(1000)]
    names = ["episode", "state", "reward", "next_state", "terminated"]
    log = bm.Episodes.from_table(
        pl.DataFrame(rows, schema=names, orient="row", infer_schema_length=None)
    )
    for method in (bm.MonteCarlo(), bm.BatchTD()):
        found = bm.estimate(log, method=method)
        assert np.isnan(found.v["a"])
        assert found.interval["a"][0] <= 100 < found.interval["a"][1]


def test_a_policy_function_may_expect_text_or_numbers(tmp_path):
    log = read(tmp_path, "episode,state,action,reward\n0,0,0,1\n1,0,1,2\n2,1,0,4\n3,1,1,8\n")
    for policy in (lambda s: int(s == 0), lambda s: int(s == "0"), lambda s: int(s < 1)):
        assert bm.estimate(log, policy, method=bm.BatchTD()).start_value == pytest.approx(3)


@pytest.mark.parametrize("test", ["status=timeout", "status == Timeout", "status=gone|TIMEOUT"])
def test_a_test_on_a_column(tmp_path, test):
    text = "episode,state,reward,next_state,status\n0,a,1,a,Timeout\n1,a,1,b,Done\n"
    assert read(tmp_path, text, truncated=test).summary()["cut"] == 1


def test_files_that_restart_their_episode_numbers_are_not_joined(tmp_path):
    for name in ("a.csv", "b.csv"):
        (tmp_path / name).write_text(CLEAN)
    with pytest.raises(bm.InputError, match="begin with the same episode"):
        bm.estimate(bm.Episodes.from_table(tmp_path / "*.csv"))


def test_pandas_periods_and_bins_are_labels_as_printed():
    frame = pd.DataFrame(
        {"episode": [0, 1], "state": pd.period_range("2020-01", periods=2, freq="M"), "reward": 1}
    )
    assert bm.Episodes.from_table(frame).states == ["2020-01", "2020-02"]
    assert bm.Episodes.from_table(frame.assign(state=pd.cut([1, 7], [0, 5, 10]))).states == [
        "(0, 5]",
        "(5, 10]",
    ]


def test_ordered_categories_order_the_steps():
    days = pd.Categorical(["Wed", "Mon", "Fri"], ["Mon", "Wed", "Fri"], ordered=True)
    frame = pd.DataFrame({"episode": 1, "day": days, "state": list("bac"), "reward": [2, 1, 4]})
    values = bm.estimate(bm.Episodes.from_table(frame, order="day")).v
    assert dict(values) == {"a": 7, "b": 6, "c": 4}
    with pytest.raises(bm.InputError, match="concatenate"):
        bm.Episodes.from_table([frame, frame])


def test_a_log_keeps_its_own_numbers():
    given = {"reward": 0.5, "weight": 2.0, "probability": 0.5}
    columns = {name: np.full(2, number) for name, number in given.items()}
    frame = {"episode": [0, 0], "state": ["a", "b"], "action": ["x", "x"], **columns}
    log = bm.Episodes.from_table(frame, weight="weight", probability="probability")
    for column in columns.values():
        column[:] = 1
    assert log.to_frame().select(*columns).rows() == [(0.5, 2.0, 0.5)] * 2


def test_fit_keeps_the_reward_of_a_step_into_the_unknown():
    rows = [("risky", "end", 3, True)] * 2 + [
        ("risky", "a", 0, False),
        ("risky", "lost", -100, False),
    ]
    frame = pd.DataFrame(rows, columns=["action", "next_state", "reward", "terminated"])
    mdp = bm.Episodes.from_table(frame.assign(episode=range(4), state="a")).fit()
    assert mdp.reward("a", "risky") == pytest.approx(-94 / 4)
    assert sum(p for p, _, _, ended in mdp.outcomes("a", "risky") if ended) == pytest.approx(1 / 2)
