"""The tables that interfaces.py and commands.py time, and how scikit-learn prepares each."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

COLUMNS = [f"c{j}" for j in range(10)]
SIZES = 100, 10_000, 200_000
MAX_QUERIES = 1000
LARGE = 100_000  # past this, a peer that takes minutes is not run
WORDS, WORDS_IN_A_ROW = 20_000, 20


class Kind(NamedTuple):
    convert: Callable[[np.ndarray, np.random.Generator], Any]  # from the numbers of `draw`
    preparation: Callable[[], Any]  # the first step of the peer's pipeline
    metric: str = "euclidean"


def draw(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Ten correlated columns, three of them skewed and two rounded, and a noisy value."""
    hidden = rng.normal(size=(count, 5))
    rows = hidden @ np.random.default_rng(1).normal(size=(5, 10)) + rng.normal(0, 0.3, (count, 10))
    rows[:, :3], rows[:, 8:] = np.exp(rows[:, :3] / 3), np.round(rows[:, 8:])
    return rows, hidden[:, 0] * hidden[:, 1] + hidden[:, 2] + rng.normal(0, 0.3, count)


def with_gaps(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.where(rng.random(rows.shape) < 0.05, np.nan, rows)


def mixed(rows: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    """Six columns of numbers with gaps, two of categories, a date and a name."""
    syllables = np.array([a + b for a in "bdfgklmnrstv" for b in "aeiou"], object)
    spelling = np.random.default_rng(2)
    words = np.array([spelling.choice(syllables, 2 + at % 3).sum() for at in range(2000)], object)
    first, last = words[(2000 * rng.random((2, len(rows))) ** 3).astype(int)]
    return pd.DataFrame(with_gaps(rows[:, :6], rng), columns=COLUMNS[:6]).assign(
        grade=np.array(["low", "fair", "good", "high"])[np.digitize(rows[:, 8], [-1, 1, 3])],
        region=words[np.clip(rows[:, 9], -7, 7).astype(int)],
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta((100 * rows[:, 7]).round(), "D"),
        name=pd.Series(first + " " + last).str.title(),
    )


def mixed_preparation() -> Any:
    return make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), COLUMNS[:6]),
        (OneHotEncoder(handle_unknown="ignore"), ["grade", "region"]),
        (make_pipeline(FunctionTransformer(_as_numbers), StandardScaler()), ["day"]),
        (make_pipeline(TfidfVectorizer(), TruncatedSVD(8)), "name"),
        sparse_threshold=0,
    )


def _as_numbers(dates: pd.DataFrame) -> pd.DataFrame:
    return dates.astype("int64")


def word_counts(rows: np.ndarray, rng: np.random.Generator) -> sparse.csr_array:
    """Five words that tell of the row's numbers, and others that follow Zipf's law."""
    words = WORDS ** rng.random((len(rows), WORDS_IN_A_ROW))
    words[:, :5] = 100 * np.arange(2, 7) + np.clip(rows[:, 3:8], -9, 9)
    words = words.astype(np.int32).ravel()
    owners = np.arange(len(rows), dtype=np.int32).repeat(WORDS_IN_A_ROW)
    return sparse.csr_array((np.ones(len(words)), (owners, words)), (len(rows), WORDS))


KINDS = {
    "array": Kind(lambda rows, _: rows, StandardScaler),
    "pandas": Kind(lambda rows, _: pd.DataFrame(rows, columns=COLUMNS), StandardScaler),
    "polars": Kind(lambda rows, _: pl.DataFrame(rows, COLUMNS, orient="row"), StandardScaler),
    "mixed": Kind(mixed, mixed_preparation),
    "sparse": Kind(word_counts, FunctionTransformer, "cosine"),
}
