import datetime

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from nearkin import KNNRegressor
from nearkin.report import canvas, plots


@pytest.fixture
def ax():
    return Figure().subplots()


def test_confusion_puts_counts_and_costs_at_true_row_and_predicted_column(ax):
    plots.confusion(list("aaabb"), list("abbba"), cost=[[0, 5], [1, 0]], ax=ax)
    assert {text.get_position(): text.get_text() for text in ax.texts} == {
        (0, 0): "1",
        (1, 0): "2\n× 5 = 10",
        (0, 1): "1\n× 1 = 1",
        (1, 1): "1",
    }


def test_confusion_keeps_the_most_mistaken_of_many_classes(ax):
    plots.confusion([*range(500), 498], [*range(500), 499], ax=ax)
    names = [tick.get_text() for tick in ax.get_yticklabels()]
    assert (len(names), names[-2:]) == (30, ["498", "499"])


def test_calibration_plots_observed_shares_against_probabilities(ax):
    plots.calibration([1, 0, 0, 0, 1, 1], [0.1, 0.1, 0.1, 0.1, 0.9, 1.0], ax=ax)
    np.testing.assert_allclose(ax.lines[-1].get_xydata(), [[0.1, 0.25], [0.95, 1]])


def test_residuals_are_true_less_predicted(ax):
    plots.residuals([5, 1], [3, 2], ax=ax)
    assert sorted(ax.collections[0].get_offsets().tolist()) == [[2, -1], [3, 2]]


@pytest.mark.parametrize("settings", [{}, {"weights": "auto", "metric": "auto"}, {"q": 1}])
def test_the_map_marks_the_choice_of_leave_one_out(ax, rng, settings):
    X = rng.normal(size=(80, 2))
    model = KNNRegressor(**settings).fit(X, X[:, 0] + rng.normal(size=80))
    plots.loo_map(model.loo_results_, ax=ax)
    [[k, way]] = ax.lines[0].get_xydata()
    assert k == model.n_neighbors_
    chosen = f"{model.q_:g}" if model.q_ else model.weights_
    assert ax.get_yticklabels()[int(way)].get_text() == chosen


def test_importances_are_sorted_and_the_curve_marks_its_minimum(ax):
    plots.importances([0.2, 0.7, 0.1], ["a", "b", "c"], most=2, ax=ax)
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["b", "a"]
    curve = plots.selection_curve([3, 1, 2], ["b", "a", "c"], ax=Figure().subplots())
    assert curve.lines[-1].get_xydata().tolist() == [[2, 1]]


@pytest.mark.parametrize("columns", [["day", "kind"], ["kind", "size"], ["size"]])
def test_any_kind_of_column_can_be_an_axis(ax, rng, columns):
    frame = pd.DataFrame(
        {
            "day": pd.date_range("2024-01-01", periods=40).where(np.arange(40) > 0),
            "kind": pd.Categorical([None, *(f"k{i % 20}" for i in range(39))]),
            "size": np.r_[np.nan, rng.normal(size=39)],
        }
    )
    true = np.arange(40) % 2
    plots.true_and_predicted(frame[columns], true, true * (np.arange(40) > 6), classify=True, ax=ax)
    assert ax.get_xlabel() == columns[0]
    assert [len(dots.get_offsets()) for dots in ax.collections[:2]] == [37, 3]


def test_dollars_and_markup_stay_text():
    names = [r"$\frac{$", "$5 to $9", "<b>&", "_under"]
    frame = pd.DataFrame({"x": range(4), "y": range(4)})
    for draw in (
        lambda ax: plots.importances([1, 2, 3, 4], names, ax=ax),
        lambda ax: plots.true_and_predicted(frame, names, names, classify=True, ax=ax),
    ):
        drawn = canvas.svg(draw, (5, 3), "test")
        for text in r"$\frac{$", "$5 to $9", "&lt;b&gt;&amp;", "_under":
            assert f">{text}</text>" in drawn


def test_ordered_levels_and_times_lie_in_their_order():
    sizes = pd.Categorical(["l", "s", "m"], ["xs", "s", "m", "l"], ordered=True)
    features = pd.DataFrame({"size": sizes, "at": [datetime.time(hour, 30) for hour in (23, 0, 6)]})
    ax = Figure().subplots()
    plots.true_and_predicted(features, [1, 2, 3], [1, 2, 3], classify=False, ax=ax)
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["s", "m", "l"]
    x, y = ax.collections[0].get_offsets().T
    assert dict(zip(x.round(), y, strict=True)) == {0: 0.5, 1: 6.5, 2: 23.5}
