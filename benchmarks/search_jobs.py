"""The jobs of the search benchmark."""

import gzip
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import sentences
from tables import load_tables

Data = tuple[np.ndarray, np.ndarray | None]  # points, and queries or None for the points themselves


@dataclass
class Job:
    name: str
    target: float  # times the speed of the fastest peer
    data: Callable[[], Data]
    k: int = 10
    metric: str = "euclidean"
    radius: float | None = None
    only_peer: str | None = None
    avx2: bool = False
    built: bool = False  # whether only the queries are timed, on an index that has had some


def gaussian(rows: int, columns: int, queries: int, dtype: str = "f4", change=None) -> Data:
    rng = np.random.default_rng(0)
    table = rng.standard_normal((rows + queries, columns), dtype)
    if change:
        table = np.ascontiguousarray(change(table, rng), dtype)
    return table[:rows], table[rows:]


@lru_cache(maxsize=1)
def synthetic_embeddings(rows: int, columns: int) -> np.ndarray:
    """Unit vectors whose variances fall off as 1/i, under a random rotation."""
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.standard_normal((columns, columns)))[0]
    mixture = rotation / np.sqrt(np.arange(1, columns + 1))[:, None]
    table = rng.standard_normal((rows, columns), "f4") @ mixture.astype("f4")
    return table / np.linalg.norm(table, axis=1, keepdims=True)


def sentence_embeddings() -> np.ndarray:
    if not sentences.FILE.exists():
        raise SystemExit("Run benchmarks/sentences.py first.")
    return np.load(sentences.FILE)


def fashion_mnist() -> Data:
    folder = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    files = (folder / f"{part}-images-idx3-ubyte.gz" for part in ("train", "t10k"))
    pixels = (
        np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=16) for file in files
    )
    points, queries = (part.reshape(-1, 784).astype(np.float32) for part in pixels)
    return points, queries


def real_table(name: str) -> Data:
    """Numbers as z-scores, and categories as one 0/1 column for each level."""
    frame = load_tables([name], most_rows=None)[0].features
    numbers = frame.select_dtypes("number")
    frame[numbers.columns] = (numbers - numbers.mean()) / numbers.std()
    return np.ascontiguousarray(pd.get_dummies(frame, dummy_na=False), np.float32), None


def sorted_rows(table, rng):
    rows = len(table) * 50 // 52
    table[:rows] = table[np.argsort(table[:rows, 0])]
    return table


def tight_clusters(table, rng):
    return rng.normal(size=(20, table.shape[1]))[rng.integers(20, size=len(table))] + 1e-4 * table


def heavy_tails(table, rng):
    return rng.standard_cauchy(table.shape)


def one_outlier(table, rng):
    table[0] = 1e8
    return table


def mostly_duplicates(table, rng):
    repeated = rng.random(len(table)) < 0.9
    table[repeated] = table[rng.integers(10, size=repeated.sum())]
    return table


def shape(rows, columns, queries, target, note="", dtype="f4", change=None, **settings) -> Job:
    name = f"{rows:,} × {columns}; {queries:,}" + (f"; {note}" if note else "")
    return Job(name, target, partial(gaussian, rows, columns, queries, dtype, change), **settings)


def cosine_jobs(kind: str, rows: int, columns: int, queries: int) -> list[Job]:
    def data(count: int) -> Data:
        real = kind == "sentences"
        table = sentence_embeddings() if real else synthetic_embeddings(rows + queries, columns)
        return table[:rows], table[rows : rows + count]

    def job(count: int, target: float, built: bool) -> Job:
        name = f"{rows:,} × {columns:,}; {count:,}; cosine, {kind}" + ", built" * built
        return Job(name, target, partial(data, count), 10, "cosine", only_peer="faiss", built=built)

    few = [job(count, 1.4, built) for built in (False, True) for count in (1, 20)]
    return [job(queries, 4, False), job(queries, 7, True), *few * (columns != 768)]


MAIN = [
    *(shape(100_000, columns, 8000, 4) for columns in (16, 32, 128)),
    shape(100_000, 32, 8000, 2, "against faiss", only_peer="faiss"),
    shape(30_000, 784, 4000, 2.5),
    shape(30_000, 700, 3000, 4),
    *cosine_jobs("sentences", 100_000, 384, 3000),
    *cosine_jobs("synthetic", 100_000, 384, 3000),
    *cosine_jobs("synthetic", 50_000, 768, 2000),
    *cosine_jobs("synthetic", 50_000, 1536, 2000),
    Job(
        "100,000 × 50, each row against the rest",
        8,
        lambda: (gaussian(100_000, 50, 0)[0], None),
        only_peer="scikit-learn brute",
    ),
    Job("Fashion-MNIST, 60,000 × 784; 10,000", 8, fashion_mnist),
    shape(50_000, 32, 5000, 5, "Manhattan", metric="manhattan"),
    shape(50_000, 32, 5000, 5, "Chebyshev", metric="chebyshev"),
    shape(1_000_000, 3, 500_000, 6, "float64", "f8"),
    shape(1_000_000, 3, 500_000, 4, "float64, against SciPy", "f8", only_peer="SciPy"),
    shape(200_000, 6, 50_000, 6, "float64", "f8"),
    *(shape(250_000, columns, 50_000, 7, "float64", "f8") for columns in (5, 8)),
    shape(1_000_000, 2, 500_000, 3, "float64, k = 1", "f8", k=1),
    shape(100_000, 32, 8000, 3, "k = 100", k=100),
    *(
        Job(f"{name}, each row against the rest", 4, partial(real_table, name))
        for name in ("letter", "shuttle", "adult", "diamonds")
    ),
    # The mean density of a Gaussian is (4π)^-1.5, so this radius holds 20 rows on average.
    shape(1_000_000, 3, 100_000, 3, "radius, 20 hits", radius=0.0597),
    *(shape(100_000, columns, 8000, 2, "AVX2", avx2=True) for columns in (16, 32)),
    shape(100_000, 128, 8000, 3, "AVX2", avx2=True),
]

AWKWARD = [
    shape(20, 2, 5, 1, "tiny, k = 3", k=3),
    shape(150, 4, 150, 1, "tiny"),
    shape(1000, 20, 200, 1, "small"),
    shape(100_000, 3, 1, 1, "one query"),
    shape(100_000, 32, 1, 1, "one query"),
    shape(20_000, 3, 200, 1, "k = 5,000", k=5000),
    shape(20_000, 32, 200, 1, "k = 5,000", k=5000),
    *(
        shape(50_000, columns, 2000, 1, change.__name__.replace("_", " "), change=change)
        for change in (sorted_rows, tight_clusters, heavy_tails, one_outlier, mostly_duplicates)
        for columns in (3, 32)
    ),
]
