"""An Auto model's predictions of its own rows must be no better than those of new rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from nearkin import AutoKNNClassifier, AutoKNNRegressor
from nearkin.auto import leave_out


def towns(rows, signal):
    """A category with five rows a level, whose effects the metric learns from their targets."""
    rng = np.random.default_rng(0)
    town, x = rng.integers(0, 120, rows), rng.normal(size=rows)
    X = pd.DataFrame({"x": x, "town": pd.Categorical(town)})
    return X, signal * (x + rng.normal(size=120)[town]) + rng.normal(size=rows)


def test_random_labels_are_not_predicted():
    X, y = towns(600, signal=0)
    model = AutoKNNClassifier(n_jobs=1).fit(X, y > 0)
    assert roc_auc_score(y > 0, model.predict_proba(None)[:, 1]) == pytest.approx(0.5, abs=0.07)


def test_the_error_and_the_novelty_are_those_of_new_rows():
    X, y = towns(2600, signal=1)
    model = AutoKNNRegressor(n_jobs=1).fit(X[:600], y[:600])
    own, new = (model.predict(None) - y[:600]).std(), (model.predict(X[600:]) - y[600:]).std()
    assert own == pytest.approx(new, rel=0.08)
    assert model.novelty(None).mean() == pytest.approx(0.5, abs=0.08)


def test_a_row_is_left_out_with_its_group():
    rng = np.random.default_rng(0)
    groups = np.arange(40).repeat(5)
    X, y = rng.normal(size=(40, 3))[groups] + rng.normal(0, 0.01, (200, 3)), groups % 2
    assert (AutoKNNClassifier(n_jobs=1).fit(X, y).predict(None) == y).mean() > 0.95
    assert (AutoKNNClassifier(n_jobs=1).fit(X, y, groups=groups).predict(None) == y).mean() < 0.7


@pytest.mark.parametrize(("rows", "signal", "refits"), [(1100, 3, 0), (900, 3, 5), (1100, 0, 5)])
def test_the_metric_is_learned_again_only_if_a_row_could_show_in_it(
    rows, signal, refits, monkeypatch
):
    rng, calls, fit = np.random.default_rng(0), [], leave_out.fit_encoded
    monkeypatch.setattr(leave_out, "fit_encoded", lambda *given: calls.append(1) or fit(*given))
    X = rng.normal(size=(rows, 1))
    y = signal * X[:, 0] + rng.normal(size=rows)
    errors = AutoKNNRegressor(n_jobs=1).fit(X, y).predict(None) - y
    assert len(calls) == refits and errors.std() == pytest.approx(1, abs=0.08)


def test_the_smallest_tables():
    assert AutoKNNRegressor().fit([[0], [1]], [3, 5]).predict(None).shape == (2,)
    assert AutoKNNRegressor().fit([[0], [0], [0]], [3, 3, 3]).predict(None) == pytest.approx(3)
    with pytest.raises(ValueError, match="needs other rows"):
        AutoKNNRegressor().fit([[0]], [3]).predict(None)
