import naive_selection
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from nearkin import GreedySelector, InputError, KNNClassifier, KNNRegressor
from nearkin.select import forward as selection
from nearkin.select import incremental as incremental


@estimator_checks.parametrize_with_checks(
    [GreedySelector()],
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_get_feature_names_out_error,
    ],
)
def test_output_names(check):
    check("GreedySelector", GreedySelector())


@pytest.mark.parametrize("levels", [2, 4, 12, 10**6])
@pytest.mark.parametrize("classify", [True, False])
def test_order_and_scores_equal_the_oracle(rng, levels, classify):
    X = rng.integers(0, levels, (36, 5)) / levels
    X[:, 3], X[:, 4] = X[:, 1], rng.integers(0, 3, 36)
    X[rng.random(36) < 0.15, 2] = np.nan
    y = X[:, 0] + X[:, 1] + 0.3 * rng.normal(size=36)
    vote = {"n_neighbors": [1, 4], "q": [0.6, 1], "categorical": [4]}
    scoring = {"criterion": "squared"}
    estimator = KNNRegressor(**vote)
    if classify:
        y, cost = np.digitize(y, [0.6, 1.1]), np.array([[0, 1, 2], [3, 0, 1], [5, 1, 0]])
        scoring = {"criterion": "error", "cost": cost, "classes": np.arange(3)}
        estimator = KNNClassifier(criterion="error", cost=cost, **vote)
    votes = [{"k": k, "weighting": "geometric", "q": q} for k in (1, 4) for q in (0.6, 1)]
    order, scores, kept = naive_selection.select(
        X.tolist(), y, 2, votes=votes, categories=[4], **scoring
    )
    selector = GreedySelector(estimator, patience=2).fit(X, y)
    assert selector.order_.tolist() == order
    assert_allclose(selector.scores_, scores, rtol=1e-9)
    assert selector.get_support(indices=True).tolist() == kept


@pytest.fixture
def table(rng):
    frame = pd.DataFrame(rng.normal(size=(150, 3)), columns=["a", "b", "c"], index=range(7, 157))
    frame["colour"] = rng.choice(np.array(["red", "blue", None]), 150)
    frame["count"] = pd.array(rng.integers(0, 4, 150), "Int16")
    frame["same"] = 1.0
    target = frame["a"] + 2 * (frame["colour"] == "red") + 0.3 * rng.normal(size=150)
    frame["a"] = frame["a"].mask(rng.random(150) < 0.1)
    return frame, target.to_numpy()


@pytest.mark.parametrize(
    "estimator",
    [
        KNNClassifier(),
        KNNClassifier(class_weight="balanced", cost={(True, False): 4}, criterion="error"),
        KNNClassifier(metric=["chebyshev", "manhattan"], weights="auto", n_neighbors=[3, 20]),
        KNNRegressor(metric="gower", criterion="absolute", categorical=["count"]),
        KNNRegressor(metric="gower", weights=lambda d: 1 / (1 + d), n_neighbors=5),
        KNNRegressor(metric="hamming", n_neighbors=150),
        KNNRegressor(metric="cosine", scale="robust", n_neighbors=9),
        KNNRegressor(metric="minkowski", p=3, scale=None, n_neighbors=9),
        KNNRegressor(feature_weights="learn", n_neighbors=9),
    ],
    ids=lambda estimator: repr(estimator).partition(" at 0x")[0],
)
def test_scores_are_those_of_the_estimator(rng, table, estimator):
    frame, y = table
    y = y > 1 if isinstance(estimator, KNNClassifier) else y
    extra = {"groups": rng.integers(0, 40, 150), "sample_weight": rng.integers(1, 4, 150)}
    extra["sample_weight"][:5] *= estimator.n_neighbors == 150
    selector = GreedySelector(estimator, patience=None).fit(frame, y, **extra)
    assert sorted(selector.order_) == list(range(6))
    for step, score in enumerate(selector.scores_):
        narrow = frame.iloc[:, np.sort(selector.order_[: step + 1])]
        alone = clone(estimator).set_params(categorical=estimator.categorical and ["count"])
        if "count" not in narrow:
            alone.set_params(categorical=None)
        assert_allclose(alone.fit(narrow, y, **extra).loo_score_, score, rtol=1e-9)
        assert selector.steps_["n_neighbors"][step] == alone.n_neighbors_


def test_feature_weights_follow_their_columns(table):
    frame, y = table
    weights = {"a": 3.0, "colour": 0.2, "b": 0.0}
    selector = GreedySelector(KNNRegressor(feature_weights=weights), None).fit(frame, y)
    whole = KNNRegressor(feature_weights=weights).fit(frame, y)
    assert_allclose(selector.scores_[-1], whole.loo_score_)


@pytest.mark.parametrize("unit", [1.0, 1e-200, 1e200])
def test_shared_search_threads_and_row_order_change_nothing(rng, monkeypatch, unit):
    X = rng.normal(size=(700, 6)).round(2) * unit
    y = (X[:, 2] > 0) ^ (X[:, 4] > 0) ^ (rng.random(700) < 0.2)
    shuffled = rng.permutation(700)
    first = GreedySelector(KNNClassifier(scale=None, n_jobs=3), 4).fit(X[shuffled], y[shuffled])
    monkeypatch.setattr(incremental.IncrementalSearch, "of", lambda *_: None)
    second = GreedySelector(KNNClassifier(scale=None, n_jobs=1), 4).fit(X, y)
    assert_array_equal(first.order_, second.order_)
    assert_allclose(first.scores_, second.scores_)


def test_successive_halving_finds_the_same_columns(rng, monkeypatch):
    X = rng.normal(size=(1500, 12))
    y = 3 * X[:, 7] + 2 * X[:, 2] + X[:, 11] + 0.1 * rng.normal(size=1500)
    full = GreedySelector(max_features=3).fit(X, y)
    monkeypatch.setattr(selection, "LEFT_OUT_ROWS", 1000)
    monkeypatch.setattr(selection, "HALVING_ROUNDS", ((200, 4), (500, 2)))
    raced = GreedySelector(max_features=3).fit(X, y)
    assert raced.order_.tolist() == full.order_.tolist() == [7, 2, 11]
    assert_allclose(raced.scores_, full.scores_)


def test_transform_keeps_the_container_and_its_cells(table):
    frame, y = table
    selector = GreedySelector(max_features=2).fit(frame, y)
    assert selector.get_feature_names_out().tolist() == ["a", "colour"]
    shuffled = frame.iloc[:, ::-1].assign(extra=0).drop(columns="b")
    pd.testing.assert_frame_equal(selector.transform(shuffled), frame[["a", "colour"]])
    polars = pl.from_pandas(frame)
    assert selector.transform(polars).equals(polars["a", "colour"])
    assert selector.transform(frame.to_numpy()).shape == (150, 2)
    with pytest.raises(InputError, match="'colour'"):
        selector.transform(frame.drop(columns="colour"))
    assert make_pipeline(selector, KNNRegressor()).fit(frame, y).score(frame, y) > 0.8


@pytest.mark.parametrize(
    ("labels", "kind"),
    [(["a", "b"], KNNClassifier), ([1.0, 5.0], KNNClassifier), ([0.5, 7], KNNRegressor)],
)
def test_the_target_picks_the_default_estimator(table, labels, kind):
    frame, y = table
    y = np.array(labels)[(y > 1).astype(int)]
    assert_allclose(
        GreedySelector().fit(frame, y).scores_, GreedySelector(kind()).fit(frame, y).scores_
    )


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"patience": 0}, "patience"),
        ({"max_features": 1.5}, "max_features"),
        ({"estimator": Ridge()}, "KNNRegressor"),
        ({"estimator": KNNRegressor(151)}, "151 is more than the 150"),
    ],
)
def test_bad_parameters_are_named(table, parameters, cause):
    with pytest.raises(InputError, match=cause):
        GreedySelector(**parameters).fit(*table)


@pytest.mark.parametrize("asker", ["selector", "estimator"])
@pytest.mark.parametrize("name", ["sample_weight", "trust"])
def test_weights_and_groups_are_routed(rng, asker, name):
    X, groups = rng.normal(size=(120, 2)), np.arange(120) // 3
    trusted = groups % 4 == 0
    y, weights = np.where(trusted, X[:, 1], X[:, 0]), np.where(trusted, 1, 1e-6)
    selector = GreedySelector(KNNRegressor(20), max_features=1)
    assert clone(selector).fit(X, y).order_.tolist() == [0]
    metadata = {name: weights, "groups": groups}
    with config_context(enable_metadata_routing=True):
        last = Ridge().set_fit_request(sample_weight=name)
        pipeline = make_pipeline(selector, last)
        with pytest.raises(UnsetMetadataPassedError, match="GreedySelector"):
            pipeline.fit(X, y, sample_weight=weights)
        asking = selector if asker == "selector" else selector.estimator
        asking.set_fit_request(sample_weight=name, groups=True)
        folds = list(GroupKFold(2).split(X, y, groups))
        result = cross_validate(
            pipeline,
            X,
            y,
            cv=GroupKFold(2),
            scoring=lambda *_: 0,
            params=metadata,
            return_estimator=True,
        )
        fitted = [*result["estimator"], pipeline.fit(X, y, **metadata)]
    for own, rows in zip(fitted, [folds[0][0], folds[1][0], np.arange(120)], strict=True):
        direct = clone(selector).fit(X[rows], y[rows], groups[rows], sample_weight=weights[rows])
        assert_array_equal(own[0].scores_, direct.scores_)
    assert pipeline[0].order_.tolist() == [1]


def test_a_frame_in_fit_or_transform_alone_is_warned_of():
    frame, y = pd.DataFrame({"a": [1.0, 2, 3], "b": [3.0, 4, 9]}), [0, 1, 1]
    with pytest.warns(UserWarning, match="GreedySelector was fitted with feature names"):
        GreedySelector().fit(frame, y).transform(frame.to_numpy())
    with pytest.warns(UserWarning, match="GreedySelector was fitted without feature names"):
        GreedySelector().fit(frame.to_numpy(), y).transform(frame)


@pytest.mark.parametrize("fixed", [["d", "c"], [3, 2, 3], [False, False, True, True]])
def test_the_search_starts_from_the_fixed_features(fixed, rng):
    X = pd.DataFrame(rng.normal(size=(150, 4)), columns=list("abcd"))
    y = X["d"] + X["b"] / 2
    selector = GreedySelector(KNNRegressor(5), 1, fixed_features=fixed).fit(X, y)
    assert selector.get_feature_names_out().tolist() == ["b", "c", "d"]
    assert selector.order_[2] == 1
    alone = [KNNRegressor(5).fit(X[list(names)], y).loo_score_ for names in ("cd", "bcd")]
    assert_allclose(selector.scores_[1:3], alone)
    assert selector.fit(X, X["d"]).get_feature_names_out().tolist() == ["c", "d"]
    assert sorted(selector.set_params(max_features=2).fit(X, y).order_) == [2, 3]
    for given in {"max_features": 1}, {"max_features": None, "fixed_features": "e"}:
        with pytest.raises(InputError, match="fixed_features"):
            selector.set_params(**given).fit(X, y)


def test_several_targets_share_a_selection(rng):
    X = rng.normal(size=(200, 5))
    for y in X[:, [1, 3]] * [1, 1e6], X[:, [1, 3]] > 0:
        assert GreedySelector(patience=1).fit(X, y).get_support(indices=True).tolist() == [1, 3]
    with pytest.raises(InputError, match="radius"):
        GreedySelector(KNNRegressor(radius=1)).fit(X, X[:, 0])
