"""Text and times of day have several cells each, but count and are reported as one column."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nearkin
from nearkin import GreedySelector, KNNRegressor
from nearkin.dask import ShardedModel, predict

WORDS = ["amber", "birch", "cedar", "delta", "ember", "fjord", "grove", "heath"]
METRICS = ["euclidean", "manhattan", "chebyshev", "minkowski", "cosine", "hamming", "gower"]


@pytest.fixture
def frame(rng):
    minutes = rng.integers(0, 1440, 400)
    table = pd.DataFrame(
        {
            "notes": [" ".join(words) for words in rng.choice(WORDS, (400, 3))],
            "noise": rng.normal(size=400),
            "at": [f"{minute // 60:02}:{minute % 60:02}" for minute in minutes],
            "kind": rng.choice(["a", "b"], 400),
        }
    )
    table.loc[5::40, "notes"] = table.loc[7::40, "at"] = None
    return table


def signal(frame, column):
    if column == "notes":
        return frame["notes"].fillna("").str.count("cedar").astype(float)
    hours = pd.to_timedelta(frame["at"] + ":00") / pd.Timedelta(hours=1)
    return np.cos(hours * np.pi / 12).fillna(0)


def regressor(*arguments, metric="euclidean", **parameters):
    p = 3 if metric == "minkowski" else None
    return KNNRegressor(*arguments, metric=metric, p=p, text=["notes"], **parameters)


@pytest.mark.parametrize("metric", METRICS)
def test_weights_and_importances_are_by_column(frame, metric, tmp_path):
    given = {"notes": 2, "at": 4, "kind": 0}
    model = regressor(3, metric=metric, feature_weights=given).fit(frame, frame["noise"])
    model.save(tmp_path / "model.nkn")
    for each in model, nearkin.load(tmp_path / "model.nkn"):
        assert_allclose(each.feature_weights_, [2, 1, 4, 0])
    if metric != "gower":  # whose ranges differ from the standard deviations
        assert_allclose(model.feature_importances_, np.array([2, 1, 4, 0]) / 7)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "gower"])
@pytest.mark.parametrize("column", ["notes", "at"])
def test_a_column_adds_as_much_distance_as_a_number(frame, metric, column):
    frame = frame.dropna()

    def mean_distance(name):
        model = regressor(1, metric=metric, feature_weights=frame.columns == name)
        return model.fit(frame, frame["noise"]).kneighbors(n_neighbors=len(frame) - 1)[0].mean()

    assert (
        0.7 < mean_distance(column) / mean_distance("noise") < (2.6 if metric == "gower" else 1.4)
    )


def test_hamming_is_the_share_of_columns_that_differ_and_identifiers_do_not_count(frame):
    frame = frame.dropna()
    table = frame.assign(id=[f"C{row:06}" for row in frame.index])
    with pytest.warns(UserWarning, match="Ignored as identifiers"):
        model = regressor(1, metric="hamming").fit(table, frame["noise"])
    assert model.feature_weights_.tolist() == pytest.approx([1, 1, 1, 1, 0])
    distances, rows = model.kneighbors(table[:20], len(frame))
    cells = frame.to_numpy()
    assert_allclose(distances, (cells[rows] != cells[:20, None]).mean(axis=2))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("column", ["notes", "at"])
def test_learned_weights_find_the_column_and_can_be_given_back(frame, metric, column):
    y = signal(frame, column)
    model = regressor(metric=metric, feature_weights="learn").fit(frame[:300], y[:300])
    assert frame.columns[model.feature_weights_.argmax()] == column
    assert model.score(frame[300:], y[300:]) > 0.7
    again = regressor(metric=metric, feature_weights=model.feature_weights_)
    assert_allclose(again.fit(frame[:300], y[:300]).predict(frame), model.predict(frame))


def test_appended_rows_are_found_and_explained_by_their_values(frame):
    model = regressor(1).fit(frame[:200], frame["noise"][:200])
    model.predict(frame[:1])  # so that the index is extended, and not built afresh
    model.partial_fit(frame[200:], frame["noise"][200:])
    assert_allclose(model.predict(frame), frame["noise"])
    lines = model.explain(frame[300:303])
    assert lines["row"].tolist() == [300, 301, 302]
    assert list(lines)[-4:] == list(frame)
    assert lines["notes"].tolist() == frame["notes"][300:303].tolist()
    assert [f"{at:%H:%M}" for at in lines["at"]] == frame["at"][300:303].tolist()


@pytest.mark.parametrize("metric", ["euclidean", "hamming", "gower"])
def test_dask_equals_one_machine(frame, metric):
    frame.loc[:99, "at"] = "06:00"  # constant in the sample
    sizes = np.where(frame.index < 200, "M", np.resize(["S", "M", "L"], 400))
    frame["size"] = pd.Categorical(sizes, ["S", "M", "L"], ordered=True)
    y = signal(frame, "notes") + signal(frame, "at")
    model = regressor(5, metric=metric).fit(frame[:100], y[:100])
    lazy = dd.from_pandas(frame.assign(y=y), 3)
    assert_allclose(predict(model, lazy[list(frame)]).compute(), model.predict(frame))
    sharded = ShardedModel(model, lazy[list(frame)], lazy["y"])
    model.partial_fit(frame[100:], y[100:])
    assert_allclose(sharded.predict(frame[::5]), model.predict(frame[::5]), atol=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "gower"])
def test_the_selector_takes_whole_columns(frame, metric):
    y = signal(frame, "notes") + signal(frame, "at")
    estimator = regressor(5, metric=metric, weights=lambda d: 1 / (0.1 + d))
    for weights in estimator.weights, "distance":
        selector = GreedySelector(estimator.set_params(weights=weights), max_features=2)
        kept = selector.fit_transform(frame, y)
        assert_array_equal(list(kept), ["notes", "at"])
        assert_allclose(selector.scores_[1], estimator.fit(kept, y).loo_score_)
