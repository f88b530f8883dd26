import io

import nbformat
import numpy as np
import polars as pl
import pytest
from matplotlib import pyplot
from matplotlib.quiver import Quiver
from nbclient import NotebookClient

import bellmark as bm


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pyplot.close("all")


def test_a_grid_shows_values_and_every_tied_action():
    best, (figure, ax) = bm.solve(bm.examples.gridworld(), discount=0.9), pyplot.subplots()
    assert best.plot(ax=ax) is figure
    (arrows,) = [artist for artist in ax.collections if isinstance(artist, Quiver)]
    assert arrows.N == sum(len(best.best_actions(state)) for state in best.v) > 25
    assert "24.4" in [text.get_text() for text in ax.texts]


def test_unvisited_cells_are_missing_not_zero():
    found = bm.estimate("FrozenLake8x8-v1", "uniform", episodes=5, seed=0)
    shown = found.plot().axes[0].images[0].get_array()
    assert (np.ma.getmaskarray(shown).ravel() == (found.visits.to_numpy() == 0)).all()


def test_each_kind_of_result_gets_its_picture(blackjack):
    walk, rental = bm.examples.random_walk(), bm.solve(bm.examples.car_rental(), discount=0.9)
    for result, solid in (
        (bm.solve(blackjack), 2),
        (bm.evaluate(blackjack, "stick-20"), 2),
        (rental, 0),
        (bm.analyze(walk), 0),
    ):
        assert sum(ax.name == "3d" for ax in result.plot().axes) == solid
    assert bm.estimate(walk, runs=3, episodes=20).plot().axes[0].get_xlabel() == "episodes"
    assert bm.plot.convergence(rental).axes[0].get_yscale() == "log"
    assert "0.4, -3" in [
        text.get_text() for text in bm.examples.recycling_robot().plot().axes[0].texts
    ]


def test_labels_stay_text_in_pictures_and_pages():
    rows = [(r"$\bad{$", "<b>", "<script>", 1.0, 1.0)]
    mdp = bm.MDP.from_table(
        pl.DataFrame(
            rows, schema=["state", "action", "next_state", "probability", "reward"], orient="row"
        )
    )
    for thing in (mdp, bm.solve(mdp), bm.estimate(mdp), bm.simulate(mdp)):
        thing.plot().savefig(io.BytesIO())  # the label would not parse as mathematics
        assert "&lt;script&gt;" in thing._repr_html_()
        assert "<script>" not in thing._repr_html_()


def test_a_real_notebook():
    cells = [
        "import bellmark as bm\nbest = bm.solve(bm.examples.gridworld(), discount=0.9)\nbest",
        "%matplotlib inline\nbest.plot();",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(notebook, timeout=200).execute()
    table, picture = (cell.outputs[-1]["data"] for cell in notebook.cells)
    assert "24.4194" in table["text/html"]
    assert len(table["text/plain"]) < 200
    assert "image/png" in picture


def test_long_lists_and_many_parts_are_drawn_with_their_values():
    def step(state, _):
        return [(1, state, sum(state), True)]

    line = bm.MDP.from_arrays(np.eye(300), np.arange(300))
    panel = bm.plot.intervals(bm.solve(line, discount=0.5)).axes[0]
    assert panel.get_ylim()[1] >= 598
    cube = bm.solve(bm.MDP.from_function(step, [0], states=bm.Grid(a=4, b=3, c=2)))
    images = [image.get_array() for ax in bm.plot.facets(cube).axes for image in ax.images]
    assert sum(image.sum() for image in images) == pytest.approx(cube.v.to_numpy().sum())
    solid = bm.plot.surface(bm.solve(bm.examples.gridworld(), discount=0.9)).axes[0]
    assert solid.get_zlim()[1] >= 24.4
