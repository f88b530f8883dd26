"""The manual's examples run, and the scripts in examples/ give the textbook's numbers."""

import doctest
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot

import bellmark as bm
from bellmark.cli.main import run

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))], ids=lambda p: p.name
)
def test_page(page, capsys):
    text = page.read_text()
    names = {"bm": bm}
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "pycon":
            test = doctest.DocTestParser().get_doctest(block, names, page.name, None, 0)
            assert not runner.run(test, clear_globs=False).failed
            names = test.globs
        if language == "csv":
            Path(re.findall(r"`(\S+\.csv)`", text[: text.index(block)])[-1]).write_text(block)
        if language == "console":
            command, _, shown = block.removeprefix("$ bellmark ").partition("\n")
            capsys.readouterr()
            assert run(shlex.split(command)) == 0
            assert re.sub(r"\S+e-\d+", "", capsys.readouterr().out) == re.sub(
                r"\S+e-\d+", "", shown
            )
        for line in re.findall(r"^bellmark (.*)", block * (language == "sh"), re.MULTILINE):
            assert run(shlex.split(line, comments=True)) == 0
    for link in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (page.parent / link).exists()


def script(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


def test_chapters_3_and_4(reference):
    grid, planning = script("chapter_3"), script("chapter_4")
    assert grid["uniform"].v.to_numpy() == pytest.approx(reference["gridworld_random"])
    assert grid["best"].v.to_numpy() == pytest.approx(reference["gridworld_optimal"])
    assert planning["sweeps"].v.to_numpy() == pytest.approx(reference["small_gridworld_random"])
    assert [planning["rental"].v[0, 0], planning["rental"].v[20, 20]] == pytest.approx(
        list(reference["car_rental"].values())
    )
    assert planning["gambler"].v.to_numpy()[:100] == pytest.approx(
        reference["gambler_optimal"][:100], abs=1e-7
    )


def test_chapter_5(reference):
    found = script("chapter_5")
    for ace in (0, 1):
        table = [
            [found["many"].v[total, card, ace] for card in range(1, 11)] for total in range(12, 22)
        ]
        truth = reference["blackjack_stick_20_rows_12_to_21_columns_ace_to_10"][f"usable_ace={ace}"]
        assert np.abs(np.array(table) - truth).mean() < 0.04
        sticks = [
            min(t for t in range(12, 22) if found["learned"].policy[t, card, ace] == 0)
            for card in range(1, 11)
        ]
        assert (
            np.abs(
                np.array(sticks)
                - reference["blackjack_lowest_optimal_stick_sum"][f"usable_ace={ace}"]
            ).sum()
            <= 2
        )
    assert found["truth"] == pytest.approx(-0.27720, abs=1e-5)
    assert found["errors"]["weighted"][1] < found["errors"]["ordinary"][1]


def test_chapters_6_and_7():
    sixth, seventh = script("chapter_6"), script("chapter_7")
    assert sixth["curves"]["TD, 0.05"].error[-1] < sixth["curves"]["MC, 0.03"].error[-1]
    assert (
        sixth["returns"]["SARSA"][-100:].mean() > sixth["returns"]["Q-learning"][-100:].mean() + 10
    )
    assert min(seventh["errors"], key=lambda n: min(seventh["errors"][n])) in (2, 4, 8)


def test_the_applied_scripts():
    assert script("log_analysis")["check"].flagged == []
    inventory = script("inventory_decision")
    assert inventory["best"].start_value > inventory["habit"].start_value
    off = script("off_policy")
    assert all(abs(found.start_value - off["truth"]) < 0.03 for found in off["estimates"])
