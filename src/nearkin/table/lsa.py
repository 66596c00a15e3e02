"""Latent semantic analysis (Deerwester et al., 1990): a truncated SVD of TF-IDF vectors.

The SVD is found by randomised subspace iteration (Halko, Martinsson and Tropp, 2011), on a sample
of bounded size.
"""

import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from nearkin.table.ngrams import NgramMap, Ngrams, Vocabulary
from nearkin.utils.blas import single_threaded_blas

if TYPE_CHECKING:
    from scipy.sparse import csr_array

COMPONENTS = 32
MIN_NGRAMS, MAX_NGRAMS = 500, 8192
OCCURRENCES_PER_NGRAM = 8  # a small text gets a small vocabulary, and so a small model file
WORD_WEIGHT = 0.6  # a typo changes a whole word, but few of its runs of characters
SAMPLE_CHARACTERS = 400_000
SAMPLE_CHARACTERS_PER_TEXT = 2000
OVERSAMPLING = 8
ITERATIONS = 2
# The SVD keeps topics, and drops the rare n-grams that tell one title from the next. A count sketch
# (Charikar, Chen and Farach-Colton, 2002) keeps some of those, and of n-grams that come later.
SKETCH = 0.15


def fit_lsa(ngrams: Ngrams) -> NgramMap:
    """The map onto the leading components. Any beyond the rank of the texts are zero."""
    from scipy import sparse  # predicting does without it

    size = min(MIN_NGRAMS + len(ngrams.hashes) // OCCURRENCES_PER_NGRAM, MAX_NGRAMS)
    vocabulary = Vocabulary.fit(ngrams, size, min_texts=1, word_weight=WORD_WEIGHT)
    components = np.zeros((len(vocabulary), COMPONENTS), np.float32)
    if len(vocabulary):
        positions = vocabulary.find(ngrams.hashes)
        values, lengths = vocabulary.idf[positions], np.diff(ngrams.starts)
        rows = np.repeat(np.arange(len(lengths)), lengths)
        values /= np.sqrt(np.bincount(rows, values**2))[rows]
        matrix = sparse.csr_array(
            (values, positions, ngrams.starts), (len(lengths), len(vocabulary) + 2)
        )
        with single_threaded_blas():
            found = _right_singular_vectors(matrix[:, :-2])
        components[:, : found.shape[1]] = found
    return NgramMap(vocabulary, components, SKETCH)


def sample_texts(texts: Sequence[str]) -> list[str]:
    """The beginnings of some of the texts, drawn by a hash, up to SAMPLE_CHARACTERS in all."""
    clipped = [text[:SAMPLE_CHARACTERS_PER_TEXT] for text in texts]
    keys = [zlib.crc32(text.encode(errors="surrogatepass")) for text in clipped]
    order = np.argsort(keys, kind="stable")
    ends = np.array([len(text) + 1 for text in clipped])[order].cumsum()
    return [clipped[at] for at in order[ends <= SAMPLE_CHARACTERS]]


def _right_singular_vectors(matrix: "csr_array") -> np.ndarray:
    shape = matrix.shape[0], COMPONENTS + OVERSAMPLING
    left = np.random.default_rng(0).standard_normal(shape, np.float32)
    for _ in range(ITERATIONS):
        left = _principal_axes(matrix @ (matrix.T @ left))
    return _principal_axes(matrix.T @ left)[:, :COMPONENTS]


def _principal_axes(tall: np.ndarray) -> np.ndarray:
    """The left singular vectors, without those that are rounding error."""
    tall = tall.astype(np.float64)
    squares, axes = np.linalg.eigh(tall.T @ tall)
    kept = np.flatnonzero(squares > 1e-10 * squares[-1])[::-1]
    return (tall @ (axes[:, kept] / np.sqrt(squares[kept]))).astype(np.float32)
