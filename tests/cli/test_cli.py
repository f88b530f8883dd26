import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from bellmark.cli.main import run

CASES = Path(__file__).parents[1] / "cases"


@pytest.fixture
def bellmark(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(line, status=0):
        assert run(line.split()) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "json" in line else out

    return call


def test_each_criterion(bellmark):
    assert bellmark("solve gym:FrozenLake-v1 --horizon 100 --format json")[
        "start_value"
    ] == pytest.approx(0.744190)
    assert bellmark("solve inventory --average --format json")["start_value"] == pytest.approx(
        97 / 44
    )
    assert (
        bellmark(f"solve {CASES}/gaining_cycle_plus_inf.csv --format json")["rows"][0]["value"]
        == "inf"
    )
    line = f"solve {CASES}/horizon_terminal_reward.csv --horizon 2 "
    line += "--terminal-reward green=20,ripe=-4 --format json"
    assert [row["value"] for row in bellmark(line)["rows"]] == pytest.approx([19, 20, 27])
    assert bellmark("evaluate blackjack -o sab=true --policy optimal --format json")[
        "start_value"
    ] == pytest.approx(-0.043113, abs=1e-6)


def test_what_one_command_saves_the_next_reads(bellmark):
    def worth(policy, model="blackjack"):
        return bellmark(f"evaluate {model} --policy {policy} --format json")["start_value"]

    Path("printed.csv").write_text(bellmark("solve blackjack --format csv"))
    assert worth("printed.csv") == pytest.approx(-0.046556, abs=1e-6)
    bellmark("solve gym:FrozenLake-v1 --horizon 100 --save-policy steps.csv")
    assert worth("steps.csv", "gym:FrozenLake-v1") == pytest.approx(0.744190)
    bellmark("learn blackjack --seed 0 --save-policy learned.csv")
    bellmark("simulate blackjack --policy uniform --episodes 1e5 --seed 0 --output log.csv")
    bellmark("improve log.csv --save-policy better.csv")
    assert min(worth("learned.csv"), worth("better.csv")) > -0.12
    assert bellmark("estimate log.csv --policy better.csv --format json")[
        "start_value"
    ] == pytest.approx(worth("better.csv"), abs=0.05)
    played = bellmark(
        "estimate gym:Blackjack-v1 --policy printed.csv --episodes 3000 --seed 0 --format json"
    )
    assert played["start_value"] == pytest.approx(-0.043, abs=0.07)


def test_compare_needs_no_options(bellmark):
    found = bellmark("compare blackjack --format json --plot picture.png")
    assert [method["rms_error"] < 0.1 for method in found["methods"]] == [True] * 5
    assert Path("picture.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        (f"solve {CASES}/sum_too_low.csv", 1, "state dock, action sail"),
        ("solve missing.csv", 1, "no file missing.csv"),
        ("solve gridworld --discount 2", 1, "discount"),
        ("solve gridworld --frobnicate", 2, "--frobnicate"),
        ("evaluate blackjack --policy stick-99", 1, "stick-20"),
        ("estimate blackjack --policy uniform --lam 0.5", 1, "--lam"),
        ("solve gambler --plot nowhere/a.png", 1, "no such folder"),
    ],
)
def test_errors_take_one_line(bellmark, line, status, cause):
    (error,) = [text for text in bellmark(line, status).splitlines() if "Compiling" not in text]
    assert error.startswith("error: ")
    assert cause in error


def test_labels_stay_text(bellmark):
    Path("m.csv").write_text(
        "state,action,next_state,probability,reward\n=1+1,[bold]x,\x1b[31m,1,1\n"
    )
    assert "'=1+1,1.0,[bold]x" in bellmark("solve m.csv --format csv --save-policy p.csv")
    table = bellmark("evaluate m.csv --policy p.csv --q") + bellmark("show m.csv")
    assert "[bold]x" in table
    assert "\x1b" not in table
    assert "also reads" in bellmark("solve m.csv --output m.csv", 1)


def test_help_loads_nothing_heavy():
    code = (
        "import sys; from bellmark.cli.main import run; run(['--help']); run(['estimate', "
        "'--help']);"
        "sys.exit(any(name in sys.modules for name in ('numba', 'scipy', 'polars', 'matplotlib')))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


def test_every_verb_that_finds_a_policy_can_minimize(bellmark):
    Path("roads.csv").write_text(
        "state,action,next_state,probability,reward\na,x,b,1,2\na,y,b,1,5\n"
    )
    for verb in ("solve", "evaluate --policy optimal", "estimate --policy optimal"):
        assert bellmark(f"{verb} roads.csv --start a --minimize --format json")["start_value"] == 2
    assert (
        bellmark("learn roads.csv --minimize --steps 1e4 --format json")["rows"][0]["action"] == "x"
    )
    assert "optimal" in bellmark("estimate roads.csv --policy uniform --minimize", 1)


def in_a_process(arguments, given=b"", **variables):
    command = [sys.executable, "-c", "from bellmark.cli.main import main; main()", *arguments]
    return subprocess.run(command, input=given, capture_output=True, env=os.environ | variables)


def test_standard_input_under_a_windows_code_page():
    log = "episode,state,reward\n0,東京,1\n1,東京,2\n".encode()
    done = in_a_process(["estimate", "-", "--format", "csv"], log, PYTHONIOENCODING="cp1252")
    assert "東京,1.5" in done.stdout.decode()


def test_a_notebooks_backend_does_not_stop_a_plot(tmp_path):
    arguments = ["solve", "gambler", "--plot", str(tmp_path / "v.png")]
    assert in_a_process(arguments, MPLBACKEND="module://absent.backend").returncode == 0
    assert (tmp_path / "v.png").stat().st_size


def test_output_never_replaces_an_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "episode,state,reward\n0,a,1\n"
    (tmp_path / "log.csv").write_text(text)
    (tmp_path / "link.csv").symlink_to("log.csv")
    for source, output in [
        ("log.csv", "./log.csv"),
        ("link.csv", "log.csv"),
        ("l*.csv", "log.csv"),
    ]:
        assert run(["estimate", source, "--output", output]) != 0
        assert (tmp_path / "log.csv").read_text() == text


def test_tables_list_visited_states_first(capsys):
    arguments = (
        "estimate gym:Blackjack-v1 --policy stick-20 --episodes 5e3 --max-steps 5e7 --seed 0"
    )
    assert run(arguments.split()) == 0
    assert capsys.readouterr().out.lower().count("nan") < 5
