"""Texts as TF-IDF vectors of hashed n-grams, and linear maps of those vectors.

A text is NFKC-normalised and case-folded. Its n-grams are its words, its pairs of adjacent words,
its words with every digit read as 0, and its runs of three and four characters. A punctuation
mark, a symbol or a Chinese, Japanese or Korean character is a word by itself. An n-gram counts
once in a text, however often it occurs.

The extended n-grams help to predict a target, but would set a text too far from its misspellings.
They add triples of words, pairs with one or two words between them, both ends of the text as
words, runs of four with every letter read as "a" and every digit as 0, and the text's length, as
one n-gram for each step of about 40% that it reaches.
"""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from nearkin.kernels.learn import ngrams as kernels
from nearkin.utils.threads import run_chunks
from nearkin.utils.validation import Float32Array, UInt32Array, finite, require

MAX_CHARACTERS = 50_000  # the rest of a longer text has no n-grams
CHARACTER_NANOSECONDS = 100
SPELLING_WIDTH = 64
IDEOGRAPHS = 0x20000  # the first of the planes that hold little else

Result = TypeVar("Result")


class Ngrams(NamedTuple):
    """The distinct n-grams of each of several texts."""

    hashes: np.ndarray
    starts: np.ndarray  # (texts + 1,)

    @classmethod
    def of(cls, texts: Sequence[str], extended: bool = False) -> "Ngrams":
        codes, ends, classes = _characters(texts)
        hashes = np.empty(kernels.NGRAMS_PER_CHARACTER * len(codes), np.uint32)
        starts = np.empty(len(texts) + 1, np.int64)
        kernels.hash_ngrams(codes, ends, classes, extended, hashes, starts)
        return cls(hashes[: starts[-1]], starts)


@dataclass(frozen=True)
class Vocabulary:
    hashes: UInt32Array  # sorted
    # For each hash, then for any other even hash, then for any other odd one (made of words).
    idf: Float32Array

    def __post_init__(self) -> None:
        require(self.hashes.ndim == 1 and (self.hashes[1:] > self.hashes[:-1]).all(), "n-grams")
        require(self.idf.shape == (len(self) + 2,) and finite(self.idf), "n-gram weights")

    def __len__(self) -> int:
        return len(self.hashes)

    @classmethod
    def fit(cls, ngrams: Ngrams, size: int, min_texts: int, word_weight: float) -> "Vocabulary":
        """The `size` commonest of the n-grams that occur in `min_texts` texts or more.

        `word_weight` multiplies the IDF of words and of runs of adjacent words.
        """
        hashes, counts = np.unique(ngrams.hashes, return_counts=True)
        kept = np.flatnonzero(counts >= min_texts)
        kept = np.sort(kept[np.argsort(-counts[kept], kind="stable")[:size]])
        idf = 1 + np.log((1 + len(ngrams.starts)) / (1 + np.r_[counts[kept], 1, 1]))
        idf[np.r_[hashes[kept], 0, 1] % 2 == 1] *= word_weight
        return cls(hashes[kept], idf.astype(np.float32))

    def find(self, hashes: np.ndarray) -> np.ndarray:
        """Each hash's position in `idf`."""
        positions = np.empty(len(hashes), np.int32)
        kernels.find_ngrams(hashes, self.hashes, *self._directory, positions)
        return positions

    @cached_property
    def _directory(self) -> tuple[np.ndarray, int]:
        bits = len(self).bit_length() + 1
        counts = np.bincount(self.hashes >> (32 - bits), minlength=2**bits)
        return np.r_[0, counts.cumsum()].astype(np.int32), 32 - bits


@dataclass(frozen=True)
class NgramMap:
    """A linear map of a text's TF-IDF vector, scaled to length 1."""

    vocabulary: Vocabulary
    coefficients: Float32Array  # (n-grams, outputs)
    sketch: float = 0.0  # the weight of a count sketch of all n-grams, in the vocabulary or not

    def __post_init__(self) -> None:
        shape = self.coefficients.shape
        require(len(shape) == 2 and shape[0] == len(self.vocabulary), "n-gram coefficients")
        require(finite(self.coefficients) and 0 <= self.sketch <= 1, "n-gram coefficients")

    @property
    def width(self) -> int:
        return self.coefficients.shape[1]

    def __call__(self, ngrams: Ngrams) -> np.ndarray:
        outputs = np.zeros((len(ngrams.starts) - 1, self.width))
        positions = self.vocabulary.find(ngrams.hashes)
        how = self.vocabulary.idf, self.coefficients, self.sketch
        kernels.project_ngrams(ngrams.hashes, positions, ngrams.starts, *how, outputs)
        return outputs


def spelling(texts: Sequence[str]) -> np.ndarray:
    """A random projection of each text's counts of characters and of pairs of them.

    An edit changes few of those counts (Ukkonen, 1992). IDF would stress the rare pairs, which are
    just what a typo makes, so they are not weighted.
    """
    outputs = np.zeros((len(texts), SPELLING_WIDTH))
    kernels.project_spelling(*_characters(texts), outputs)
    return outputs


def text_sizes(texts: Sequence[str]) -> np.ndarray:
    """How many characters of each text are read, counting its end."""
    return np.minimum(np.fromiter(map(len, texts), np.int64, len(texts)), MAX_CHARACTERS) + 1


def map_chunks(
    work: Callable[[slice], Result], texts: Sequence[str], n_jobs: int | None
) -> list[Result]:
    """The results of `work` on consecutive runs of the texts, whose n-grams take little memory."""
    lengths = text_sizes(texts)
    offsets = lengths.cumsum() - lengths
    results = {}

    def chunk(start: int, stop: int) -> None:
        run = slice(*offsets.searchsorted([start, stop]).tolist())
        if run.start < run.stop:
            results[start] = work(run)

    run_chunks(chunk, int(lengths.sum()), CHARACTER_NANOSECONDS, n_jobs)
    return [results[start] for start in sorted(results)]


def _characters(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The code points with a space after each text, where each text ends, and their classes."""
    folded = [_folded(text) + " " for text in texts]
    codes = np.frombuffer("".join(folded).encode("utf-32-le", "surrogatepass"), "<u4")
    ends = np.cumsum([len(text) for text in folded], dtype=np.int64)
    return codes, ends, _character_classes(128 if codes.max(initial=0) < 128 else IDEOGRAPHS)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text[:MAX_CHARACTERS]).casefold()[:MAX_CHARACTERS]


@cache
def _character_classes(count: int) -> np.ndarray:
    """The classes of the first code points, and then the class of all later ones."""
    return np.array([*(_class_of(chr(code)) for code in range(count)), kernels.SINGLE], np.uint8)


def _class_of(character: str) -> int:
    category = unicodedata.category(character)
    if category[0] == "Z" or category in ("Cc", "Cf"):
        return kernels.SPACE
    if category[0] not in "LMN" or unicodedata.east_asian_width(character) == "W":
        return kernels.SINGLE
    return kernels.DIGIT if category == "Nd" else kernels.LETTER
