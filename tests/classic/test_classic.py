import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import StratifiedKFold

from nearkin import InputError, KNNClassifier, KNNRegressor
from nearkin.neighbors import training


def plain(kind, k, **parameters):
    return kind(k, **{"scale": None, "weights": "uniform"} | parameters)


def column(*values):
    return np.array(values, float)[:, None]


class TestKnownTraps:
    def test_large_offset(self):
        model = plain(KNNRegressor, 3, algorithm="brute")
        model.fit(column(1700000008, 1700000004, 1700000001), [0, 0, 0])
        assert_array_equal(model.kneighbors([[1700000000]]), [[[1, 4, 8]], [[2, 1, 0]]])

    def test_high_power_does_not_overflow(self):
        model = plain(KNNRegressor, 1, metric="minkowski", p=100).fit(
            [[30000, 0], [20000, 0]], [0, 1]
        )
        assert_allclose(model.kneighbors([[0, 0]]), [[[20000]], [[1]]])

    def test_tied_rows_share_the_vote_in_any_order(self, rng):
        rows, labels = column(0, 0, 0, 0, 0, 4), np.array(list("aabbbc"))
        for _ in range(10):
            order = rng.permutation(6)
            model = plain(KNNClassifier, 2).fit(rows[order], labels[order])
            assert_allclose(model.predict_proba([[1]]), [[0.4, 0.6, 0]])

    @pytest.mark.parametrize("far", "az")
    def test_a_tied_vote_goes_to_the_nearest_row(self, far):
        assert plain(KNNClassifier, 2).fit(column(3, 1), [far, "b"]).predict([[0]]) == ["b"]

    def test_a_row_is_left_out_by_position(self):
        distances, rows = plain(KNNRegressor, 1).fit(column(2, 2, 2, 7), range(4)).kneighbors()
        assert (rows.ravel().tolist(), distances.ravel().tolist()) == ([1, 0, 0, 0], [0, 0, 0, 5])

    def test_rows_at_distance_zero_take_the_whole_vote(self):
        model = plain(KNNRegressor, 3, weights="distance_squared").fit(
            column(4, 4, 5), [10, 20, 90]
        )
        assert model.predict([[4]]) == [15]

    def test_sample_weights(self):
        model = plain(KNNClassifier, 3).fit(column(1, 2, 3), list("aab"), [1, 1, 5])
        assert_allclose(model.predict_proba([[0]]), [[2 / 7, 5 / 7]])

    def test_columns_match_by_name(self):
        model = plain(KNNClassifier, 1).fit(pd.DataFrame({"a": [0, 10], "b": [10, 0]}), ["p", "q"])
        assert model.predict(pd.DataFrame({"b": [9], "extra": ["?"], "a": [1]})) == ["p"]
        with pytest.raises(InputError, match="lacks these columns: 'a'"):
            model.predict(pd.DataFrame({"b": [9]}))

    def test_booleans_match_zero_and_one(self):
        model = plain(KNNRegressor, 1).fit(pd.DataFrame({"flag": [True, False]}), [5, 7])
        assert_array_equal(model.predict(pd.DataFrame({"flag": [0.0, 1.0]})), [7, 5])

    def test_a_new_level_matches_none(self):
        model = plain(KNNRegressor, 1).fit(pd.DataFrame({"c": list("xyz")}), [1, 2, 6])
        assert_allclose(model.predict(pd.DataFrame({"c": ["z", "new", None]})), [6, 3, 3])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_neighbors": 5}, "5 is more than the 3 rows"),
        ({"n_neighbors": 0}, "n_neighbors"),
        ({"n_neighbors": 2.5}, "n_neighbors"),
        ({"n_neighbors": []}, "n_neighbors"),
        ({"weights": "linear"}, "`weights`"),
        ({"weights": lambda d: -1 - d}, "negative"),
        ({"weights": lambda d: 0 * d}, "zero weight"),
        ({"weights": lambda d: d[:, 0]}, "weights function returned the shape"),
        ({"q": 1.5}, "`q`"),
        ({"metric": "masked"}, "`metric`"),
        ({"metric": "minkowski", "p": 0.5}, "p must be a number of at least 1, not 0.5"),
        ({"p": 1}, "p=1 has no effect"),
        ({"scale": "log"}, "`scale`"),
        ({"feature_weights": [1, 2]}, "2 values, for 1 columns"),
        ({"feature_weights": [-1]}, "not negative"),
        ({"feature_weights": {"age": 2}}, "'age'"),
        ({"categorical": [3]}, "categorical"),
        ({"criterion": "absolute"}, "criterion"),
        ({"cost": [[0, 1, 1]] * 3}, r"shape \(3, 3\)"),
        ({"cost": {("a", "c"): 2}}, "class 'c'"),
        ({"cost": {"a": 2}}, "true, predicted"),
        ({"cost": [[0, np.nan], [1, 0]]}, "`cost` must be finite"),
        ({"decision": "best"}, "decision"),
        ({"class_weight": {"c": 1}}, "class 'c'"),
        ({"algorithm": "cover_tree"}, "algorithm"),
        ({"metric": ["cosine", "sqeuclidean"]}, "not 'sqeuclidean'. Use 'euclidean'"),
        ({"metric": np.dot}, "pairwise_distances as 'precomputed'"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(InputError, match=message):
        KNNClassifier(**parameters).fit(column(1, 2, 3), list("aab"))


@pytest.mark.filterwarnings("error")
def test_names_on_one_side_only_give_scikit_learns_warning():
    rows, values = column(1, 2, 3), [1, 2, 3]
    named, numbered = pd.DataFrame(rows, columns=["a"]), pd.DataFrame(rows)
    with pytest.warns(UserWarning, match="X does not have valid feature names, but KNNRegressor"):
        KNNRegressor().fit(named, values).predict(rows)
    with pytest.warns(UserWarning, match="X has feature names, but KNNRegressor was fitted with"):
        KNNRegressor().fit(rows, values).partial_fit(named, values)
    for fitted, given in (named, named), (numbered, rows), (rows, numbered):
        KNNRegressor().fit(fitted, values).predict(given)


def test_the_unit_of_the_costs_changes_no_choice(rng):
    rows = rng.normal(size=(200, 2))
    labels = rows[:, 0] + rng.normal(size=200) > 0
    chosen = {
        KNNClassifier(criterion="error", cost=unit * np.array([[0, 1], [3, 0]]))
        .fit(rows, labels)
        .n_neighbors_
        for unit in (1e-20, 1, 1e20)
    }
    assert len(chosen) == 1


@pytest.mark.parametrize("heavy", [10, 1e20])
@pytest.mark.parametrize("cells", [[0] * 100, pd.Categorical(range(100))])
def test_leaving_out_a_heavy_row_keeps_the_rows_that_tie(cells, heavy):
    values = np.arange(100.0)
    model = plain(KNNRegressor, 1).fit(pd.DataFrame({"c": cells}), values, [heavy] + [1] * 99)
    assert model.predict(None)[0] == pytest.approx(50)


@pytest.mark.parametrize("scale", ["standard", "minmax", "robust"])
def test_a_range_too_wide_for_a_float(scale):
    assert KNNRegressor(1, scale=scale).fit(column(-8e307, 8e307), [0, 1]).predict([[1e307]]) == 1
    with pytest.raises(InputError, match="too far apart"):
        KNNRegressor(scale=scale).fit(column(-1e308, 1e308), [0, 1])


def test_class_weights_are_row_weights(rng):
    rows, labels = rng.normal(size=(60, 2)), (np.arange(60) < 15).astype(int)
    weighted = KNNClassifier().fit(rows, labels, np.where(labels, 3, 1))
    for class_weight in "balanced", {1: 3}:
        model = KNNClassifier(class_weight=class_weight).fit(rows, labels)
        assert_allclose(model.predict_proba(rows + 0.1), weighted.predict_proba(rows + 0.1))


def test_a_weights_function_is_a_candidate_like_any_other(rng):
    rows, values = rng.normal(size=(40, 2)), rng.normal(size=40)
    model = KNNRegressor([2, 6], weights=["distance", lambda d: 1 / d]).fit(rows, values)
    assert_allclose(model.loo_results_.score[:2], model.loo_results_.score[2:])


def test_the_best_metric_is_kept(rng):
    rows = rng.normal(size=(200, 3))
    labels = rows[:, 0] > 0
    metrics = ["hamming", "euclidean", "chebyshev"]
    alone = {metric: KNNClassifier(metric=metric).fit(rows, labels) for metric in metrics}
    model = KNNClassifier(metric=metrics).fit(rows, labels)
    assert model.metric_ == min(alone, key=lambda metric: alone[metric].loo_score_)
    assert_array_equal(model.predict_proba(rows / 2), alone[model.metric_].predict_proba(rows / 2))


def test_k_goes_past_64_on_noise_and_for_a_rare_class(rng):
    rows = rng.normal(size=(3000, 2))
    assert KNNRegressor().fit(rows, rng.normal(size=3000)).n_neighbors_ > 64
    assert KNNClassifier().fit(rows, rows[:, 0] > 2.6).loo_results_.n_neighbors.max() > 64
    assert KNNClassifier().fit(rows, rows[:, 0] > 0).loo_results_.n_neighbors.max() == 64


def test_groups_keep_repeated_visits_from_flattering_the_score(rng):
    patient = np.repeat(np.arange(100), 5)
    rows = rng.normal(size=(100, 4))[patient] + rng.normal(0, 0.01, (500, 4))
    labels = rng.integers(0, 2, 100)[patient]
    assert KNNClassifier(criterion="error").fit(rows, labels).loo_score_ < 0.02
    assert KNNClassifier(criterion="error").fit(rows, labels, groups=patient).loo_score_ > 0.3


@pytest.mark.parametrize("tied", [False, True])
def test_a_sample_is_stratified_and_ignores_order(rng, tied):
    cells = rng.integers(0, 2, (5000, 3)).astype(float) if tied else rng.normal(size=(5000, 3))
    labels = (np.arange(5000) < 40).astype(float)

    def drawn(rows, columns):
        table = training.Training(
            cells[rows][:, columns].copy(), labels[rows], np.ones(5000), np.arange(5000), 2
        )
        sample, importance = table.sample(500)
        assert importance @ labels[rows][sample] == pytest.approx(40 / 5000)
        assert labels[rows][sample].sum() == 40
        return sorted(cells[rows][sample].tolist())

    sample = drawn(np.arange(5000), [0, 1, 2])
    assert sample == drawn(rng.permutation(5000), [2, 0, 1])
    assert_allclose(np.mean(sample, axis=0), cells.mean(axis=0), atol=0.15)


def test_with_nothing_to_choose_the_score_waits(rng):
    rows, values = rng.normal(size=(50, 2)), rng.normal(size=50)
    model = KNNRegressor(3, weights="uniform").fit(rows, values)
    assert "spaces" not in vars(model.model_)
    assert model.loo_score_ == pytest.approx(np.mean((model.predict(None) - values) ** 2))


class TestPartialFit:
    def test_equals_one_fit_under_the_same_scales(self, rng):
        table = pd.DataFrame({"x": rng.integers(0, 6, 120), "c": rng.choice(list("uv"), 120)})
        table.loc[100:, "c"] = "late"
        labels = np.r_[rng.choice(list("mz"), 80), rng.choice(list("amz"), 40)]
        parameters = {"n_neighbors": 7, "q": 0.8, "scale": None, "cost": {("z", "m"): 3}}
        model = KNNClassifier(**parameters).partial_fit(table[:40], labels[:40])
        for stop in range(45, 121, 5):
            model.partial_fit(table[stop - 5 : stop], labels[stop - 5 : stop])
            whole = KNNClassifier(**parameters).fit(table[:stop], labels[:stop])
            assert_array_equal(model.predict(table), whole.predict(table))
            assert_allclose(model.predict_proba(None), whole.predict_proba(None), atol=1e-12)
            assert_array_equal(model.kneighbors(table), whole.kneighbors(table))
        assert model.loo_score_ == pytest.approx(whole.loo_score_)

    def test_keeps_the_scales_and_the_search(self, rng):
        rows = rng.normal(size=(100, 2))
        model = KNNRegressor().fit(rows, rows[:, 0])
        before, index = (model.n_neighbors_, model.q_), model.model_.indexes[0]
        distances = model.kneighbors(rows, 2)[0]
        model.partial_fit(rows[:5] + 100, range(5))
        assert (model.n_neighbors_, model.q_) == before
        assert len(index.uniques) == 100
        assert len(model.model_.built_indexes[0].uniques) == 105
        assert_array_equal(model.kneighbors(rows, 2)[0], distances)

    def test_a_column_counts_once_it_varies(self):
        model = KNNRegressor().partial_fit([[1.0]], [10]).partial_fit([[2.0], [3.0]], [20, 30])
        assert_allclose(model.predict([[1.1], [2.9]]), [10, 30])

    def test_copies_grow_apart(self):
        model = plain(KNNRegressor, 1).fit(column(0, 1), [0, 1]).partial_fit([[2]], [2])
        copy = pickle.loads(pickle.dumps(model))
        model.partial_fit([[9]], [9])
        assert copy.partial_fit([[9]], [-9]).predict([[9]]) == -model.predict([[9]])


class TestPublishedData:
    def test_iris(self, data_folder):
        table = pd.read_csv(data_folder / "classic/iris.data", header=None)
        known = np.arange(150) % 50 < 25
        model = KNNClassifier().fit(table.loc[known, [2, 3]], table.loc[known, 4])
        assert (model.predict(table[~known]) != table.loc[~known, 4]).sum() <= 3

    def test_german_credit(self, data_folder):
        table = np.loadtxt(data_folder / "classic/german.data-numeric")
        rows, labels = table[:, :24], table[:, 24].astype(int)

        def cost(train, test):
            model = KNNClassifier(cost={(2, 1): 5}).fit(rows[train], labels[train])
            return np.array([[0, 1], [5, 0]])[
                labels[test] - 1, model.predict(rows[test]) - 1
            ].mean()

        assert cost(slice(690), slice(690, None)) <= 0.55
        folds = StratifiedKFold(10, shuffle=True, random_state=0).split(rows, labels)
        assert np.mean([cost(*fold) for fold in folds]) <= 0.58
