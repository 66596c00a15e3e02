"""Steps, interactions and skewed targets."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nearkin import AutoKNNClassifier, AutoKNNRegressor

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

KNOWN, NEW = slice(1500), slice(1500, None)


@pytest.fixture
def X(rng):
    return rng.normal(size=(3500, 6))


@pytest.mark.parametrize(
    "truth",
    [lambda a, b, c: np.sign(a * b), lambda a, b, c: 2.0 * (a > 0.5) + (b > 0) * (c > 0)],
    ids=["xor", "steps"],
)
def test_sharp_edges_are_found(truth, X, rng):
    exact = truth(*X.T[:3])
    model = AutoKNNRegressor().fit(X[KNOWN], exact[KNOWN] + rng.normal(0, 0.3, 1500))
    assert np.mean((model.predict(X[NEW]) - exact[NEW]) ** 2) < 0.04


@pytest.mark.parametrize("classes", [2, 3, 12, 13])  # trees tell up to 12 apart
def test_classes_that_depend_on_an_interaction(classes, X):
    y = np.argsort(np.argsort(X[:, 0] * np.sign(X[:, 1]))) * classes // len(X)
    model = AutoKNNClassifier().fit(X[KNOWN], y[KNOWN])
    assert model.score(X[NEW], y[NEW]) > 0.9

    lines = model.explain(X[-20:])
    sums = np.zeros((20, classes))
    np.add.at(sums, (lines["query"], lines["target"]), lines["weight"])
    assert_allclose(sums, model.predict_proba(X[-20:]), atol=1e-6)


@pytest.mark.parametrize("sign", [1, -1])
def test_intervals_hold_for_cheap_and_dear_rows_alike(sign, X, rng):
    y = sign * np.exp(X[:, 0] + 0.5 * X[:, 1] + rng.normal(0, 0.3, len(X)))
    model = AutoKNNRegressor().fit(X[KNOWN], y[KNOWN])
    low, high = model.predict_interval(X[NEW]).T
    covered = ((low <= y[NEW]) & (y[NEW] <= high))[np.argsort(model.predict(X[NEW]))]
    assert_allclose(covered.reshape(5, -1).mean(axis=1), 0.9, atol=0.07)


def test_a_target_that_is_mostly_zero(X, rng):
    y = (X[:, 0] > 0.7) * np.exp(X[:, 1] / 2 + rng.normal(0, 0.2, len(X)))
    model = AutoKNNRegressor().fit(X[KNOWN], y[KNOWN])
    low, high = model.predict_interval(X[NEW]).T
    assert model.score(X[NEW], y[NEW]) > 0.85
    assert low.min() == 0
    assert np.mean((low <= y[NEW]) & (y[NEW] <= high)) > 0.87
    assert high[X[NEW, 0] < 0].mean() < 0.05
