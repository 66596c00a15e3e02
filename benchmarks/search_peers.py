"""Other libraries' exact searches, each as build(points) -> query(queries) -> rows."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import faiss
import napf
import numpy as np
import pykdtree.kdtree
import scipy.spatial
import sklearn.neighbors
from search_jobs import Job
from timing import THREADS

Query = Callable[[np.ndarray], object]
WIDEST_TREE = 127  # pykdtree's limit, and far past where a tree wins on these jobs
POWERS = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}


def peers(job: Job, k: int, columns: int) -> Iterator[tuple[str, Callable[[np.ndarray], Query]]]:
    libraries = {"scikit-learn": sklearn.neighbors}
    with suppress(ImportError):
        import sklearnex.neighbors

        logging.getLogger("sklearnex").setLevel(logging.ERROR)
        libraries["intelex"] = sklearnex.neighbors
    # faiss switches to BLAS at some batch size. Time both of its ways, whatever the size.
    yield "faiss", partial(_faiss, job, k, 2**31 - 1)
    if job.metric in ("euclidean", "cosine"):
        yield "faiss BLAS", partial(_faiss, job, k, 0)
    for name, library in libraries.items():
        yield f"{name} brute", partial(_scikit_learn, library, "brute", job, k)
    if columns > WIDEST_TREE:
        return
    if job.metric == "euclidean" and job.radius is None:
        yield "pykdtree", partial(_pykdtree, k)
    if job.metric != "chebyshev":
        yield "napf", partial(_napf, job, k)
    yield "SciPy", partial(_scipy, job, k)
    for name, library in libraries.items():
        yield f"{name} tree", partial(_scikit_learn, library, "kd_tree", job, k)


def _faiss(job: Job, k: int, blas_from: int, points: np.ndarray) -> Query:
    metrics = {"manhattan": faiss.METRIC_L1, "chebyshev": faiss.METRIC_Linf}
    if job.metric == "cosine":  # the rows have length 1
        index = faiss.IndexFlatIP(points.shape[1])
    else:
        index = faiss.IndexFlat(points.shape[1], metrics.get(job.metric, faiss.METRIC_L2))
    index.add(points)

    def query(queries: np.ndarray) -> np.ndarray:
        faiss.cvar.distance_compute_blas_threshold = blas_from
        if job.radius is not None:
            return index.range_search(queries, job.radius**2)[2]
        return index.search(queries, k)[1]

    return query


def _scikit_learn(library, algorithm: str, job: Job, k: int, points: np.ndarray) -> Query:
    model = library.NearestNeighbors(algorithm=algorithm, metric=job.metric, n_jobs=THREADS)
    model.fit(points)
    if job.radius is not None:
        return lambda queries: model.radius_neighbors(queries, job.radius)[1]
    return lambda queries: model.kneighbors(queries, k)[1]


def _pykdtree(k: int, points: np.ndarray) -> Query:
    tree = pykdtree.kdtree.KDTree(points)
    return lambda queries: tree.query(queries, k)[1]


def _napf(job: Job, k: int, points: np.ndarray) -> Query:
    tree = napf.KDT(points, metric=POWERS[job.metric], nthread=THREADS)
    if job.radius is not None:
        return lambda queries: tree.radius_search(queries, job.radius**2, True)[0]
    return lambda queries: tree.knn_search(queries, k)[1]


def _scipy(job: Job, k: int, points: np.ndarray) -> Query:
    tree = scipy.spatial.KDTree(points, balanced_tree=False)  # its quicker build
    if job.radius is not None:
        return lambda queries: tree.query_ball_point(queries, job.radius, workers=THREADS)
    return lambda queries: tree.query(queries, k, p=POWERS[job.metric], workers=THREADS)[1]
