"""Weights and targets of any size give the ordinary result, or an error that names them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold, cross_val_score

from nearkin import (
    AutoKNNClassifier,
    AutoKNNRegressor,
    GreedySelector,
    InputError,
    KNNClassifier,
    KNNRegressor,
)

CLASSIFIERS, REGRESSORS = [KNNClassifier, AutoKNNClassifier], [KNNRegressor, AutoKNNRegressor]
RNG = np.random.default_rng(0)
ROWS, QUERIES = RNG.normal(size=(120, 3)), RNG.normal(size=(40, 3))
VALUES, WEIGHTS = RNG.normal(ROWS[:, 0], 0.3) / 3, RNG.uniform(0.5, 1, 120)


def results(kind, weights, unit=1.0, **parameters):
    if kind is GreedySelector:
        selector = kind().fit(ROWS, VALUES * unit, sample_weight=weights)
        return np.r_[selector.order_, selector.scores_ / unit**2]
    if kind in CLASSIFIERS:
        model = kind(**parameters).fit(ROWS, VALUES > 0, weights)
        return np.c_[model.predict_proba(QUERIES), model.novelty(QUERIES)]
    model = kind().fit(ROWS, VALUES * unit, weights)
    return np.r_[model.predict_interval(QUERIES).ravel() / unit, model.score(ROWS, VALUES * unit)]


@pytest.mark.parametrize("kind", [*CLASSIFIERS, *REGRESSORS, GreedySelector])
def test_sample_weights(kind):
    for size in 2.0**-330, 2.0**330:
        assert_allclose(results(kind, WEIGHTS * size), results(kind, WEIGHTS), atol=1e-6)
    for size, fault in (1e-320, "small"), (1e-101, "small"), (1e101, "large"), (1e308, "large"):
        with pytest.raises(InputError, match=f"sample_weight is too {fault}"):
            results(kind, WEIGHTS * size)


@pytest.mark.parametrize("kind", [*CLASSIFIERS, *REGRESSORS, GreedySelector])
@pytest.mark.parametrize("heavy", [1, 1e100])
def test_negligible_weights_beside_others(kind, heavy):
    light = ROWS[:, 1] > 0
    expected = results(kind, np.where(light, 1e-30, 1))
    assert_allclose(results(kind, np.where(light, 1e-320, heavy)), expected, atol=1e-3)


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_class_weights(kind):
    def weighted(size, weights=None):
        return results(kind, weights, class_weight={False: size, True: size / 2})

    for size in 2.0**-330, 2.0**330:
        assert_allclose(weighted(size), weighted(1), atol=1e-6)
        balanced = [results(kind, WEIGHTS * s, class_weight="balanced") for s in (size, 1)]
        assert_allclose(*balanced, atol=1e-6)
    for size, weights in (1e-320, None), (1e308, None), (1e308, 1e90), (1e-320, 1e-90):
        with pytest.raises(InputError, match="`class_weight` is too"):
            weighted(size, weights)


@pytest.mark.parametrize("kind", [*REGRESSORS, GreedySelector])
def test_targets(kind):
    for unit in 2.0**-460, 2.0**460:
        assert_allclose(results(kind, None, unit), results(kind, None), atol=1e-6)
    for unit, weights in (1e-141, None), (1e-200, None), (1e-100, 1e-100), (1e100, 1e100):
        with pytest.raises(InputError, match="target y is too"):
            results(kind, weights, unit)


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_class_weight_may_name_an_absent_class_if_it_names_all_others(kind):
    labels = np.where(VALUES > 0, "high", "low")
    named = {"high": 1, "low": 3}
    assert_array_equal(
        kind(class_weight=named | {"rare": 9}).fit(ROWS, labels).predict_proba(QUERIES),
        kind(class_weight=named).fit(ROWS, labels).predict_proba(QUERIES),
    )
    with pytest.raises(InputError, match="names the class 'lwo'"):
        kind(class_weight={"high": 1, "lwo": 3}).fit(ROWS, labels)
    labels[0] = "rare"
    assert (
        cross_val_score(kind(class_weight=named | {"rare": 9}), ROWS, labels, cv=KFold(3)).min()
        > 0.7
    )


@pytest.mark.parametrize("kind", [*CLASSIFIERS, *REGRESSORS])
def test_the_weights_of_a_score(kind):
    target = VALUES > 0 if kind in CLASSIFIERS else VALUES * 1e130
    model = kind().fit(ROWS[:60], target[:60])
    expected = model.score(ROWS, target, WEIGHTS)
    assert model.score(ROWS, target, WEIGHTS * 1e100) == pytest.approx(expected)
    for size in 1e-320, 1e308:
        with pytest.raises(InputError, match="sample_weight is too"):
            model.score(ROWS, target, WEIGHTS * size)
