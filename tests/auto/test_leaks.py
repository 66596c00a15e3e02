"""Random targets teach nothing, whatever the columns, to earlier queries or to later ones."""

import numpy as np
import pandas as pd
import pytest

import nearkin
from nearkin import AutoKNNClassifier, AutoKNNRegressor

WORDS = [start + end for start in ("bar", "cel", "dio", "fun", "gar") for end in "aeiouy"]


def tables(rng, rows):
    """Training rows, and queries of which half are later."""
    count = rows + 200
    X = pd.DataFrame(
        {
            "date": pd.date_range("2021", periods=count, freq="31h"),
            "x": rng.normal(size=count),
            "shop": pd.Categorical(rng.integers(40, size=count)),
            "client": pd.Categorical(rng.integers(rows // 4, size=count)),
            "note": [" ".join(rng.choice(WORDS, 7)) for _ in range(count)],
        }
    )
    X = X.iloc[np.r_[rng.permutation(rows + 100), rows + 100 : count]]
    return X[:rows], X[rows:]


@pytest.mark.parametrize(
    ("rows", "priors"), [(60, [0.6, 0.4]), (400, [0.6, 0.4]), (400, [0.95, 0.05]), (200, [0.2] * 5)]
)
def test_probabilities_stay_near_the_priors(rows, priors, rng):
    X, queries = tables(rng, rows)
    y = rng.choice(len(priors), rows, p=priors)
    found = AutoKNNClassifier().fit(X, y).predict_proba(queries)
    assert np.abs(found - np.bincount(y) / rows).max() < 0.08


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("share", [0.03, 0.1])
def test_a_rare_class_is_not_learned_from_many_idle_columns(share, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(400, 30)), rng.random(400) < share
    found = AutoKNNClassifier().fit(X, y).predict_proba(rng.normal(size=(200, 30)))
    assert np.abs(found[:, 1] - y.mean()).max() < 0.05


def test_a_rare_class_with_a_cause_is_still_learned(rng):
    X = rng.normal(size=(2400, 30))
    y = X[:, 0] + rng.normal(0, 0.3, 2400) > 1.9
    found = AutoKNNClassifier().fit(X[:400], y[:400]).predict_proba(X[400:])
    assert found[y[400:], 1].mean() > 0.3


@pytest.mark.parametrize("skewed", [False, True])
def test_values_stay_near_the_mean(skewed, rng):
    X, queries = tables(rng, 300)
    y = rng.lognormal(size=300) if skewed else rng.normal(size=300)
    assert np.abs(AutoKNNRegressor().fit(X, y).predict(queries) - y.mean()).max() < 0.2 * y.std()


def test_copied_rows_do_not_vouch_for_each_other(rng):
    X, queries = tables(rng, 200)
    copies = rng.integers(200, size=500)
    y = (rng.random(200) < 0.4)[copies]
    found = AutoKNNClassifier().fit(X.iloc[copies], y).predict_proba(queries)
    assert np.abs(found[:, 1] - y.mean()).max() < 0.1


def test_a_backtest_does_not_recognise_groups(rng):
    X, queries = tables(rng, 400)
    groups, traits = rng.integers(50, size=400), ["p", "q", "r"]
    X = X.assign(**dict(zip(traits, rng.normal(size=(3, 50))[:, groups], strict=True)))
    queries = queries.assign(**dict(zip(traits, rng.normal(size=(3, 200)), strict=True)))
    y = (rng.random(50) < 0.4)[groups]
    found = AutoKNNClassifier().fit(X, y, groups=groups).predict_proba(queries)
    assert np.abs(found[:, 1] - y.mean()).max() < 0.08


def test_no_score_beats_chance(rng):
    X = tables(rng, 200)[0]
    scores = nearkin.evaluate(AutoKNNRegressor(), X, rng.normal(size=200), folds=2).scores
    assert scores["r2"] < 0.02
