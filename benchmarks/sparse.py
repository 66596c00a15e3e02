"""Each row's 10 nearest by cosine in a sparse matrix, with the build included.

NEARKIN_DATA=... uv run --group bench python benchmarks/sparse.py time
NEARKIN_DATA=... uv run --group bench python benchmarks/sparse.py memory [ROWS]
"""

import sys
import tracemalloc
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sparse_dot_topn import sp_matmul_topn
from tables import data_folder
from timing import THREADS, best_time, duration, machine, timed

from nearkin import NeighborIndex

K = 10


def texts(table: str, column: str) -> pd.Series:
    return pd.read_csv(data_folder() / "field" / f"{table}.csv.gz")[column].fillna("")


def matrices() -> Iterator[tuple[str, sparse.csr_matrix]]:
    yield (
        "words of app-reviews",
        TfidfVectorizer().fit_transform(texts("app-reviews", "reviewText")),
    )
    trigrams = TfidfVectorizer(analyzer="char", ngram_range=(3, 3))
    yield "trigrams of game-sales", trigrams.fit_transform(texts("game-sales", "Name"))


def ours(matrix: sparse.csr_matrix, threads: int) -> tuple[np.ndarray, np.ndarray]:
    return NeighborIndex(matrix, "cosine", n_jobs=threads).query(k=K)


def theirs(matrix: sparse.csr_matrix, threads: int) -> sparse.csr_matrix:
    """Its rows have length 1 already. One more is asked for, as each row finds itself."""
    return sp_matmul_topn(matrix, matrix.T, K + 1, sort=True, n_threads=threads)


def show_times() -> None:
    lines = []
    for name, matrix in matrices():
        for threads in 1, THREADS:
            our_time, (distances, _) = best_time(lambda m=matrix, t=threads: ours(m, t))
            their_time, products = best_time(lambda m=matrix, t=threads: theirs(m, t))
            full = np.diff(products.indptr) == K + 1
            last = products.data[products.indptr[1:][full] - 1]
            np.testing.assert_allclose(distances[full, -1], 1 - last, atol=1e-12)
            times = duration(our_time), duration(their_time), f"{their_time / our_time:.1f}×"
            lines.append((name, matrix.shape[0], matrix.nnz, threads, *times))
    columns = ["matrix", "rows", "entries", "threads", "nearkin", "sparse_dot_topn", "lead"]
    print(pd.DataFrame(lines, columns=columns).to_string(index=False))


def enlarged(matrix: sparse.csr_matrix, rows: int) -> sparse.csr_array:
    """New rows, nearly all distinct: each has about half the entries of each of two given ones."""
    rng = np.random.default_rng(0)
    halves = [sparse.csr_array(matrix[rng.integers(matrix.shape[0], size=rows)]) for _ in range(2)]
    for half in halves:
        half.data *= rng.random(half.nnz) < 0.5
    return halves[0] + halves[1]


def show_memory(rows: int) -> None:
    for name, small in matrices():
        ours(small[:1000], THREADS)  # loads the kernels
        matrix = enlarged(small, rows)
        tracemalloc.start()  # which sees all of it, as the kernels allocate nothing
        took, result = timed(lambda m=matrix: ours(m, THREADS))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        given = matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes
        returned = sum(part.nbytes for part in result)
        print(
            f"{name}, {rows:,} rows, {duration(took)}: the peak of {peak / 1e6:.0f} MB is the "
            f"result's {returned / 1e6:.0f} MB and {(peak - returned) / given:.2f}× the matrix"
        )


if __name__ == "__main__":
    print(machine())
    match sys.argv[1:]:
        case ["time"]:
            show_times()
        case ["memory", *rows]:
            show_memory(int(*rows or [500_000]))
        case _:
            raise SystemExit(__doc__)
