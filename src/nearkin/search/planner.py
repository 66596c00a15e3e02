"""Chooses how to search, by counting the work that a few queries take.

Costs are nanoseconds on one thread. They are estimates from counts, not from a clock, so the same
job always gets the same plan.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from nearkin.kernels.collect import Batch
from nearkin.kernels.distances import MASKED
from nearkin.search.method import EveryRow, Method
from nearkin.search.metrics import Geometry
from nearkin.search.scan import Scan
from nearkin.search.screen import scattered
from nearkin.search.tree import KdTree

PROBES = 24
SAMPLE_TREE = 2048  # rows
SMALL = 4_000_000  # bytes of rows, up to which several structures may exist at once


class Plan(NamedTuple):
    name: str
    method: Method
    cost: float  # of one query


class _Option(NamedTuple):
    name: str
    build: Callable[[], Method]
    building_cost: float
    least_cost: float  # of one query, if all goes well


class Planner:
    def __init__(
        self,
        geometry: Geometry,
        algorithm: str,
        n_jobs: int | None,
        built: dict[str, Method],
    ) -> None:
        self._geometry, self._n_jobs = geometry, n_jobs
        self._algorithm, self._built = algorithm, built

    def plan(self, probes: Batch, queries: int) -> Plan:
        """The plan with the least cost for so many queries like the probes, building included."""
        geometry, k = self._geometry, probes.k
        everyone = np.arange(len(probes.queries), dtype=np.int32)
        if self._algorithm == "kd_tree":
            tree = self._built.get("tree") or KdTree(geometry, self._n_jobs)
            return Plan("tree", tree, tree.search(probes, everyone, 0))

        name, cost = "every row", EveryRow.cost(geometry, k)
        rebuild: Callable[[], Method] = partial(EveryRow, geometry, self._n_jobs)
        method = None
        for option in sorted(self._options(probes, queries), key=partial(self._total, queries)):
            if self._total(queries, option) + PROBES * option.least_cost > 0.9 * queries * cost:
                break
            if geometry.points.nbytes > SMALL:
                method = None  # to build it again is cheap beside the memory of both
            candidate = self._built.get(option.name) or option.build()
            probed = candidate.search(probes, everyone, 2 * option.least_cost)
            if probed < cost:
                name, method, cost, rebuild = option.name, candidate, probed, option.build
            del candidate
        return Plan(name, method or self._built.get(name) or rebuild(), cost)

    def _total(self, queries: int, option: _Option) -> float:
        return queries * option.least_cost + option.building_cost * (option.name not in self._built)

    def _options(self, probes: Batch, queries: int) -> Iterator[_Option]:
        geometry, k, count = self._geometry, probes.k, self._geometry.count
        rival = queries * EveryRow.cost(geometry, k)
        for parts in Scan.forms(geometry):
            # Bytes are coarse enough to let extra rows through, even on the kindest data.
            measured = min(count, (2.0 if parts == 4 else 1.3) * k + 10)
            scan = _Option(
                f"scan {32 // parts}",
                partial(Scan, geometry, self._n_jobs, parts),
                Scan.building_cost(geometry),
                Scan.cost(geometry, k, parts, measured),
            )
            rival = min(rival, self._total(queries, scan))
            yield scan
        if self._algorithm == "auto" and geometry.norm != MASKED:
            tree = _Option(
                "tree",
                partial(KdTree, geometry, self._n_jobs),
                KdTree.building_cost(geometry),
                KdTree.cost(geometry, k, visits=8 + k / 4),
            )
            if rival > self._total(queries, tree) and tree.building_cost > rival / 20:
                tree = tree._replace(least_cost=self._tree_cost_from_sample(probes, rival))
            yield tree

    def _tree_cost_from_sample(self, probes: Batch, rival: float) -> float:
        """A hopeful guess at the cost of a query, from a tree of a few of the rows."""
        geometry, count, k = self._geometry, self._geometry.count, probes.k
        if geometry.embedded.shape[1] <= 6:
            return KdTree.cost(geometry, k, visits=8 + k / 4)
        size = min(count // 4, SAMPLE_TREE)
        some = geometry.only(geometry.rows_at(scattered(count, size)))
        if size < 256 or KdTree.building_cost(some) > rival / 12:
            return math.inf
        sample = KdTree(some, self._n_jobs)
        few = probes._replace(k=1 + k // 4)
        visits, _ = sample.walk(few, np.arange(0, len(probes.queries), 2, dtype=np.int32), 0)
        # The larger the share of the sample that is visited, the faster visits grow with the rows.
        growth = min(1.0, visits / (size / 18))
        return KdTree.cost(geometry, k, visits * (count / size) ** growth)
