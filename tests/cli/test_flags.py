"""Each flag reaches the library unchanged, or is an error."""

import json
from pathlib import Path

import pytest

from bellmark.cli.main import run

MODEL = "state,action,next_state,probability,{}\nup,rest,up,1,3,0,0\nup,push,up,1,4,2,1\n"
FILES = {
    "standard.csv": MODEL.format("reward,cost,risk"),
    "custom.csv": MODEL.format("gain,cost,risk"),
    "named.csv": MODEL.format("reward_gain,reward_cost,reward_risk"),
    "roads.csv": "state,action,next_state,probability,reward\na,x,b,1,2\na,y,b,1,6\n",
    "log.csv": "episode,state,runs\n0,a,1\n0,b,0\n1,a,2\n",
    "named_log.csv": "episode,state,reward_gain,reward_cost\n0,a,1,1\n0,b,0,1\n1,a,2,1\n",
}
PLANT = "--start up --discount 0.9"


@pytest.fixture
def run_line(capsys, tmp_path, monkeypatch):
    """Runs a command, checks its exit status, and returns its standard output and error."""
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)

    def call(line, status=0):
        assert run(line.split()) == status
        return capsys.readouterr()

    return call


@pytest.fixture
def run_json(run_line):
    return lambda line: json.loads(run_line(f"{line} --format json").out)


@pytest.mark.parametrize(
    "source", ["standard.csv", "custom.csv --reward gain", "named.csv --reward gain"]
)
@pytest.mark.parametrize(
    ("budgets", "expected"), [("cost=5", 32.5), ("risk=1 --subject-to cost=5", 31)]
)
def test_subject_to_keeps_objective(run_json, source, budgets, expected):
    report = run_json(f"solve {source} {PLANT} --subject-to {budgets}")
    assert report["start_value"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        (f"solve custom.csv {PLANT} --subject-to cost=5", 1, "name the objective with --reward"),
        (f"solve named.csv {PLANT} --subject-to cost=5", 1, "--reward"),
        (f"solve standard.csv {PLANT} --subject-to cost=5,cost=6", 1, "'cost' more than once"),
        ("solve named.csv --reach up --reward gain", 1, "rewards do not apply"),
        ("solve standard.csv --reach up --reward cost", 1, "rewards do not apply"),
        ("evaluate custom.csv --policy uniform --reach up --reward gain=2", 1, "do not apply"),
        ("estimate named.csv --policy uniform --reach up --reward gain", 1, "do not apply"),
        ("estimate named_log.csv --reach b --reward gain", 1, "rewards do not apply"),
        ("compare named_log.csv --reach b --reward gain", 1, "rewards do not apply"),
        ("solve gambler --reach 100 --reward reward", 1, "rewards do not apply"),
        ("solve roads.csv --reward junk", 1, "no reward 'junk'"),
        ("analyze gambler --policy bold --reward junk", 1, "no reward 'junk'"),
        ("solve gambler --discount 0.9 --discount 0.5", 2, "--discount takes one value"),
        ("solve gambler -o goal=10 -o goal=20", 1, "'goal' more than once"),
        ("solve inventory --horizon 2 --terminal-reward 1=2,1=3", 1, "1 more than once"),
        ("solve gambler --encoding latin-1", 1, "--encoding latin-1 applies to text files"),
        ("solve gambler --rows 3 --format csv", 1, "--rows 3 limits a table"),
        ("estimate gambler --policy bold --initial 5", 1, "--initial 5"),
        ("estimate gambler --policy bold --method td --traces replacing", 1, "requires --lam"),
        ("estimate gambler --policy bold --against logged", 1, "requires a log"),
        ("estimate gambler --policy bold --against timid --q", 1, "cannot be combined"),
        ("estimate named_log.csv --horizon 2 --terminal-reward a=1", 1, "requires a model"),
    ],
)
def test_flag_without_effect_is_error(run_line, line, status, message):
    assert message in run_line(line, status).err


@pytest.mark.parametrize(
    "line",
    ["solve custom.csv --reward gain --reach up", "estimate log.csv --reward runs --reach b"],
)
def test_reward_column_with_reach_adds_note(run_line, line):
    assert "names a column whose values --reach does not use" in run_line(line).err


@pytest.mark.parametrize("source", ["custom.csv", "named.csv"])
@pytest.mark.parametrize(("reward", "expected"), [("cost", 2), ("gain=1,cost=-1", 3)])
def test_optimal_policy_follows_reward(run_json, source, reward, expected):
    options = f"{source} --start up --horizon 1 --policy optimal --reward {reward}"
    for command in ("evaluate", "estimate"):
        assert run_json(f"{command} {options}")["start_value"] == pytest.approx(expected)
    assert run_json(f"analyze {options}")["variance"] == 0


@pytest.mark.parametrize(
    ("policies", "expected"), [("optimal --against uniform", -2), ("uniform --against optimal", 2)]
)
def test_minimize_applies_to_either_optimal_policy(run_json, policies, expected):
    report = run_json(f"estimate roads.csv --start a --seed 0 --minimize --policy {policies}")
    assert report["start_value"] == pytest.approx(expected, abs=0.1)


def test_rows_prints_table_beside_output_file(run_line):
    assert "more rows" not in run_line("solve gambler --output values.csv").out
    assert "and 98 more rows" in run_line("solve gambler --output values.csv --rows 3").out
    assert len(Path("values.csv").read_text().splitlines()) == 102


def test_encoding_applies_to_policy_file_of_example(run_line, run_json):
    run_line("solve gambler --save-policy policy.csv")
    Path("policy.csv").write_text(Path("policy.csv").read_text(), encoding="utf-16-le")
    report = run_json("evaluate gambler --policy policy.csv --encoding utf-16-le")
    assert report["start_value"] == pytest.approx(run_json("solve gambler")["start_value"])
