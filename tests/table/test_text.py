"""Text columns: their n-grams, and the distances that their coordinates give."""

import re
import unicodedata
from collections import Counter
from itertools import combinations_with_replacement, pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nearkin import KNNClassifier, KNNRegressor
from nearkin.table import lsa
from nearkin.table.ngrams import MAX_CHARACTERS, NgramMap, Ngrams, Vocabulary, map_chunks, spelling
from nearkin.table.schema import Schema

ALPHABETS = {
    "latin": "abcdefghijklmnopqrstuvwxyz    ",
    "cyrillic": "абвгдежзиклмнопрстуфхцчшэюя    ",
    "arabic": "ابتثجحخدذرزسشصضطظعغفقكلمنهوي    ",
    "thai": "กขคงจฉชซญดตถทธนบปผพฟมยรลวสหอะาิี",
    "chinese": "".join(map(chr, range(0x4E00, 0x4E80))),
    "emoji": "".join(map(chr, range(0x1F600, 0x1F640))),
}


def random_texts(rng, alphabet, count, length):
    return ["".join(rng.choice(list(alphabet), length)) for _ in range(count)]


def slow_ngrams(text, extended):
    """For texts of ASCII, "é" and "中"."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    words, line = re.findall(r"[a-z0-9é]+|\S", text), f"{text} " if text else ""
    found = {("run", f" {line}"[i : i + n]) for n in (3, 4) for i in range(len(line) + 2 - n)}
    found |= {("word", word) for word in words}
    found |= {("shape", re.sub(r"\d", "0", word)) for word in words if re.search(r"\d", word)}
    if not (extended and words):
        return found | {("pair", *pair) for pair in pairwise(words)}
    ended = ["", *words, ""]
    found |= {("pair", *pair) for pair in pairwise(ended)}
    found |= {("triple", *three) for three in zip(ended, ended[1:], ended[2:], strict=False)}
    found |= {("skip", *two) for gap in (2, 3) for two in zip(ended, ended[gap:-1], strict=False)}
    pattern = re.sub("[a-zé]", "a", re.sub(r"\d", "0", line))
    found |= {("pattern", pattern[max(0, i - 3) : i + 1]) for i in range(len(pattern))}
    return found | {("length", n) for n in (1, 2, 3, 5, 7, 10, 14, 20, 28, 40) if n <= len(line)}


def hash_sets(ngrams):
    return [set(part.tolist()) for part in np.split(ngrams.hashes, ngrams.starts[1:-1])]


def cells_of(texts, queries=None):
    schema, cells = Schema.fit(pd.DataFrame({"t": texts}), text="t")
    return cells if queries is None else (cells, schema.encode(pd.DataFrame({"t": queries})))


@pytest.mark.parametrize("extended", [False, True])
def test_texts_share_as_many_ngrams_as_the_oracle_says(extended, rng):
    texts = ["", " ", "a", "1", "中", "1中" * 20]
    for length in range(2, 42):
        texts += random_texts(rng, "aAbé12.中  \n", 2, length)
    ngrams = Ngrams.of(texts, extended)
    fast, slow = hash_sets(ngrams), [slow_ngrams(text, extended) for text in texts]
    assert np.diff(ngrams.starts).tolist() == list(map(len, slow))
    for i, j in combinations_with_replacement(range(len(texts)), 2):
        assert len(fast[i] & fast[j]) == len(slow[i] & slow[j]), (texts[i], texts[j])


def test_hashes_never_change():
    """Model files hold them."""
    hashes = Ngrams.of(["Call 555 now, 中文!"], extended=True).hashes
    assert (len(hashes), int(hashes.sum())) == (92, 219357906004)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Straße", "STRASSE"),
        ("café", "CAFE\u0301"),
        ("\uff21\uff22\uff11", "ab1"),
        ("Москва", "МОСКВА"),
        ("a b", " a\t\u00a0b\0"),
    ],
)
def test_case_normal_form_and_spacing_do_not_matter(one, other):
    first, second, third = hash_sets(Ngrams.of([one, other, one + "x"], extended=True))
    assert first == second != third


def test_only_the_start_of_a_huge_text_is_read():
    texts = ["a" * length + end for length in (MAX_CHARACTERS - 1, MAX_CHARACTERS) for end in "xy"]
    found = hash_sets(Ngrams.of(texts))
    assert found[0] != found[1]
    assert found[2] == found[3]


def test_a_vocabulary_keeps_the_commonest_ngrams():
    ngrams = Ngrams(np.array([2, 5, 8, 2, 5, 2, 9], np.uint32), np.array([0, 3, 5, 7]))
    assert Vocabulary.fit(ngrams, 9, 1, 1).hashes.tolist() == [2, 5, 8, 9]
    assert Vocabulary.fit(ngrams, 1, 1, 1).hashes.tolist() == [2]
    vocabulary = Vocabulary.fit(ngrams, 9, 2, word_weight=3)
    assert vocabulary.find(np.array([5, 2, 8, 2**32 - 1], np.uint32)).tolist() == [1, 0, 2, 3]
    assert_allclose(vocabulary.idf, (1 + np.log(5 / np.array([4, 3, 2, 2]))) * [1, 3, 1, 3], 1e-6)


def test_a_map_multiplies_unit_tf_idf_vectors(rng):
    texts = [*random_texts(rng, "abc ", 30, 12), "", "zzz"]
    vocabulary = Vocabulary.fit(Ngrams.of(texts[:20]), 50, 1, 2)
    coefficients = rng.normal(size=(50, 3)).astype(np.float32)
    lines = dict(zip(vocabulary.hashes.tolist(), range(50), strict=True))
    expected = np.zeros((len(texts), 3))
    for row, hashes in enumerate(hash_sets(Ngrams.of(texts))):
        length = np.linalg.norm([vocabulary.idf[lines.get(h, 50 + h % 2)] for h in hashes])
        for line in (lines[h] for h in hashes if h in lines):
            expected[row] += vocabulary.idf[line] / length * coefficients[line]
    assert_allclose(NgramMap(vocabulary, coefficients)(Ngrams.of(texts)), expected, atol=1e-5)


def test_lsa_keeps_the_cosines_of_a_few_texts(rng):
    ngrams = Ngrams.of(random_texts(rng, "abcd ", 12, 15))
    found = lsa.fit_lsa(ngrams)
    vocabulary, sets = found.vocabulary, hash_sets(ngrams)
    vectors = [[h in own for h in vocabulary.hashes] for own in sets] * vocabulary.idf[:-2]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    points = NgramMap(vocabulary, found.coefficients)(ngrams)
    assert_allclose(points @ points.T, vectors @ vectors.T, atol=1e-4)


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_chunks_cover_the_texts_in_order(n_jobs):
    texts = ["", "a" * 10**6, *map(str, range(100_000)), ""]
    chunks = map_chunks(texts.__getitem__, texts, n_jobs)
    assert len(chunks) > 1
    assert [text for chunk in chunks for text in chunk] == texts


@pytest.mark.parametrize("script", ALPHABETS)
def test_a_title_with_a_typo_finds_its_original(script, rng):
    titles = random_texts(rng, ALPHABETS[script], 200, 20)
    places = rng.integers(20, size=200)
    typos = [title[:at] + title[at + 1 :] for title, at in zip(titles, places, strict=True)]
    model = KNNRegressor(n_neighbors=1, text="t").fit(pd.DataFrame({"t": titles}), np.arange(200))
    assert np.mean(model.predict(pd.DataFrame({"t": typos})) == np.arange(200)) >= 0.95


def test_spelling_is_a_linear_map_of_the_counts_of_characters_and_pairs(rng):
    def counts(text):
        line = "".join(f"{word} " for word in text.casefold().split())
        return Counter([*line, *pairwise(f" {line}")])

    texts = [*random_texts(rng, "abAé中 \t", 200, 12), "", " "]
    matrix = pd.DataFrame(map(counts, texts)).fillna(0).to_numpy()
    found = spelling(texts)
    assert_allclose(matrix @ np.linalg.lstsq(matrix, found)[0], found, atol=1e-9)
    assert np.linalg.matrix_rank(found) == np.linalg.matrix_rank(matrix)


@pytest.mark.parametrize(("length", "is_spelled"), [(64, True), (65, False)])
def test_only_short_texts_are_spelled_and_either_kind_counts_as_one_column(length, is_spelled, rng):
    table = pd.DataFrame({"t": [*random_texts(rng, "abcdefgh", 300, length), None]})
    model = KNNRegressor(1, weights="uniform", text="t").fit(table, np.zeros(301))
    assert bool(len(model.model_.schema.columns[0].spelling_spreads)) == is_spelled
    assert_array_equal(model.kneighbors(table)[0], 0)
    distances = model.kneighbors(table[:300], 301)[0]
    assert np.mean(distances**2) == pytest.approx(2, rel=0.1)


def test_the_classic_classifier_finds_spam(data_folder):
    table = pd.read_csv(data_folder / "field" / "sms-spam.csv.gz")
    X, y = table[["text"]], table["target"]
    model = KNNClassifier(n_neighbors=5).fit(X[:2000], y[:2000])
    assert model.score(X[2000:], y[2000:]) > 0.95  # always "ham" scores 0.87


@pytest.mark.parametrize(
    "texts",
    [
        ["one text"] * 3,
        ["a", None, "b"],
        [None, None],
        ["\u200b", "\u200d"],
        ["word " * 10**5, "x"],
    ],
)
def test_degenerate_columns_have_finite_cells_except_in_gaps(texts):
    cells, queries = cells_of(texts, [*texts, "new \U0001f600", "\u200c"])
    assert_array_equal(queries[:-2], cells)
    assert (np.isfinite(cells) == pd.notna(texts)[:, None]).all()
    assert np.isfinite(queries[-2:]).all()


def test_cells_ignore_the_order_of_rows(rng):
    texts = random_texts(rng, ALPHABETS["latin"], 100, 30)
    assert_array_equal(cells_of(texts[::-1]), cells_of(texts)[::-1])


def test_a_small_text_gives_a_small_file(rng, tmp_path):
    X = pd.DataFrame({"t": random_texts(rng, ALPHABETS["latin"], 100, 25)})
    KNNRegressor(n_neighbors=1, text="t").fit(X, np.arange(100)).save(tmp_path / "model.nkn")
    assert (tmp_path / "model.nkn").stat().st_size < 300_000
