"""A fixed set of rows, and the plans for searching it."""

import math

import numpy as np

from nearkin.kernels.hashing import link_duplicates
from nearkin.kernels.search.collect import Batch
from nearkin.kernels.search.duplicates import add_duplicates
from nearkin.search.geometry import NOTHING, Geometry, scattered
from nearkin.search.method import EveryRow, batch_of, list_length, per_thread, shortlists
from nearkin.search.planner import PROBES, Plan, Planner
from nearkin.search.scan import Scan
from nearkin.search.small_scan import SmallScan
from nearkin.utils.threads import run_chunks

WORTH_PLANNING = 1.5e6  # nanoseconds that a small table's queries would spend on its rows
MANY_DUPLICATES = 8  # for the average row, from which on it pays to search only distinct rows


class Segment:
    """Builds nothing until the queries so far would have paid for it.

    Threads may search it at once. At worst, two of them build the same structure.
    """

    def __init__(self, geometry: Geometry, algorithm: str, n_jobs: int | None) -> None:
        self.geometry, self._algorithm, self._n_jobs = geometry, algorithm, n_jobs
        self.count = geometry.count
        self._expected = 0  # queries, past and announced
        self._searched: Geometry | None = None  # all rows, or only the distinct ones
        self._following: np.ndarray | None = None  # in that case, each row's next duplicate
        # By the size of k, or 0 for a radius: a plan, and after how many queries to plan anew.
        self._plans: dict[int, tuple[Plan, int]] = {}

    def expect(self, queries: int) -> None:
        """Announce queries, so that plans allow for those of later slabs."""
        self._expected += queries

    def search(
        self,
        queries: np.ndarray,
        radii: np.ndarray,
        distances: np.ndarray,
        rows: np.ndarray,
    ) -> None:
        """Fill the results with each query's nearest rows, within its radius if there are any."""
        count, k = rows.shape
        batch = batch_of(*self.geometry.prepare(queries), radii, distances, rows)
        size = 0 if len(radii) else k.bit_length()
        plan, expiry = self._plans.get(size, (None, 0))
        if plan is None or self._expected >= expiry:
            plan = self._plan(batch)
            self._plans[size] = plan, 4 * self._expected
        plan.method.search(batch, np.arange(count, dtype=np.int32), plan.cost)
        if plan.method.geometry.count < self.geometry.count:
            assert self._following is not None
            include_duplicates(self._following, batch, self._n_jobs)

    def _plan(self, batch: Batch) -> Plan:
        geometry = self.geometry
        if self._searched is None:
            if self._algorithm != "kd_tree" and (plan := self._quick_plan(batch.k)):
                return plan
            self._searched = self._distinct() if self._has_many_duplicates() else geometry
        built = {plan.name: plan.method for plan, _ in list(self._plans.values())}
        planner = Planner(self._searched, self._probes(batch), self._expected, self._n_jobs, built)
        return planner.plan(self._algorithm)

    def _quick_plan(self, k: int) -> Plan | None:
        """A plan that needs no trials, unless the job is large enough to pay for them."""
        geometry, queries = self.geometry, self._expected
        cost = EveryRow.cost(geometry, k)
        if SmallScan.suits(geometry):
            if queries * SmallScan.sweeping_cost(geometry) > WORTH_PLANNING:
                return None
            scanning = SmallScan.cost(geometry, k)
            # Half its price will do, as more queries often follow.
            if SmallScan.building_cost(geometry) / 2 < queries * (cost - scanning):
                return Plan("small scan", SmallScan(geometry, self._n_jobs), scanning)
        elif queries * cost > 2 * Scan.building_cost(geometry):
            return None
        return Plan("every row", EveryRow(geometry, self._n_jobs), cost)

    def _probes(self, batch: Batch) -> Batch:
        """A few of the batch's queries, or some stored rows if it has too few for an estimate."""
        queries, embedded, radii = batch.queries, batch.embedded, batch.radii
        if len(queries) < PROBES // 4:
            queries, embedded = self.geometry.points, self.geometry.embedded
            radii = np.full(len(queries), radii.max()) if len(radii) else NOTHING
        # Their results are thrown away, so they are a small part of the job.
        chosen = scattered(len(queries), min(len(queries), PROBES, 6 + self._expected // 32))
        shape = len(chosen), batch.k
        radii = radii[chosen] if len(radii) else NOTHING
        results = np.empty(shape), np.empty(shape, np.int64)
        probes = queries[chosen], embedded[chosen]
        if queries is self.geometry.points and len(self.geometry.lengths):
            probes = self.geometry.prepare(probes[0])
        return Batch(*probes, radii, batch.k, *results)

    def _has_many_duplicates(self) -> bool:
        points = self.geometry.points
        size = min(len(points), 2 * math.isqrt(len(points)))
        _, following = _link(points.take(scattered(len(points), size), axis=0))
        repeats = int(np.count_nonzero(following >= 0))
        return 2 * repeats * len(points) >= MANY_DUPLICATES * size**2

    def _distinct(self) -> Geometry:
        table, self._following = _link(self.geometry.points)
        return self.geometry.only(np.sort(table[table >= 0]))


def include_duplicates(following: np.ndarray, batch: Batch, n_jobs: int | None) -> None:
    """Turn results among the distinct rows into results among all."""
    length = list_length(batch.k, len(following))

    def work(start: int, stop: int) -> None:
        add_duplicates(following, batch, start, stop, per_thread(shortlists, 0, length, 1))

    run_chunks(work, len(batch.rows), 40 + 10 * batch.k, n_jobs)


def _link(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return link_duplicates(points, np.arange(points.shape[1]))
