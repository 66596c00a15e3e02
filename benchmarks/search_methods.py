"""Each method of search on its own, for the scripts that fit and judge the planner."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from nearkin.kernels.search.collect import Batch
from nearkin.kernels.search.distances import MASKED
from nearkin.search.geometry import NOTHING, Geometry
from nearkin.search.method import EveryRow, Method
from nearkin.search.projection import ProjectedScan, axis_count
from nearkin.search.scan import Scan
from nearkin.search.small_scan import SmallScan
from nearkin.search.tree import KdTree


class Shape(NamedTuple):
    rows: int
    columns: int
    queries: int
    k: int = 10
    kind: str = "Gaussian"
    metric: str = "euclidean"
    dtype: str = "f8"

    def __str__(self) -> str:
        notes = [f"k = {self.k}"] * (self.k != 10) + [self.kind] * (self.kind != "Gaussian")
        notes += [self.metric] * (self.metric != "euclidean")
        return "; ".join([f"{self.rows:,} × {self.columns:,}", f"{self.queries:,}", *notes])

    def data(self) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """The points, the queries, and what a mismatch counts in each column."""
        rng, count, columns = np.random.default_rng(1), self.rows + self.queries, self.columns
        table, mismatch = rng.standard_normal((count, columns), self.dtype), None
        if self.kind.endswith("clusters"):
            spread = 1e-4 if self.kind == "tight clusters" else 0.2
            table = rng.normal(size=(20, columns))[rng.integers(20, size=count)] + spread * table
        elif self.kind.startswith("rank"):
            rank = int(self.kind.split()[1])
            table = table[:, :rank] @ rng.normal(size=(rank, columns)) + 0.01 * table
        elif self.kind == "heavy tails":
            table = rng.standard_cauchy(table.shape)
        elif self.kind == "categories":
            mismatch = 1.0 * (np.arange(columns) % 2)
            table[:, 1::2] = rng.integers(5, size=(count, columns // 2))
        if self.metric in ("masked", "gower"):
            table[:, 1:][rng.random((count, columns - 1)) < 0.1] = np.nan
            mismatch = -np.ones(columns) if self.metric == "gower" else None
        elif self.metric in ("hamming", "jaccard"):
            table = table > 0.5
        table = np.ascontiguousarray(table, self.dtype)
        return table[: self.rows], table[self.rows :], mismatch


class Candidate(NamedTuple):
    name: str
    build: Callable[[], Method]
    building_cost: Callable[[], float]


def candidates(geometry: Geometry) -> Iterator[Candidate]:
    """Every method that can search the geometry, on one thread."""

    def candidate(name: str, kind: type, *form: int, costed: tuple = ()) -> Candidate:
        cost = partial(kind.building_cost, geometry, *costed)
        return Candidate(name, partial(kind, geometry, 1, *form), cost)

    for bits in Scan.forms(geometry):
        yield candidate(f"scan {bits}", Scan, bits)
    if axes := axis_count(geometry):
        yield candidate("projected scan", ProjectedScan, axes, costed=(axes,))
    if SmallScan.suits(geometry):
        yield candidate("small scan", SmallScan)
    if geometry.norm != MASKED:
        yield candidate("tree", KdTree)
    yield Candidate("every row", partial(EveryRow, geometry, 1), float)


def search(method: Method, queries: np.ndarray, k: int) -> float:
    """Returns the method's own estimate of the whole search."""
    count = len(queries)
    results = np.empty((count, k)), np.empty((count, k), np.int64)
    batch = Batch(*method.geometry.prepare(queries), NOTHING, k, *results)
    return method.search(batch, np.arange(count, dtype=np.int32), 0) * count


def cpu_nanoseconds(job: Callable[[], object]) -> int:
    """Unlike the time on the clock, this changes little when the machine is busy."""
    began = time.thread_time_ns()
    job()
    return time.thread_time_ns() - began
