import datetime
import pickle
import tracemalloc
from decimal import Decimal

import naive_imputation
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils import estimator_checks

from nearkin import InputError, KNNImputer
from nearkin.impute import donor_search as donors
from nearkin.impute import fit as fitting
from nearkin.impute import gaussian_fit as gaussian
from nearkin.impute import predictor as imputation

_ = np.nan


@estimator_checks.parametrize_with_checks([KNNImputer()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_polars,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_get_feature_names_out_error,
    ],
)
def test_output_names(check):
    check("KNNImputer", KNNImputer())


def gappy(rng, rows, levels, share):
    X = rng.integers(0, levels, (rows, 5)).astype(float)
    X[:, 1] += X[:, 0]
    X[:, 3], X[:, 4] = X[:, 0] % 3, 7
    return np.where(rng.random(X.shape) < share, np.nan, X)


@pytest.mark.parametrize("weights", ["uniform", "distance_squared", "triangular"])
@pytest.mark.parametrize(("levels", "share"), [(2, 0.2), (5, 0.5), (10**6, 0.2), (10**6, 0.75)])
@pytest.mark.parametrize("k", [1, 4, 200])
def test_values_equal_the_oracle(rng, monkeypatch, weights, levels, share, k):
    monkeypatch.setattr(imputation, "BATCH_CELLS", 500)
    monkeypatch.setattr(imputation, "BATCH_CELLS_A_COLUMN", 0)
    X, new = gappy(rng, 80, levels, share), gappy(rng, 15, levels + 1, share)
    queries = np.r_[X[:25], new]
    expected = naive_imputation.impute(X.tolist(), queries.tolist(), k, weights, categories=[3])
    filled, _ = KNNImputer(k, weights, categorical=[3]).fit(X).fill(queries)
    assert_allclose(filled, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(("rows", "levels"), [(300, 4), (2500, 1000)])
def test_units_order_and_threads_change_nothing(rng, rows, levels):
    X = gappy(rng, rows, levels, 0.15)
    expected = KNNImputer(categorical=[3], n_jobs=1).fit(X).fill(X)[0]
    order, units = rng.permutation(rows), np.array([1e-170, 2.54, 1e170, 1, 3])
    other = (X * units)[order, ::-1]
    filled = KNNImputer(categorical=[1], n_jobs=3).fit(other).fill(other)[0]
    assert_allclose(filled[:, ::-1] / units, expected[order], atol=1e-9)


def test_auto_takes_few_neighbours_for_a_pattern_and_many_for_noise(rng):
    x = rng.random(600)
    X = np.c_[x, x, np.sin(40 * x), 1e-3 * rng.normal(size=600)]
    imputer = KNNImputer(weights="uniform", scale=None).fit(X)
    assert imputer.n_neighbors_[0] < 8 < imputer.n_neighbors_[3]
    X[0, 3] = np.nan
    fixed = KNNImputer(int(imputer.fit(X).n_neighbors_[3]), "uniform", None)
    assert_array_equal(imputer.transform(X), fixed.fit_transform(X))


def test_the_guided_vote_sees_past_irrelevant_columns(rng):
    X = rng.normal(size=(800, 15))
    X[:, 0] = X[:, 1] - X[:, 2] + 0.1 * rng.normal(size=800)
    gaps = np.where(rng.random(X.shape) < 0.05, np.nan, X)
    default, plain = KNNImputer().fit(gaps), KNNImputer(guided=False).fit(gaps)
    residuals = [imputer.transform(gaps) - X for imputer in (default, plain)]
    assert default.guided_share_[0] > 0.5
    assert not plain.guided_share_.any()
    assert residuals[0][:, 0].std() < 0.7 * residuals[1][:, 0].std()
    assert residuals[0][:, 3:].std() < 1.03 * residuals[1][:, 3:].std()
    assert_allclose(default.transform(gaps[:40]), default.transform(gaps)[:40])


@pytest.mark.parametrize("levels", [64, 65, 150])
def test_rare_levels_do_not_cost_a_column_its_guided_vote(rng, monkeypatch, levels):
    X, truth = rng.normal(size=(1000, 10)), rng.integers(0, 5, 1000)
    X[:, 0], X[:, 1] = truth, truth + 0.1 * X[:, 1]
    X[:200, 0], X[1005 - levels :, 0] = np.nan, np.arange(5, levels)
    imputer = KNNImputer([1, 10], guided=True, categorical=[0])
    filled = imputer.fit_transform(X)
    assert np.mean(filled[:200, 0] != truth[:200]) < 0.1
    monkeypatch.setattr(imputation, "BATCH_CELLS", 5000)
    assert_array_equal(imputer.fit_transform(X), filled)


@pytest.mark.parametrize("max_terms", [43, 42, 3])
def test_many_levels_do_not_cost_the_numbers_their_guided_vote(rng, monkeypatch, max_terms):
    monkeypatch.setattr(gaussian, "MAX_TERMS", max_terms)
    X = np.c_[rng.normal(size=(400, 3)), rng.integers(0, 4, (400, 10))]
    truth = X[:, 1] - X[:, 2]
    X[:, 0] = np.where(np.arange(400) < 60, np.nan, truth)
    filled = KNNImputer(categorical=range(3, 13)).fit_transform(X)
    assert (filled[:, 0] - truth)[:60].std() < 0.2 * truth.std()


@pytest.mark.parametrize("rows", [25, 49, 50])
def test_small_tables_get_the_guided_vote(rng, rows):
    X = rng.normal(size=(rows + 200, 8))
    X[:, 0] = X[:, 1] - X[:, 2]
    new = np.where(np.arange(8) == 0, np.nan, X[rows:])
    default, plain = (KNNImputer(guided=g).fit(X[:rows]).transform(new) for g in ("auto", False))
    assert (default - X[rows:]).std() < 0.8 * (plain - X[rows:]).std()


@pytest.mark.parametrize("rows", [gaussian.MIN_ROWS - 1, gaussian.MIN_ROWS])
def test_noise_in_few_rows_is_filled_about_as_well_as_by_the_mean(rng, rows):
    X = rng.normal(size=(rows + 300, 8))
    hidden = rng.random((300, 8)) < 0.2
    filled = KNNImputer().fit(X[:rows]).transform(np.where(hidden, np.nan, X[rows:]))
    assert (filled - X[rows:])[hidden].std() < 1.15 * X[rows:][hidden].std()


@pytest.mark.parametrize("columns", [60, 61, 200])
def test_the_conditional_mean_is_exact_however_wide_the_table(rng, columns):
    X = rng.normal(size=(30, 1)) + rng.normal(size=(30, columns))
    X[:5, :2] = np.nan
    fitted = gaussian.fit_gaussian(X, np.zeros(columns, bool), np.arange(columns), np.ones(columns))
    known, covariance = fitted.terms(X)[:5, 2:], fitted.covariance
    expected = known @ np.linalg.solve(covariance[2:, 2:], covariance[2:, :2])
    assert_allclose(fitted.conditional_mean(X)[:5, :2], expected, atol=1e-9)


def test_wide_noise_is_filled_about_as_well_as_by_the_mean(rng):
    X = rng.normal(size=(100, 80))
    hidden = rng.random(X.shape) < 0.1
    filled = KNNImputer().fit_transform(np.where(hidden, np.nan, X))
    assert (filled - X)[hidden].std() < 1.04 * X[hidden].std()


@pytest.mark.parametrize("share", [0.05, 0.5, 0.8])
@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("pick_cost", [0, 10**9])
def test_every_way_to_donors_equals_the_oracle(rng, monkeypatch, share, ties, pick_cost):
    for module in imputation, donors:
        monkeypatch.setattr(module, "PICK_COST", pick_cost)
    monkeypatch.setattr(imputation, "BATCH_CELLS", 200)
    monkeypatch.setattr(imputation, "BATCH_CELLS_A_COLUMN", 0)
    X = rng.normal(size=(40, 14))
    if ties:  # half of the rows are at distance 0, once the last column is missing
        X[:, :-1], X[:6, -1] = X[:, :1] > 0, np.nan
    X[rng.random(X.shape) < share] = np.nan
    expected = naive_imputation.impute(X.tolist(), X[:6].tolist(), 2)
    assert_allclose(KNNImputer(2).fit(X).fill(X[:6])[0], expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("columns", [20, 21, 90])
def test_columns_beyond_those_tried_are_tuned_too(rng, monkeypatch, columns):
    monkeypatch.setattr(fitting, "HIDDEN_CELLS", 200)  # enough for 20 columns
    noise = rng.normal(size=(60, columns))
    pairs = np.repeat(noise[:30], 2, axis=0) + 0.01 * noise
    for X, k in (noise, 30), (pairs, 1):
        imputer = KNNImputer([1, 30], "uniform").fit(X)
        assert imputer.n_neighbors_.tolist() == [k] * columns
    chosen = [KNNImputer(guided=True).fit(X).n_neighbors_ for X in (noise, noise[::-1, ::-1])]
    assert_array_equal(chosen[0], chosen[1][::-1])


def test_memory_is_linear_in_the_columns(rng, monkeypatch):
    monkeypatch.setattr(fitting, "HIDDEN_CELLS", 200)

    def peak(columns):
        X = np.where(rng.random((30, columns)) < 0.02, np.nan, rng.normal(size=(30, columns)))
        tracemalloc.start()
        assert not np.isnan(KNNImputer(guided=False).fit_transform(X)).any()
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    peak(50)  # compiles
    assert peak(800) < 5 * peak(200)


def test_a_frame_in_fit_or_transform_alone_is_warned_of():
    frame = pd.DataFrame({"a": [1.0, 2], "b": [3.0, 4]})
    with pytest.warns(UserWarning, match="KNNImputer was fitted with feature names"):
        KNNImputer().fit(frame).transform(frame.to_numpy())
    with pytest.warns(UserWarning, match="KNNImputer was fitted without feature names"):
        KNNImputer().fit(frame.to_numpy()).fill(frame)


def test_an_empty_column_is_kept_and_reported():
    X = np.array([[1, _, 10], [2, _, _], [9, _, 90]])
    imputer = KNNImputer(1, "uniform", None)
    with pytest.warns(UserWarning, match="no value in fit.*'x1'"):
        assert_array_equal(imputer.fit_transform(X), [[1, _, 10], [2, _, 10], [9, _, 90]])
    report = imputer.fill(X)[1]
    assert imputer.empty_columns_ == ["x1"]
    assert report[["missing", "filled", "empty"]].T.to_numpy().tolist() == [
        [0, 3, 1],
        [0, 0, 1],
        [False, True, False],
    ]


def test_a_row_with_no_donor_takes_the_centre_and_is_reported():
    frame = pd.DataFrame({"x": [1, 2, 9, _], "kind": ["b", "a", "b", None]})
    imputer = KNNImputer().fit(frame)
    with pytest.warns(UserWarning, match="centre: 'x', 'kind'"):
        assert imputer.transform(frame).iloc[3].tolist() == [4, "b"]
    assert imputer.fill(frame)[1]["centred"].tolist() == [1, 1]


def test_a_category_is_voted_on():
    colours = ["blue", "blue", "red", "green", "pink", None]
    frame = pd.DataFrame({"x": [1, 2, 3, 50, 60, 2], "colour": colours})
    assert KNNImputer(3, "uniform", None).fit_transform(frame)["colour"][5] == "blue"


def test_memory_is_linear_in_the_rows():
    def peak(rows):
        X = np.arange(rows)[:, None] * [1.0, 2, 3]
        X[1::2, 2] = np.nan
        tracemalloc.start()
        filled = KNNImputer(2).fit_transform(X)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert_allclose(filled[:-1, 2], 3 * np.arange(rows - 1))
        return used

    peak(8000)  # compiles
    assert peak(8000) < 5 * peak(2000) < 50e6


DAY = datetime.datetime(2021, 3, 27)
# The third value is the one that a gap between the first two is filled with.
KINDS = {
    "float": (1.0, 2.0, 1.5),
    "whole": (1, 6, 4),
    "huge": (2**63 - 1, 2**63 - 1, 2**63 - 1),
    "text": ("é", "é", "é"),
    "flag": (True, True, True),
    "time": (DAY.replace(hour=1), DAY.replace(hour=4), DAY.replace(hour=2, minute=30)),
    "date": tuple(DAY.date().replace(day=day) for day in (3, 9, 6)),
    "span": tuple(datetime.timedelta(hours) for hours in (1, 2, 1.5)),
    "money": (Decimal("1.10"), Decimal("1.30"), Decimal("1.20")),
}


def both(make):
    """A table with gaps in its middle row, and the table as it should be filled."""
    gaps = {name: [a, None, b] for name, (a, b, _) in KINDS.items()}
    whole = {name: [a, middle, b] for name, (a, b, middle) in KINDS.items()}
    return (make({"x": [0, 1, 2]} | columns) for columns in (gaps, whole))


@pytest.mark.parametrize(
    "dtypes",
    [
        {},
        {"float": "float32", "whole": "Int8", "huge": "Int64", "text": "str", "flag": "boolean"},
        {"float": "Float64", "huge": "UInt64", "text": "category", "flag": "category"},
        {"time": "datetime64[s]", "date": "datetime64[ns]", "span": "timedelta64[s]"},
        {"time": "datetime64[us, Europe/Paris]", "date": "period[D]"},
        {"whole": "int32[pyarrow]", "time": "timestamp[s][pyarrow]"},
    ],
)
def test_pandas_keeps_dtypes_and_index(dtypes):
    gaps, whole = both(lambda c: pd.DataFrame(c, [5, 5, 3], dtype=object).astype(dtypes))
    before = gaps.copy()
    pd.testing.assert_frame_equal(KNNImputer(2).fit_transform(gaps), whole, check_exact=True)
    pd.testing.assert_frame_equal(gaps, before)


@pytest.mark.parametrize(
    "dtypes",
    [
        {},
        {"float": pl.Float32, "whole": pl.UInt8, "text": pl.Categorical},
        {"text": pl.Enum(["a", "é"]), "time": pl.Datetime("ms", "Asia/Tokyo")},
    ],
)
def test_polars_keeps_dtypes(dtypes):
    gaps, whole = both(lambda columns: pl.DataFrame(columns).cast(dtypes))
    filled = KNNImputer(2).fit_transform(gaps)
    assert filled.schema == whole.schema
    assert filled.rows() == whole.rows()


def test_lists_become_an_array():
    gaps, whole = both(lambda columns: [list(row) for row in zip(*columns.values(), strict=True)])
    assert KNNImputer(2).fit_transform(gaps).tolist() == whole


@pytest.mark.parametrize("library", [pd, pl])
def test_new_rows_whose_gaps_left_them_without_a_type(library):
    whole = list(both(library.DataFrame))[1]
    imputer = pickle.loads(pickle.dumps(KNNImputer(1).fit(whole)))
    for gap in None, np.nan:
        row = library.DataFrame({"x": [0]} | {name: [gap] for name in KINDS})
        filled = imputer.transform(row)
        for name in "float", "whole", "text", "flag", "time":
            assert filled[name][0] == KINDS[name][0]


def test_columns_are_matched_by_name_and_stay_in_place():
    known = pd.DataFrame({"a": [0.0, 10], "b": ["p", "q"]})
    new = pd.DataFrame({"b": pd.Categorical([None, "new"]), "note": [None, "n"], "a": [9.0, 1]})
    imputer = KNNImputer(1).fit(known)
    filled = imputer.transform(new)
    assert filled["b"].tolist() == ["q", "new"]
    pd.testing.assert_frame_equal(filled[["note", "a"]], new[["note", "a"]])
    labelled = imputer.set_output(transform="pandas").transform(new)
    assert labelled.to_dict("list") == {"a": [9, 1], "b": ["q", "new"]}


def test_large_integers_are_untouched():
    values = [2**62 + 1, None, 2**62 + 3]
    for frame in pd.DataFrame({"id": pd.array(values, "Int64")}), pl.DataFrame({"id": values}):
        filled = KNNImputer().fit(frame).fill(frame)[0]["id"].to_list()
        assert filled[::2] == values[::2]
        assert abs(filled[1] - 2**62) < 2048


def test_bad_input_is_named():
    with pytest.raises(InputError, match="`n_neighbors` must be"):
        KNNImputer(0).fit([[1.0]])
    with pytest.raises(InputError, match="`guided` must be True, False or 'auto', not 'yes'"):
        KNNImputer(guided="yes").fit([[1.0]])
    with pytest.raises(InputError, match="'x1' holds infinity in row 0"):
        KNNImputer().fit([[1.0, np.inf]])
    with pytest.raises(InputError, match=r"lacks.*'b'"):
        KNNImputer().fit(pd.DataFrame({"a": [1], "b": [2]})).transform(pd.DataFrame({"a": [1]}))


def test_numbers_and_dates_held_as_text_are_filled_as_text():
    table = pd.DataFrame(
        {
            "x": [0, 1, 9, 9],
            "day": ["2020-01-01", None, "2020-03-01", "2020-03-01"],
            "size": ["1.5", None, "7", "7"],
        }
    )
    filled = KNNImputer(1).fit_transform(table)
    assert filled.iloc[1].tolist() == [1, "2020-01-01", "1.5"]
    assert filled.dtypes.equals(table.dtypes)
