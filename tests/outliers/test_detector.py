"""`KNNOutlierDetector`."""

import pickle

import naive
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import pairwise_distances, roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import nearkin
from nearkin import InputError, KNNOutlierDetector
from nearkin.outliers.fit import MAX_SEARCHED_ROWS


@parametrize_with_checks([KNNOutlierDetector()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture
def staff(rng):
    grade = rng.integers(0, 3, 400)
    return pd.DataFrame(
        {
            "role": np.array(["clerk", "agent", "chief"])[grade],
            "pay": rng.normal(30 + 20 * grade, 2),
            "age": np.where(rng.random(400) < 0.1, np.nan, rng.uniform(20, 60, 400)),
            "hired": pd.Timestamp("2015-01-01") + pd.to_timedelta(rng.integers(0, 900, 400), "D"),
            "land": "NZ",
        }
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_given_k_is_the_mean_distance_to_other_rows(seed):
    rng = np.random.default_rng(seed)
    rows, queries = rng.integers(0, 4, (40, 3)).tolist(), rng.integers(0, 4, (9, 3)) / [3, 1, 1]
    queries[:, 0] += 0.1  # so that none is a training row
    distance = naive.distance_function(rows, [1])
    detector = KNNOutlierDetector(4, metric="euclidean", scale="standard", categorical=[1]).fit(
        rows
    )
    left_out = [sorted(distance(a, b) for b in rows)[1:5] for a in rows]
    assert_allclose(detector.score_samples(None), -np.mean(left_out, axis=1))
    new = [sorted(distance(a, b) for b in rows)[:4] for a in queries.tolist()]
    assert_allclose(detector.score_samples(queries), -np.mean(new, axis=1))


@pytest.mark.parametrize(
    ("cells", "blamed"),
    [
        ({"age": 420}, "age"),
        ({"pay": -3e200}, "pay"),
        ({"hired": pd.Timestamp("1970-01-01")}, "hired"),
        ({"role": "clown"}, "role"),
        ({"land": "AU"}, "land"),
    ],
)
def test_an_odd_cell_is_found_and_blamed(cells, blamed, staff):
    odd = staff[:1].assign(**cells)
    known = KNNOutlierDetector().fit(pd.concat([odd, staff[1:]]))
    assert known.score_samples(None).argmin() == 0
    for detector in known, KNNOutlierDetector().fit(staff[1:]):
        assert detector.predict(odd) == -1
        shares = detector.explain_novelty(odd)
        assert shares.idxmax(axis=1)[0] == blamed
        assert shares.sum(axis=1)[0] == pytest.approx(1)


@pytest.fixture
def sales(rng):
    return pd.DataFrame(
        {
            "price": rng.lognormal(12, 0.3, 1500).round(),
            "km": rng.exponential(6e4, 1500).round(),
            "weight": rng.normal(1200, 100, 1500),
            "gears": rng.choice(["manual", "auto"], 1500),
            "dealer": [f"D{n}" for n in rng.integers(0, 700, 1500)],
            "fuel": rng.choice(["petrol", "diesel"], 1500),
        }
    )


@pytest.mark.parametrize(
    ("cells", "is_slip"),
    [
        ({"gears": "mnual"}, True),
        ({"dealer": "D9999"}, False),
        ({"km": -999}, True),
        ({"km": 0}, False),
        ({"price": 160}, True),
        ({"price": 65_000}, False),
        (dict.fromkeys(["price", "km", "weight", "dealer"], np.nan), True),
        ({"price": np.nan}, False),
    ],
)
def test_slips_of_entry(cells, is_slip, sales):
    row = sales[:1].assign(price=160_000, km=40_000, weight=1200).assign(**cells)
    table = pd.concat([row, sales[1:]])
    detector = KNNOutlierDetector(categorical=["dealer"]).fit(table)
    assert (detector.predict(None)[0] < 0) == is_slip
    assert_allclose(detector.score_samples(table[:9]), detector.score_samples(None)[:9])
    if is_slip:
        assert detector.explain_novelty(None).idxmax(axis=1)[0] in cells
        unweighted = detector.set_params(feature_weights=dict.fromkeys(cells, 0))
        assert unweighted.fit_predict(table)[0] == 1


def test_only_rare_cells_are_slips(sales):
    detector = KNNOutlierDetector().fit(sales.drop(columns="dealer"))
    new = sales[:3].drop(columns="dealer").assign(gears=["mnual", "auto", "auto"])
    assert_array_equal(detector.predict(new.assign(price=[160_000, 160, 160_000])), [-1, -1, 1])
    sales.loc[:99, "km"], sales.loc[100:199, "gears"] = -999, "semi"
    assert np.mean(KNNOutlierDetector(categorical=["dealer"]).fit_predict(sales)[:200] < 0) < 0.05


@pytest.mark.filterwarnings("error")
def test_slips_ignore_the_size_of_floats(rng):
    rows = rng.normal(size=(900, 2)).astype(np.float32)
    wide = rows.astype(float)
    expected = KNNOutlierDetector().fit(wide).score_samples(None)
    for table in rows, wide * 1e305:
        assert_allclose(KNNOutlierDetector().fit(table).score_samples(None), expected, rtol=1e-5)


def planted(kind, rng):
    """Five outliers, and then usual rows."""
    rows = rng.normal(size=(600, 4))
    if kind == "an odd pair of usual values":
        rows[:, 1] = rows[:, 0] + rows[:, 1] / 10
        rows[:5, :2] = 1.5, -1.5
    elif kind == "between clusters":
        rows[5:, :2] += rng.choice([-10, 10], (595, 1))
    elif kind == "a tight group":
        rows[:5] = 3 + rows[:5] / 100
    else:
        rows[:5, 0] = 1e12, 9, -9, 10, -10
    return rows


@pytest.mark.parametrize(
    "kind",
    ["an odd pair of usual values", "between clusters", "a tight group", "beside a huge one"],
)
def test_kinds_of_outlier(kind, rng):
    scores = KNNOutlierDetector().fit(planted(kind, rng)).score_samples(None)
    assert roc_auc_score(np.arange(600) >= 5, scores) > 0.98


@pytest.mark.parametrize("rows", [300, MAX_SEARCHED_ROWS, MAX_SEARCHED_ROWS + 1, 5000])
def test_training_rows_and_new_ones_are_scored_alike(rows, rng):
    table, new = rng.normal(size=(rows, 3)), rng.normal(size=(2000, 3))
    detector = KNNOutlierDetector(contamination=0.1).fit(table)
    assert_allclose(detector.score_samples(table), detector.score_samples(None))
    assert np.sum(detector.predict(table) < 0) == pytest.approx(rows / 10, abs=1)
    assert np.mean(detector.predict(new) < 0) == pytest.approx(0.1, abs=0.04)
    assert np.mean(KNNOutlierDetector().fit_predict(table) < 0) < 0.05


@pytest.mark.parametrize("side", [-1, 1])
def test_a_column_counts_for_more_on_the_side_of_the_odd_rows(side, rng):
    level = np.linspace(-1, 1, 600)
    rows = np.c_[level, rng.normal(size=(600, 3)) * np.exp(side * level)[:, None]]
    curve = KNNOutlierDetector().fit(rows).model_.predictor.remoteness.curves[0]
    assert curve.heights[::side][-1] > 1.5 * curve.heights[::side][0]


def test_scores_ignore_units_order_and_threads(rng):
    table = rng.lognormal(size=(2500, 3))
    scores = KNNOutlierDetector(n_jobs=1).fit(table).score_samples(None)
    assert_allclose(KNNOutlierDetector(n_jobs=3).fit(table[::-1]).score_samples(None), scores[::-1])
    small = table[:500]
    rescaled = KNNOutlierDetector().fit(small * [1e-9, 1, 1e9] + [0, 100, 0])
    assert_allclose(
        rescaled.score_samples(None), KNNOutlierDetector().fit(small).score_samples(None)
    )


def test_a_lone_row_scores_as_it_does_in_a_batch(rng):
    table = rng.normal(size=(100, 20))
    detector = KNNOutlierDetector().fit(table)
    alone = np.concatenate([detector.score_samples(row[None]) for row in table])
    assert_array_equal(alone, detector.score_samples(None))


@pytest.mark.parametrize("rows", [[[1, 2]] * 9, [[None, "a"]] * 9, [[0.0], [1.0]]])
def test_nothing_stands_out_among_like_rows(rows):
    detector = KNNOutlierDetector().fit(rows)
    assert_array_equal(detector.predict(None), 1)
    assert np.isfinite(detector.explain_novelty(None).to_numpy()).all()


def test_sparse_and_precomputed_input(rng):
    rows = rng.normal(size=(80, 6)) * (rng.random((80, 6)) < 0.6)
    expected = KNNOutlierDetector(scale=None).fit(rows).score_samples(None)
    assert_allclose(KNNOutlierDetector().fit(sparse.csr_array(rows)).score_samples(None), expected)
    distances = pairwise_distances(rows, metric="manhattan")
    assert_allclose(
        KNNOutlierDetector(metric="precomputed").fit(distances).score_samples(None), expected
    )


def test_saves_and_loads_whole(staff, tmp_path):
    detector = KNNOutlierDetector(contamination=0.05).fit(staff[:300])
    detector.save(tmp_path / "detector.nkn")
    for other in nearkin.load(tmp_path / "detector.nkn"), pickle.loads(pickle.dumps(detector)):
        assert (other.get_params(), other.offset_) == (detector.get_params(), detector.offset_)
        for rows in None, staff[300:]:
            assert_array_equal(other.decision_function(rows), detector.decision_function(rows))
            assert_array_equal(other.explain_novelty(rows), detector.explain_novelty(rows))


@pytest.mark.parametrize(
    "parameters",
    [
        {"n_neighbors": 3},
        {"n_neighbors": [1, 2]},
        {"contamination": 0},
        {"contamination": 0.51},
        {"scale": "rank"},
    ],
)
def test_bad_parameters(parameters):
    KNNOutlierDetector(2, contamination=0.5).fit([[0], [1], [3]])
    with pytest.raises(InputError, match=next(iter(parameters))):
        KNNOutlierDetector(**parameters).fit([[0], [1], [3]])
