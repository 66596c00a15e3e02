"""Chooses how to search, by counting the work that a few queries take.

Costs are nanoseconds on one thread. They are estimates from counts, not from a clock, so the same
job always gets the same plan.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from nearkin.kernels.search.collect import Batch
from nearkin.kernels.search.distances import MASKED
from nearkin.search.geometry import Geometry
from nearkin.search.method import EveryRow, Method
from nearkin.search.projection import BOX_AXES, ProjectedScan, axis_count
from nearkin.search.scan import Scan
from nearkin.search.small_scan import SmallScan
from nearkin.search.tree import KdTree

PROBES = 24
SAMPLE_TREE = 2048  # rows
FEW_COLUMNS = 6  # up to which a tree is always worth a try
MANY_COLUMNS = 256  # from which on a tree seldom wins, and is only tried if it could save much
SPARE_BYTES = 4_000_000


class Plan(NamedTuple):
    name: str
    method: Method
    cost: float  # of one query


class _Option(NamedTuple):
    name: str
    build: Callable[[], Method]
    building_cost: float
    least_cost: float  # of one query, if all goes well
    size: float  # in bytes
    is_scan: bool = False
    bits: int = 0  # of each number, in a quantised scan of the rows as they are


class Planner:
    """Plans for `queries` queries like the sample `probes`. `built` holds what exists already."""

    def __init__(
        self,
        geometry: Geometry,
        probes: Batch,
        queries: int,
        n_jobs: int | None,
        built: dict[str, Method],
    ) -> None:
        self._geometry, self._probes, self._queries = geometry, probes, queries
        self._n_jobs, self._built = n_jobs, built

    def plan(self, algorithm: str) -> Plan:
        """Try the options from the most promising down, while one could still pay for itself."""
        geometry = self._geometry
        if algorithm == "kd_tree" and geometry.norm != MASKED:
            return self._try(self._tree(0))
        cost = EveryRow.cost(geometry, self._probes.k)
        chosen = _Option("every row", partial(EveryRow, geometry, self._n_jobs), 0, cost, 0)
        options = [chosen, *self._scans()]
        if SmallScan.suits(geometry):
            options.append(self._small_scan())
        if algorithm == "auto" and geometry.norm != MASKED:
            options.append(self._tree(min(map(self._total, options))))

        best, memory = None, 1.4 * geometry.points.nbytes + SPARE_BYTES
        scan_costs: dict[int, float] = {}
        for option in sorted(options[1:], key=self._total):
            if option.bits == 8 and scan_costs.get(7, 0) > 4 * cost:
                continue  # one more bit will not close that gap
            over_memory = best is not None and chosen.size + option.size > memory
            trial_cost = self._total(option) + len(self._probes.queries) * option.least_cost
            # Once there is a plan, a build counts twice, as it is wasted if it comes second.
            if best is not None:
                trial_cost += option.building_cost + over_memory * chosen.building_cost
            # A scan's extra cost comes from a few queries, and the probes may have missed some.
            margin = max(0, cost - chosen.least_cost) / 2 if chosen.is_scan else 0
            if trial_cost < 0.9 * self._queries * (cost + margin):
                best = None if over_memory else best  # it is built again if it stays the best
                trial = self._try(option)
                scan_costs[option.bits] = trial.cost
                if trial.cost < cost:
                    chosen, best, cost = option, trial.method, trial.cost
                del trial
        return Plan(chosen.name, best or self._built.get(chosen.name) or chosen.build(), cost)

    def _try(self, option: _Option) -> Plan:
        method = self._built.get(option.name) or option.build()
        every_probe = np.arange(len(self._probes.queries), dtype=np.int32)
        return Plan(
            option.name, method, method.search(self._probes, every_probe, option.least_cost)
        )

    def _total(self, option: _Option) -> float:
        building = 0 if option.name in self._built else option.building_cost
        return building + self._queries * option.least_cost

    def _scans(self) -> Iterator[_Option]:
        geometry, k, count = self._geometry, self._probes.k, self._geometry.count
        building = Scan.building_cost(geometry)
        for bits, measured in Scan.fewest_measured(geometry, k, self._queries).items():
            cost = Scan.cost(geometry, k, bits, measured)
            build = partial(Scan, geometry, self._n_jobs, bits)
            yield _Option(
                f"scan {bits}", build, building, cost, Scan.size(geometry, bits), True, bits
            )
        if self._queries * cost > 50e6 and (axes := axis_count(geometry)):
            projected = geometry.embedded_as(np.empty((0, axes)), BOX_AXES, 1, 0)
            bits = Scan.coarsest_sure_form(projected)
            yield _Option(
                "projected scan",
                partial(ProjectedScan, geometry, self._n_jobs, axes),
                ProjectedScan.building_cost(geometry, axes),
                Scan.cost(projected, k, bits, min(count, 5 * k + 30)),
                Scan.size(projected, bits) + 4 * axes * count,
                is_scan=True,
            )

    def _small_scan(self) -> _Option:
        geometry = self._geometry
        return _Option(
            "small scan",
            partial(SmallScan, geometry, self._n_jobs),
            SmallScan.building_cost(geometry),
            SmallScan.cost(geometry, self._probes.k),
            4 * geometry.embedded.size,
            is_scan=True,
        )

    def _tree(self, best_other: float) -> _Option:
        """The option of a tree. If it is costly to build, its cost is estimated on small trees."""
        geometry, k = self._geometry, self._probes.k
        columns = geometry.embedded.shape[1]
        # Each dimension doubles the visits. Many columns may still have few dimensions.
        fewest_visits = 6 + k / 4 + (2**columns if columns <= FEW_COLUMNS else 2)
        tree = _Option(
            "tree",
            partial(KdTree, geometry, self._n_jobs),
            KdTree.building_cost(geometry),
            KdTree.cost(geometry, k, fewest_visits),
            4.5 * geometry.embedded.size + 4 * geometry.count,
        )
        if columns <= FEW_COLUMNS or not 0 < self._total(tree) < best_other:
            return tree
        if tree.building_cost < best_other / 30:
            return tree
        if columns >= MANY_COLUMNS and tree.building_cost > best_other / 3:
            return tree._replace(least_cost=math.inf)
        return tree._replace(least_cost=self._tree_cost_from_sample(best_other))

    def _tree_cost_from_sample(self, best_other: float) -> float:
        """Extend the growth in visits between two small trees to a tree of all the rows."""
        geometry, k = self._geometry, self._probes.k
        size = min(geometry.count // 4, max(SAMPLE_TREE, geometry.count // 40))
        larger, smaller = (geometry.sampled(rows) for rows in (size, size // 4))
        if size < 512 or KdTree.building_cost(larger) > best_other / 20:
            return math.inf
        few = self._probes._replace(k=min(k, 1 + size // 400))  # a large k would visit everything
        every_other = np.arange(0, len(few.queries), 2, dtype=np.int32)
        visits, _ = KdTree(larger, self._n_jobs).walk(few, every_other, 0)
        if KdTree.cost(geometry, k, visits) * self._queries > best_other:
            return math.inf
        fewer, _ = KdTree(smaller, self._n_jobs).walk(few, every_other, 0)
        growth = 0.67 * max(0, math.log(visits / fewer, 4))  # it slows as trees get larger
        return KdTree.cost(geometry, k, visits * (geometry.count / size) ** growth)
