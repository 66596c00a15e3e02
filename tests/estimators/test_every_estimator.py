"""What holds for the classic and the Auto estimators alike."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import nearkin
from nearkin import AutoKNNClassifier, AutoKNNRegressor, InputError, KNNClassifier, KNNRegressor

CLASSIFIERS = [KNNClassifier, AutoKNNClassifier]
REGRESSORS = [KNNRegressor, AutoKNNRegressor]
ESTIMATORS = CLASSIFIERS + REGRESSORS
EXPECTED_FAILURES = {
    f"check_sample_weight_equivalence_on_{form}_data": "A copy takes a rank; a weight does not."
    for form in ("dense", "sparse")
}


@parametrize_with_checks(
    [*(kind() for kind in ESTIMATORS), KNNClassifier(metric="precomputed")],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def outputs(model, table):
    return model.predict_proba(table) if is_classifier(model) else model.predict(table)


@pytest.fixture
def mixed(rng):
    rows = 120
    columns = {
        "number": [None if rng.random() < 0.1 else rng.normal() for _ in range(rows)],
        "weight": rng.integers(0, 50, rows).tolist(),
        "text": [["é", "None", None][i] for i in rng.integers(0, 3, rows)],
        "flag": [[True, False, None][i] for i in rng.integers(0, 3, rows)],
        "day": [
            datetime.datetime(2020, 1, 1) + datetime.timedelta(int(d))
            for d in rng.integers(0, 900, rows)
        ],
    }
    columns["day"][3] = None
    return columns, np.array(columns["weight"]) // 20


@pytest.mark.parametrize("kind", ESTIMATORS)
class TestEveryEstimator:
    def test_pandas_polars_and_lists_agree(self, kind, mixed):
        columns, target = mixed
        tables = [
            pd.DataFrame(columns),
            pd.DataFrame(columns).convert_dtypes().astype({"text": "category"}),
            pl.DataFrame(columns),
            pl.DataFrame(columns).cast({"text": pl.Categorical, "day": pl.Date}),
            [list(row) for row in zip(*columns.values(), strict=True)],
        ]
        expected = outputs(kind().fit(tables[0], target), tables[0])
        for table, other in zip(tables, tables[::-1], strict=True):
            assert_allclose(outputs(kind().fit(table, pl.Series(target)), other), expected)

    @pytest.mark.parametrize("dtype", [">f8", "f2", "u1", ">i4"])
    def test_any_dtype_and_layout(self, kind, dtype, rng):
        rows = rng.integers(0, 100, (60, 3)).astype(float)
        odd = np.asfortranarray(rows.astype(dtype))
        odd.flags.writeable = False
        target = rows[:, 0] // 50
        assert_allclose(
            outputs(kind().fit(odd, target), odd[::2]), outputs(kind().fit(rows, target), rows[::2])
        )

    def test_owns_its_data(self, kind, rng):
        rows, target, queries = (
            rng.normal(size=(50, 2)),
            rng.integers(0, 2, 50).astype(float),
            rng.normal(size=(9, 2)),
        )
        expected = outputs(kind().fit(rows.copy(), target.copy()), queries)
        model = kind().fit(rows, target)
        rows[:], target[:] = 0, 0
        assert_array_equal(outputs(pickle.loads(pickle.dumps(model)), queries), expected)

    def test_saves_and_loads_whole(self, kind, mixed, tmp_path):
        table, target = pd.DataFrame(mixed[0]), mixed[1]
        parameters = {"categorical": ["flag"]}
        if kind in CLASSIFIERS:
            target = np.array(["low", "middle", "high"], dtype=object)[target]
            parameters |= {"cost": {("high", "low"): 4}, "class_weight": {"low": 2}}
        model = kind(**parameters).fit(table, target)
        model.save(tmp_path / "model.nkn")
        loaded = nearkin.load(tmp_path / "model.nkn")
        assert type(loaded) is kind
        assert loaded.get_params() == model.get_params()
        assert_array_equal(loaded.feature_names_in_, list(table))
        for method in (
            "predict",
            "novelty",
            "predict_proba" if kind in CLASSIFIERS else "predict_interval",
        ):
            assert_array_equal(getattr(loaded, method)(table), getattr(model, method)(table))
        pd.testing.assert_frame_equal(loaded.explain(table), model.explain(table))

    def test_explain_shows_rows_as_they_were_given(self, kind, mixed):
        table = pd.DataFrame(mixed[0])
        table["day"] = table.day.dt.tz_localize("Asia/Tokyo")
        lines = kind().fit(table, mixed[1]).explain(table[:2]).query("row >= 0")
        shown = lines.iloc[:, 6:].rename(columns={"weight_": "weight"}).reset_index(drop=True)
        expected = table.iloc[lines.row].reset_index(drop=True)
        pd.testing.assert_frame_equal(shown.convert_dtypes(), expected.convert_dtypes())

    def test_pipeline_and_grid_search(self, kind, rng):
        rows = rng.normal(size=(150, 3))
        search = GridSearchCV(
            make_pipeline(StandardScaler(), kind()),
            {f"{kind.__name__.lower()}__n_jobs": [1, 2]},
            cv=3,
        )
        assert search.fit(rows, (rows[:, 0] > 0).astype(int)).best_score_ > 0.6

    def test_one_row_one_class_and_no_queries(self, kind):
        for rows in [[1.0, 2.0]], [[1.0, 2.0]] * 3, [[1.0, 2.0], [3.0, np.nan], [0.0, 1.0]]:
            model = kind().fit(rows, [7] * len(rows))
            assert_allclose(model.predict([[5.0, 5.0]]), [7])
            assert model.predict(np.empty((0, 2))).shape == (0,)
            assert model.explain(np.empty((0, 2))).empty

    @pytest.mark.parametrize("unit", [1e-150, 1e150])
    def test_units_do_not_matter(self, kind, unit, rng):
        rows = rng.normal(size=(80, 2))
        target = (rows[:, 0] > 0).astype(int)
        expected = outputs(kind().fit(rows, target), rows / 2)
        assert_allclose(
            outputs(kind().fit(rows * unit, target), rows * unit / 2), expected, atol=1e-3
        )

    @pytest.mark.parametrize(
        ("table", "target", "extra", "message"),
        [
            (np.empty((0, 2)), [], {}, "empty"),
            ([[1.0], [np.inf]], [0, 1], {}, "infinity in row 1"),
            ([[1], [2, 3]], [0, 1], {}, "one length"),
            ([[1], [2]], [0, np.nan], {}, "missing .* row 1"),
            ([[1], [2]], ["a", None], {}, "missing .* row 1"),
            ([[1], [2]], ["a", np.nan], {}, "missing .* row 1"),
            ([[1], [2]], [0, np.inf], {}, "infinity"),
            ([[1], [2]], [0, 1, 1], {}, "2 rows, but .* 3"),
            ([[1], [2]], [0, 1], {"sample_weight": [1, -1]}, "sample_weight"),
            ([[1], [2]], [0, 1], {"groups": [3, 3]}, "one group"),
            (pd.DataFrame([[1, 2]], columns=["a", "a"]), [0], {}, "both named 'a'"),
        ],
    )
    def test_bad_input(self, kind, table, target, extra, message):
        with pytest.raises(InputError, match=message):
            kind().fit(table, target, **extra)

    def test_text_where_numbers_were(self, kind):
        model = kind().fit(pd.DataFrame({"age": [1, 2, 3]}), [0, 1, 1])
        with pytest.raises(InputError, match=r"'age'.*'old'"):
            model.predict(pd.DataFrame({"age": ["old"]}))

    def test_novelty_is_uniform_on_like_rows_and_one_far_away(self, kind, rng):
        rows = rng.normal(size=(1500, 3))
        model = kind().fit(rows[:1000], (rows[:1000].sum(axis=1) > 0).astype(int))
        assert_allclose(
            np.quantile(model.novelty(rows[1000:]), [0.25, 0.5, 0.75]), [0.25, 0.5, 0.75], atol=0.08
        )
        assert (model.novelty([[50, 50, 50], [0, 0, 1e6]]) == 1).all()


@pytest.mark.parametrize("kind", REGRESSORS)
def test_intervals_cover_and_widen_with_the_noise(kind, rng):
    rows = rng.uniform(-1, 1, (4000, 2))
    noisy = rows[:, 1] > 0
    values = 3 * rows[:, 0] + rng.normal(size=4000) * np.where(noisy, 1, 0.1)
    model = kind().fit(rows[:2000], values[:2000])
    low, high = model.predict_interval(rows[2000:]).T
    assert 0.87 < np.mean((low <= values[2000:]) & (values[2000:] <= high)) < 0.93
    assert (high - low)[noisy[2000:]].mean() > 2 * (high - low)[~noisy[2000:]].mean()
    with pytest.raises(InputError, match="coverage"):
        model.predict_interval(rows, coverage=90)
