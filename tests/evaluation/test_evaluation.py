import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from nearkin import InputError, KNNClassifier
from nearkin.evaluation import leakage as leaks
from nearkin.evaluation import splits
from nearkin.evaluation.cross_validate import Examples, HeldOut, hold_out
from nearkin.evaluation.metrics import scores
from nearkin.evaluation.splits import Fold, forward_folds, later_fold, shuffled_folds
from nearkin.neighbors.training import strata_of


@pytest.mark.parametrize("seed", range(10))
def test_shuffled_folds_test_each_row_once_in_equal_shares(seed):
    strata = np.random.default_rng(seed).choice(4, 103, p=[0.7, 0.2, 0.08, 0.02])
    folds = shuffled_folds(strata, np.arange(103), 5, seed)
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(103))
    assert all(sorted(np.r_[fold]) == list(range(103)) for fold in folds)
    counts = np.array([np.bincount(strata[fold.test], minlength=4) for fold in folds])
    assert np.ptp(counts, axis=0).max() <= 1


@pytest.mark.parametrize(
    ("rows", "rare", "group_size", "count"),
    [
        (500, 50, 1, 1),
        (495, 50, 1, 2),
        (500, 45, 1, 2),
        (500, 9, 1, 5),
        (1000, 500, 4, 2),
        (120, 60, 1, 5),
    ],
)
def test_folds_end_once_they_test_enough_of_everything(rows, rare, group_size, count, monkeypatch):
    monkeypatch.setattr(splits, "ENOUGH_GROUPS", 100)
    monkeypatch.setattr(splits, "ENOUGH_OF_A_STRATUM", 10)
    strata, groups = 2 * (np.arange(rows) < rare), np.arange(rows) // group_size
    assert len(splits.enough_folds(shuffled_folds(strata, groups, 5, 0), strata, groups)) == count


def test_values_are_stratified_by_range(rng):
    values = rng.lognormal(size=1000)
    folds = shuffled_folds(strata_of(values, classify=False), np.arange(1000), 5, 0)
    top = np.quantile(values, 0.9)
    assert [(values[fold.test] > top).sum() for fold in folds] == [20] * 5


def test_groups_stay_whole_and_share_out_a_rare_class(rng):
    groups = rng.permutation(np.repeat(np.arange(40), 5))
    rare = np.isin(np.arange(200), [np.argmax(groups == group) for group in range(5)])
    for train, test in shuffled_folds(rare.astype(int), groups, 5, 0):
        assert not set(groups[train]) & set(groups[test])
        assert rare[test].sum() == 1


@pytest.mark.parametrize("moments", [2, 7, 1000])
@pytest.mark.parametrize("group_count", [4, 300])
def test_forward_folds_train_on_the_past_of_other_groups(rng, moments, group_count):
    times, groups = rng.integers(moments, size=300), rng.permutation(300) % group_count
    folds = forward_folds(times, groups, 5, 0)
    for train, test in folds:
        assert times[train].max() < times[test].min()
        assert not set(groups[train]) & set(groups[test])
    tested = np.concatenate([fold.test for fold in folds])
    assert sorted(tested) == np.flatnonzero(times >= times[tested].min()).tolist()


@pytest.mark.parametrize(
    ("sizes", "tested"), [([1] * 100, 20), ([70, 12, 18], 18), ([78, 12, 10], 22), ([1, 99], 99)]
)
def test_the_later_fold_cuts_between_moments_nearest_to_a_fifth(rng, sizes, tested):
    times = rng.permutation(np.r_[np.repeat(np.arange(len(sizes)), sizes), [np.nan] * 7])
    train, test = later_fold(times, np.arange(107), 0)
    assert (len(train), len(test)) == (100 - tested, tested)
    assert times[train].max() < times[test].min()


@pytest.mark.parametrize(
    ("groups", "sizes", "shared"),
    [
        (np.arange(100) // 15, (75, 20), 0),  # one group spans the cut
        (np.arange(100) % 10, (40, 10), 0),  # all of them do
        (np.arange(100) // 99, (80, 1), 0),
        (np.zeros(100, int), (80, 20), 1),
    ],
)
def test_the_later_fold_keeps_groups_apart_where_that_leaves_rows(groups, sizes, shared):
    train, test = later_fold(np.arange(100.0), groups, 0)
    assert (len(train), len(test)) == sizes
    assert len(set(groups[train]) & set(groups[test])) == shared


def test_one_moment_has_no_past():
    with pytest.raises(InputError, match="same time"):
        forward_folds(np.zeros(9), np.arange(9), 5, 0)


def test_fit_sees_only_training_rows_and_scores_match_scikit_learn(rng):
    target = rng.choice(np.array(["a", "b", "c"], object), 90)
    features = pd.DataFrame({"x": rng.normal(size=90) + (target == "a")})
    folds, seen = shuffled_folds(np.unique(target, return_inverse=True)[1], np.arange(90), 3, 0), []

    def fit(examples):
        seen.append(examples.features.index.tolist())
        return KNNClassifier(5, q=1).fit(examples.features, examples.target).model_

    held = HeldOut.join(
        [part for _, part in hold_out(fit, Examples(features, target, True), folds)]
    )
    assert seen == [fold.train.tolist() for fold in folds]
    found, true = scores(held), target[held.rows]
    auc = metrics.roc_auc_score(true, held.outputs, multi_class="ovr")
    assert found["auc"].value == pytest.approx(auc)
    brier = ((held.outputs - (true[:, None] == ["a", "b", "c"])) ** 2).sum(axis=1).mean()
    assert found["brier"].value == pytest.approx(brier)


@pytest.mark.parametrize("copies", [1, 5])
def test_intervals_hold_the_true_score_also_when_groups_err_together(rng, copies):
    groups, hits = np.repeat(np.arange(150), copies), []
    rows, features = np.arange(len(groups)), pd.DataFrame(index=groups)
    for _ in range(200):
        labels, values = (rng.random(150) < 0.2).astype(int)[groups], rng.normal(size=150)[groups]
        guesses = np.zeros(len(rows), int), np.tile([1.0, 0.0], (len(rows), 1))
        guesses += np.ones((len(rows), 2), bool), np.ones((len(rows), 7)), rows
        error = scores(HeldOut(Examples(features, labels, True, groups), rows, *guesses))["error"]
        rmse = scores(HeldOut(Examples(features, values, False, groups), rows, *guesses))["rmse"]
        hits.append([np.searchsorted(error.interval, 0.2), np.searchsorted(rmse.interval, 1)])
    assert np.equal(hits, 1).mean(axis=0) == pytest.approx([0.95, 0.95], abs=0.04)


def test_duplicates_are_found_with_their_missing_cells():
    features = pd.DataFrame({"x": [1, np.nan, 1, np.nan, 1, 2], "c": list("abab" + "ba")})
    fold = Fold(np.arange(2), np.arange(2, 6))
    assert leaks.is_duplicate(Examples(features, np.zeros(6), False), [fold]).tolist() == [
        1,
        1,
        0,
        0,
    ]


def test_only_a_column_that_settles_the_target_gives_it_away(rng):
    value = rng.normal(size=600)
    label = np.sort(np.where(value > 0, "yes", "no")).astype(object)  # sorted rows prove nothing
    features = pd.DataFrame(
        {
            "strong": (label == "yes") * 3 + rng.normal(size=600),
            "constant": 1,
            "name": [f"n{i:03}" for i in range(600)],
            "coded": pd.Categorical(np.where(label == "yes", "p", rng.choice(["q", "a"], 600))),
            "filled in later": np.where(label == "yes", rng.normal(size=600), np.nan),
            "cube": value**3,
        }
    )
    assert leaks.giveaways(Examples(features, label, True)) == ["coded", "filled in later"]
    for size in 1, 1e-200, 1e160:
        assert leaks.giveaways(Examples(features, size * value, False)) == ["cube"]


def test_repeated_identifiers_are_told_from_measurements_and_categories(rng):
    person = rng.integers(150, size=600)
    age = rng.integers(18, 80, 600)
    features = pd.DataFrame(
        {
            "age": age,
            "state": rng.choice(list("ABCDEFGHIJ"), 600),
            "code": [f"P{number}" for number in person],
            "number": person,
            "shop_id": rng.integers(8, size=600),
        }
    )

    def found(target):
        examples = Examples(features, target, classify=False)
        return leaks.repeated_identifiers(examples, lambda name: name.endswith("_id"))

    for size in 1, 1e-200, 1e160:
        assert found(size * rng.normal(size=150)[person]) == ["code", "number", "shop_id"]
    assert found(age + rng.normal(size=600)) == ["shop_id"]


def words(numbers):
    return ["".join(chr(97 + int(digit)) for digit in str(number)) for number in numbers]


def is_flagged(values, target):
    examples = Examples(pd.DataFrame({"x": values}), target, classify=target.dtype == bool)
    return bool(leaks.repeated_identifiers(examples, lambda name: False))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("spell", [words, list, lambda numbers: [f"S{n}" for n in numbers]])
@pytest.mark.parametrize(
    ("subjects", "visits", "noise"), [(30, 4, 0.1), (40, 150, 0.3), (200, 5, 1), (5000, 5, 1)]
)
def test_subjects_without_a_telling_name_are_found(seed, spell, subjects, visits, noise):
    rng = np.random.default_rng(seed)
    who = rng.permutation(np.repeat(np.arange(subjects), visits))
    own = rng.normal(size=subjects)[who]
    assert is_flagged(spell(who), own + rng.normal(0, noise, len(who)))
    assert is_flagged(spell(who), own > 0)


@pytest.mark.parametrize("seed", range(5))
def test_ordinary_predictors_are_no_identifiers(seed):
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=3000)
    area = rng.lognormal(5, 0.5, 3000).astype(int)
    assert not is_flagged(area, area**3 * np.exp(noise / 3))
    title = rng.zipf(1.2, 3000) % 900
    assert not is_flagged(words(title), rng.normal(size=900)[title] + noise / 4)
    district = rng.integers(28, size=3000)
    assert not is_flagged(words(district), rng.normal(size=28)[district] + noise)
    week = np.arange(3000) % 60
    assert not is_flagged(week, np.sin(week / 9) + noise / 9)
    assert not is_flagged(week, noise)


@pytest.mark.parametrize(
    ("name", "identifiers"),
    [
        ("field/house-sales", []),
        ("field/loan-rates", []),
        ("field/salaries", []),
        ("tables/ames", []),
        ("tables/cpu", []),
        ("field/film-ratings", ["movieId", "userId"]),
    ],
)
def test_identifiers_in_public_tables(data_folder, name, identifiers):
    table = pd.read_csv(data_folder / f"{name}.csv.gz")
    examples = Examples(table.drop(columns="target"), table["target"].to_numpy(), False)
    assert leaks.repeated_identifiers(examples, lambda name: name.endswith("Id")) == identifiers


def test_auc_judges_a_class_only_where_the_model_knew_it():
    true = np.array([0, 1, 0, 1, 2, 0, 1, 2, 2])
    early = [[0.9, 0.1, 0], [0.2, 0.8, 0], [0.6, 0.4, 0], [0.7, 0.3, 0], [1, 0, 0]]
    late = [[0.5, 0.1, 0.4], [0.1, 0.7, 0.2], [0.3, 0.4, 0.3], [0.1, 0.1, 0.8]]
    outputs = np.array(early + late)
    examples = Examples(pd.DataFrame(index=true), true, True)
    is_known = np.array([[True, True, False]] * 5 + [[True] * 3] * 4)
    held = HeldOut(
        examples,
        np.arange(9),
        outputs.argmax(axis=1),
        outputs,
        is_known,
        np.ones((9, 7)),
        np.ones((9, 2)),
    )
    scored = [np.r_[:4, 5:9], np.r_[:4, 5:9], np.r_[5:9]]
    areas = [metrics.roc_auc_score(true[at] == c, outputs[at, c]) for c, at in enumerate(scored)]
    assert scores(held)["auc"].value == pytest.approx(np.mean(areas))


@pytest.mark.parametrize("size", [1e-300, 1e-200, 1e140, 1e200])
def test_scores_follow_the_size_of_the_target(rng, size):
    true, predicted = rng.normal(size=(2, 50))

    def scored(size):
        examples = Examples(pd.DataFrame(index=range(50)), size * true, False)
        outputs = size * predicted[:, None]
        known, covered = np.ones((50, 1), bool), np.ones((50, 7))
        return scores(
            HeldOut(examples, np.arange(50), outputs[:, 0], outputs, known, covered, outputs)
        )

    plain, scaled = scored(1), scored(size)
    assert scaled["r2"].value == pytest.approx(metrics.r2_score(true, predicted))
    for name in "rmse", "mae":
        assert np.hstack(scaled[name]) / size == pytest.approx(np.hstack(plain[name]))
