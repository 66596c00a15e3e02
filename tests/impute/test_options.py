"""`missing_values` and `add_indicator`."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import impute

from nearkin import InputError, KNNImputer

FLATS = {
    "area": [30.0, 34.0, 80.0, 95.0, 0.0, 88.0],
    "rooms": [1, 1, 3, 4, 1, 0],
    "lift": [False, False, True, True, False, True],
    "kind": ["studio", "ask", "loft", "loft", "studio", "loft"],
    "rent": ["500", "520", "ask", "990", "510", "990"],
}


@pytest.mark.parametrize(("marker", "dtype"), [(np.nan, "f4"), (-1, "f8"), (0, "i8")])
def test_equals_scikit_learn(marker, dtype, rng):
    X = rng.uniform(1, 1e6, (80, 4))
    X[:, 1:3][rng.random((80, 2)) < 0.2] = X[75, 0] = marker
    X = X.astype(dtype)
    given = {"n_neighbors": 3, "weights": "uniform", "missing_values": marker}
    ours = KNNImputer(**given, scale=None, add_indicator=True).fit(X[:60])
    theirs = impute.KNNImputer(**given, add_indicator=True).fit(X[:60])
    assert_allclose(ours.transform(X), theirs.transform(X), rtol=1e-6, strict=True)
    assert_array_equal(ours.indicator_.features_, theirs.indicator_.features_)
    for names in None, list("abcd"):
        assert_array_equal(ours.get_feature_names_out(names), theirs.get_feature_names_out(names))


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    ("marker", "changed"),
    [
        (0, {"area": (4, 30), "rooms": (5, 4)}),
        ("ask", {"kind": (1, "studio"), "rent": (2, "990")}),
        (None, {}),
    ],
)
def test_frames_keep_their_dtypes(container, marker, changed):
    table, expected = container(FLATS), {name: list(values) for name, values in FLATS.items()}
    for name, (row, value) in changed.items():
        expected[name][row] = value
        expected[f"missingindicator_{name}"] = [float(at == row) for at in range(6)]
    imputer = KNNImputer(1, missing_values=marker, add_indicator=True)
    filled = imputer.fit_transform(table)
    assert type(filled) is type(table)
    assert pa.table(filled).equals(pa.table(container(expected)))
    assert imputer.get_feature_names_out().tolist() == list(expected)


def test_lists_and_categoricals():
    rows = [list(row) for row in zip(*FLATS.values(), strict=True)]
    filled = KNNImputer(1, missing_values=0, add_indicator=True).fit_transform(rows)
    assert filled[4].tolist() == [30, 1, False, "studio", "510", 1, 0]
    frame = pd.DataFrame(FLATS, index=[7] * 6).replace("ask", "?").astype({"kind": "category"})
    filled = KNNImputer(1, missing_values="?", add_indicator=True).fit_transform(frame)
    assert filled["kind"].iloc[1] == "studio"
    assert filled["kind"].dtype == frame["kind"].dtype


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_set_output_with_columns_in_another_order(output):
    frame = pd.DataFrame({"a": [1, 2, np.nan], "missingindicator_a": [5.0, 9, 8]})
    imputer = KNNImputer(1, add_indicator=True).set_output(transform=output).fit(frame)
    filled = imputer.transform(frame.iloc[:, ::-1].assign(extra=0))
    assert list(filled.columns) == [*frame, "missingindicator_a_"]
    assert filled.to_numpy()[2].tolist() == [2, 8, 1]


def test_a_fit_that_fails_keeps_the_earlier_sentinel():
    imputer = KNNImputer(missing_values=-1).fit([[1, 2], [-1, 3], [1, 2]])
    with pytest.raises(InputError, match="empty"):
        imputer.set_params(missing_values=2).fit(np.empty((0, 2)))
    assert_array_equal(imputer.transform([[-1, 2]]), [[1, 2]])


def test_a_sentinel_that_cannot_be_filled_stays():
    imputer = KNNImputer(missing_values=-1)
    with pytest.warns(UserWarning, match="no value in fit"):
        filled = imputer.fit_transform([[1, -1], [-1, -1], [np.nan, -1]])
    assert filled.tolist() == [[1, -1]] * 3


@pytest.mark.parametrize("given", [{"missing_values": [1, 2]}, {"add_indicator": "yes"}])
def test_bad_parameters(given):
    with pytest.raises(InputError, match=next(iter(given))):
        KNNImputer(**given).fit([[1.0], [2.0]])


def test_infinity_may_mark_the_gaps():
    imputer = KNNImputer(1, missing_values=np.inf, add_indicator=True)
    assert imputer.fit_transform([[1, np.inf], [2, 3]]).tolist() == [[1, 3, 1], [2, 3, 0]]
