"""The scores that the Auto estimators learn from text."""

import csv
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import nearkin
from nearkin import AutoKNNClassifier, AutoKNNRegressor, ModelFileError
from nearkin.auto import nbsvm, text
from nearkin.neighbors.problem import Problem, Task
from nearkin.persistence.archive import read_archive, write_archive
from nearkin.table.schema import Schema

LATIN = list("abcdefghijklmnopqrstuvwxyz")


def reviews(rng, rows=300, topics=2, letters=LATIN, space=" "):
    """Texts of filler and one of three keywords of a topic, and their topics."""
    words = np.array(["".join(word) for word in rng.choice(letters, (3 * topics + 100, 5))])
    y = rng.integers(topics, size=rows)
    picks = np.c_[
        3 * y + rng.integers(3, size=rows), 3 * topics + rng.integers(100, size=(rows, 5))
    ]
    texts = [space.join(row) for row in words[rng.permuted(picks, axis=1)]]
    return pd.DataFrame({"t": texts}), y


def scored(X, y, classify=True, n_jobs=1, **rows):
    problem = Problem.validate(Task(classify), *Schema.fit(X, text="t"), y, **rows)
    return text.with_text_scores(problem, 0, n_jobs)


def scores_of(*arguments, **keywords):
    problem = scored(*arguments, **keywords)
    return problem.training.cells[:, -problem.schema.columns[-1].scores.linear.width :]


@pytest.fixture
def one_penalty(monkeypatch):
    """The penalty is chosen on all the folds together."""
    monkeypatch.setattr(nbsvm, "PENALTIES", (1.0,))


@pytest.mark.parametrize("classify", [True, False])
@pytest.mark.usefixtures("one_penalty")
def test_each_fold_reaches_the_optimum_without_its_texts(classify, rng, monkeypatch):
    monkeypatch.setattr(nbsvm, "EPOCHS", 200)
    present, folds = rng.random((60, 12)) < 0.4, np.arange(60) % 4
    present[:, 0] = True
    values = present[:, 1] + 0.5 * rng.normal(size=60)
    y = (values > 0.5) * 1.0 if classify else values
    weights, idf = rng.uniform(0.5, 2, 60), rng.uniform(1, 3, 12).astype(np.float32)
    starts = np.r_[0, present.sum(axis=1).cumsum()]
    matrix = nbsvm.NgramMatrix(present.nonzero()[1].astype(np.int32), starts)
    models = nbsvm.fit_folds(matrix, idf, y[:, None], weights, folds, 4, classify, 0, 1)
    found = models.out_of_fold(matrix, folds)[:, 0]

    for fold in range(4):
        w = weights * (folds != fold)
        ranks = ((y[:, None] > y) + (y[:, None] >= y) * 1.0) @ w / (2 * w.sum())
        shares = y if classify else ranks.clip(1 / 120, 119 / 120)
        targets = 2 * y - 1 if classify else stats.norm.ppf(shares)
        known = np.arange(12) < 10  # the last two stand for n-grams outside the vocabulary
        p, q = (known * (w * part @ present) + nbsvm.SMOOTHING for part in (shares, 1 - shares))
        x = present * idf * np.sqrt(np.abs(np.log(p / p.sum() / (q / q.sum()))) + nbsvm.MIN_RATIO)
        x = np.c_[known * x / np.linalg.norm(x, axis=1, keepdims=True), np.full(60, 0.5)]

        def loss(beta, x=x, w=w, targets=targets):
            residuals = targets - np.average(targets, weights=w) - x @ beta
            return w @ (residuals * (not classify or residuals * targets > 0)) ** 2 + beta @ beta

        best = optimize.minimize(loss, np.zeros(13)).x
        assert_allclose(found[folds == fold], (x @ best)[folds == fold], atol=1e-3)


@pytest.mark.parametrize(("topics", "classify"), [(2, True), (3, True), (20, True), (5, False)])
@pytest.mark.usefixtures("one_penalty")
def test_no_target_reaches_the_scores_of_its_own_text(topics, classify, rng):
    X, y = reviews(rng, 400, topics)
    X.loc[1, "t"] = X.loc[0, "t"]
    changed = y.copy()
    changed[0] = (y[0] + 1) % topics
    before, after = scores_of(X, y, classify), scores_of(X, changed, classify)
    assert_array_equal(after[:2], before[[0, 0]])
    assert (after != before).any(axis=1).mean() > 0.8


@pytest.mark.parametrize("shared", [2, 300], ids=["a text in two groups", "texts in every group"])
@pytest.mark.parametrize("limit", [10**6, 8000], ids=["all texts", "a sample"])
@pytest.mark.usefixtures("one_penalty")
def test_no_target_reaches_the_scores_of_its_own_group(shared, limit, rng, monkeypatch):
    monkeypatch.setattr(text, "MAX_TRAINING_CHARACTERS", limit)
    X, y = reviews(rng, 900)
    X.loc[: shared - 1, "t"] = "ok"
    groups = np.arange(900) % 30
    before = scores_of(X, y, groups=groups)[:, 0]
    after = scores_of(X, np.where(groups == 1, 1 - y, y), groups=groups)[:, 0]
    own = (groups == 1) | (X["t"] == "ok")
    assert_array_equal(after[own], before[own])
    assert (after != before)[300:].mean() > 0.8
    assert np.corrcoef(before[300:], y[300:])[0, 1] > 0.9
    assert before[:shared].any() == (shared == 2)


@pytest.mark.parametrize(("topics", "classify"), [(2, True), (5, True), (5, False)])
def test_scores_ignore_the_order_of_rows_and_the_threads(topics, classify, rng):
    X, y = reviews(rng, 400, topics)
    X, y = pd.concat([X] * 3), np.tile(y, 3) + (0 if classify else rng.random(1200))
    weights, order = rng.random(1200), rng.permutation(1200)
    found = scores_of(X.iloc[order], y[order], classify, 3, sample_weight=weights[order])
    assert_array_equal(found, scores_of(X, y, classify, sample_weight=weights)[order])


def test_weights_decide_whose_labels_count(rng):
    X, y = reviews(rng, 600)
    wrong = np.arange(600) >= 200
    labels = np.where(wrong, 1 - y, y)
    assert np.corrcoef(scores_of(X, labels)[:, 0], y)[0, 1] < -0.5
    for light in 1e-3, 1e-140, 0:
        found = scores_of(X, labels, sample_weight=np.where(wrong, light, 1))
        assert np.corrcoef(found[:, 0], y)[0, 1] > 0.9
    assert_array_equal(found[:200], scores_of(X[:200], y[:200]))


@pytest.mark.parametrize(("topics", "classify"), [(2, True), (4, True), (30, True), (30, False)])
@pytest.mark.parametrize("rows", [30, 400])
def test_shuffled_labels_give_no_scores(rows, topics, classify, rng):
    X, y = reviews(rng, rows, topics)
    kept = [
        bool(scored(X, rng.permutation(y), classify).schema.columns[0].scores) for _ in range(8)
    ]
    assert sum(kept) <= 1


def test_shuffled_labels_give_probabilities_near_the_prior(rng):
    X, y = reviews(rng, 700)
    model = AutoKNNClassifier(text="t").fit(X[:500], rng.permutation(y)[:500])
    assert np.abs(model.predict_proba(X[500:]) - 0.5).mean() < 0.05


@pytest.mark.parametrize(("rows", "kept"), [(text.MIN_TEXTS - 1, False), (text.MIN_TEXTS, True)])
def test_scores_need_enough_texts(rows, kept, rng, monkeypatch):
    monkeypatch.setattr(text, "CHANCE", -np.inf)
    X = pd.concat([reviews(rng, rows)[0]] * 2)
    assert bool(scored(X, np.arange(2 * rows), False).schema.columns[0].scores) == kept


def test_columns_with_nothing_to_learn_are_left_alone(rng):
    X, y = reviews(rng)
    for table, target in (X.assign(t="same"), y), (X.assign(t=None), y), (X, 0 * y):
        for classify in True, False:
            assert not scored(table, target, classify).schema.columns[0].scores


@pytest.mark.parametrize(("topics", "width"), [(2, 1), (3, 3), (16, 16), (17, 16)])
def test_new_texts_are_scored_on_the_scale_of_known_ones(topics, width, rng):
    X, y = reviews(rng, 1600, topics)
    problem = scored(X[:1200], y[:1200])
    assert problem.schema.width == 1 + text.KEPT_COMPONENTS + width
    known, new = problem.training.cells[:, -width:], problem.schema.encode(X[1200:])[:, -width:]
    for topic in range(topics):
        means = known[y[:1200] == topic].mean(axis=0), new[y[1200:] == topic].mean(axis=0)
        assert_allclose(*means, atol=0.2)


@pytest.mark.parametrize(("characters", "folds"), [(10**6, 16), (10**6 + 1, 8), (10**9, 4)])
def test_many_scores_of_much_text_get_fewer_folds(characters, folds):
    assert text._fold_count(4, characters * text.MAX_WORK / (64 * 10**6)) == folds
    assert text._fold_count(1, characters) == 16


def test_known_texts_get_their_training_cells(rng):
    (first, a), (second, b) = reviews(rng), reviews(rng)
    X = pd.DataFrame({"t": first["t"], "x": rng.random(300), "u": second["t"]})
    X.loc[:9, "t"] = None
    problem = Problem.validate(Task(False), *Schema.fit(X, text=["t", "u"]), a + b)
    found = text.with_text_scores(problem, 0, 1)
    assert found.schema.width == 2 * (2 + text.KEPT_COMPONENTS) + 1
    assert_array_equal(found.schema.encode(X), found.training.cells)


@pytest.mark.parametrize(
    ("first", "space"), [(0x61, " "), (0x430, " "), (0x630, " "), (0xE01, ""), (0x4E00, "")]
)
def test_keywords_are_found_in_any_script(first, space, rng):
    X, y = reviews(rng, 400, 3, list(map(chr, range(first, first + 25))), space)
    model = AutoKNNClassifier(text="t").fit(X[:300], y[:300])
    assert model.score(X[300:].map(str.upper), y[300:]) > 0.95


def test_a_keyword_is_found_at_the_end_of_long_texts(rng):
    X, y = reviews(rng, 100)
    assert np.corrcoef(scores_of("lorem ipsum " * 1000 + X, y)[:, 0], y)[0, 1] > 0.8


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    X, y = reviews(np.random.default_rng(0), 150)
    path = tmp_path_factory.mktemp("text") / "model.nkn"
    model = AutoKNNRegressor(text="t").fit(X[:100], y[:100])
    model.save(path)
    return model, path, X[90:]


def test_a_saved_model_predicts_the_same(saved):
    model, path, queries = saved
    assert model.model_.schema.columns[0].scores
    assert_array_equal(nearkin.load(path).predict(queries), model.predict(queries))


def test_predicting_imports_no_scikit_learn(saved, tmp_path):
    _, path, queries = saved
    queries.to_csv(tmp_path / "queries.csv", index=False, quoting=csv.QUOTE_ALL)
    command = [sys.executable, "-X", "importtime", "-m", "nearkin", "predict"]
    done = subprocess.run(
        [*command, path, tmp_path / "queries.csv"], capture_output=True, text=True, check=True
    )
    assert "nearkin.table.ngrams" in done.stderr
    assert "sklearn" not in done.stderr


def arrays_in(node):
    for key, value in node.items():
        if isinstance(value, np.ndarray):
            yield node, key
        elif isinstance(value, dict):
            yield from arrays_in(value)


def test_damaged_arrays_are_refused_or_harmless(saved, tmp_path):
    _, path, queries = saved
    with read_archive(path) as (kind, state, _):
        pass
    column = state["model"]["schema"]["columns"][0]
    places = [(node, key) for node, key in arrays_in(column) if node[key].size]
    assert len(places) == 9
    for node, key in places:
        stored = node[key]
        extreme = np.nan if stored.dtype.kind == "f" else 2**32 - 1
        refused = [stored[None], stored[..., 1:], stored.astype(int), np.full_like(stored, extreme)]
        for value in [*refused, stored[1:], stored[::-1], stored * 0, np.full_like(stored, 2e9)]:
            node[key] = value
            write_archive(tmp_path / "damaged.nkn", kind, state)
            try:
                model = nearkin.load(tmp_path / "damaged.nkn")
            except ModelFileError:
                continue
            # Any number of LSA components beyond those in use is valid.
            narrower = key == "coefficients" and value is refused[1]
            assert narrower or not any(value is other for other in refused), key
            assert np.isfinite(model.predict(queries)).all()
        node[key] = stored
