"""Search by a scan of quantised rows, for rows with many dimensions."""

import math
from functools import lru_cache, partial
from itertools import compress

import numpy as np

from nearkin.kernels.jit.target import AVX2, SPARE_ADDERS, VNNI
from nearkin.kernels.search.collect import Batch
from nearkin.kernels.search.distances import CHEBYSHEV, EUCLIDEAN, MANHATTAN, MASKED
from nearkin.kernels.search.quantize import EIGHT, PANEL, TILE
from nearkin.kernels.search.scan import GAVE_UP, GUESSED_SHORT, QueryGroup, Stages, scan
from nearkin.kernels.search.sweep import Log
from nearkin.kernels.search.sweep_coarse import RUN
from nearkin.search.costs import COSTS
from nearkin.search.geometry import Geometry
from nearkin.search.method import (
    EveryRow,
    Method,
    added_up,
    aligned_empty,
    fetching_cost,
    list_length,
    per_thread,
    shortlists,
)
from nearkin.search.packed_rows import MAX_LEVELS, is_wide, pack_rows, stage_ends, word_counts
from nearkin.utils.threads import run_chunks

BLOCK_BYTES = 200_000  # of panels that a group of queries passes over together
LONGEST_BLOCK = 128  # panels
LARGEST_GROUP = 16 * TILE
RISK = 0.002  # that a stage guesses too short a radius
LOOSENESS = 1.2  # of a bound, relative to the distance, on a grid of one step from the centre
WORTH_A_SAMPLE = 500_000_000  # products in a job

_WORD_COSTS = {
    EUCLIDEAN: "scan_euclidean_word",
    MANHATTAN: "scan_manhattan_word",
    CHEBYSHEV: "scan_chebyshev_word",
    MASKED: "scan_masked_word",
}


class Scan(Method):
    """Each coordinate takes `bits` bits: 7 is the quickest, and 32 the most precise."""

    def __init__(self, geometry: Geometry, n_jobs: int | None, bits: int) -> None:
        super().__init__(geometry, n_jobs)
        self._bits = bits
        self._packed = pack_rows(geometry, bits, n_jobs)
        self._finer: Scan | None = None
        self._given_up = 0
        self._fixed_cost = lru_cache(partial(self.cost, geometry, bits=bits, measured=0))
        self._fetching_cost = fetching_cost(geometry)

    @staticmethod
    def forms(geometry: Geometry) -> tuple[int, ...]:
        """The values of `bits` that this CPU has for the geometry, coarsest first."""
        if geometry.norm == MASKED:
            return (32,)
        pairs = SPARE_ADDERS and word_counts(geometry, 7)[0] >= 3 * RUN
        coarse = is_wide(geometry) and (pairs if VNNI else AVX2)
        whole_bytes = VNNI and geometry.norm != CHEBYSHEV and not geometry.metric.all_codes
        return tuple(compress((7, 8, 16, 32), (coarse, whole_bytes, True, True)))

    @staticmethod
    def coarsest_sure_form(geometry: Geometry) -> int:
        """The form to take without a trial."""
        return next(bits for bits in Scan.forms(geometry) if bits > 7)

    @staticmethod
    def fewest_measured(geometry: Geometry, k: int, queries: int) -> dict[int, float]:
        """For each form, how many rows a query measures if all goes well.

        Bytes let extra rows through, and many where the distances between rows are much alike. If
        those are normal, each deviation by which the bound is loose multiplies the count.
        """
        forms, count = Scan.forms(geometry), geometry.count
        extra = {7: 6.0, 8: 1.4, 16: 1.0, 32: 1.0}
        if is_wide(geometry) and queries * count * geometry.embedded.shape[1] > WORTH_A_SAMPLE:
            rarity = math.sqrt(2 * math.log(max(count / k, 1)))
            spread = max(_relative_spread(geometry), 0.002)
            for bits in {7, 8}.intersection(forms):
                extra[bits] = math.exp(LOOSENESS * rarity / (MAX_LEVELS[bits] * spread))
        return {bits: min(count, 1.3 * k * extra[bits] + 10) for bits in forms}

    @staticmethod
    def building_cost(geometry: Geometry) -> float:
        cell = COSTS["scan_build_wide_cell" if is_wide(geometry) else "scan_build_cell"]
        each = COSTS["scan_build_row"] + cell * geometry.embedded.shape[1]
        return COSTS["scan_build"] + geometry.count * each

    @staticmethod
    def cost(geometry: Geometry, k: int, bits: int, measured: float) -> float:
        """Of a query that measures so many rows."""
        numbers, others = word_counts(geometry, bits)
        floats = bits == 32 and geometry.norm == MANHATTAN
        word = COSTS["scan_manhattan_float" if floats else _WORD_COSTS[geometry.norm]]
        if bits == 7 and VNNI:
            unpaired = numbers % (3 * RUN) / numbers
            word = unpaired * word + (1 - unpaired) * COSTS["scan_paired_word"]
        elif bits == 7:
            word = COSTS["scan_short_sum_word"]
        each = COSTS["scan_row"] + word * numbers + COSTS["scan_code_word"] * others
        level = COSTS["scan_level"] + COSTS["scan_level_neighbor"] * k
        ranking = level * math.log2(geometry.count)
        return geometry.count * each + ranking + measured * fetching_cost(geometry)

    @staticmethod
    def size(geometry: Geometry, bits: int) -> int:
        """In bytes."""
        return 4 * geometry.count * (2 + sum(word_counts(geometry, bits)))

    def search(self, batch: Batch, queries: np.ndarray, cost: float) -> float:
        measured, marked = self._pass_over(batch, queries, cost, RISK)
        cost = self._fixed_cost(batch.k) + self._fetching_cost * measured / len(queries)
        if not marked:
            return cost
        again = queries[batch.rows[queries, 0] == GUESSED_SHORT]
        self._pass_over(batch, again, cost, 0)
        lost = queries[batch.rows[queries, 0] == GAVE_UP]
        return cost + self._search_finer(batch, lost) * len(lost) / len(queries)

    def _pass_over(
        self, batch: Batch, queries: np.ndarray, cost: float, risk: float
    ) -> tuple[int, int]:
        space, packed, k = self.geometry.space, self._packed, batch.k
        length, words = list_length(k, self.geometry.count), packed.quantizer.words
        stages = _stages(self.geometry.count, words, k, risk, self._bits)
        size = min(LARGEST_GROUP, len(queries) + TILE - 1, TILE + 200_000 // length) // TILE * TILE
        room, counts = min(4 * k + 1024, length - PANEL), []

        def work(start: int, stop: int) -> None:
            group = per_thread(_group, size, length, room, words)
            found = per_thread(shortlists, space.columns, length, size)
            counts.append(scan(space, packed, stages, batch, queries[start:stop], group, found))

        # Each chunk reads all the panels, so even a few queries are split in no more than two.
        grain = min(size, 4 * TILE, -(-len(queries) // (2 * TILE)) * TILE or TILE)
        run_chunks(work, len(queries), cost, self.n_jobs, grain=grain)
        return added_up(counts)

    def _search_finer(self, batch: Batch, queries: np.ndarray) -> float:
        """Serve the queries for which the grid is too coarse, such as those that lie outside it."""
        if not len(queries):
            return 0.0
        geometry = self.geometry
        cost = EveryRow.cost(geometry, batch.k)
        self._given_up += len(queries)
        if self._finer is None:
            if self._given_up * cost < 2 * self.building_cost(geometry):
                EveryRow(geometry, self.n_jobs).search(batch, queries, cost)
                return self.cost(geometry, batch.k, 32, batch.k)  # what it would come to
            self._finer = Scan(geometry, self.n_jobs, 32)
        return self._finer.search(batch, queries, cost / 4)


def _relative_spread(geometry: Geometry) -> float:
    """The standard deviation of the distances between sampled rows, over their mean."""
    gaps = np.diff(geometry.embedded_rows(geometry.sample(129)) / 2, axis=0)
    gaps /= np.abs(gaps).max() or 1
    distances = np.sqrt(np.einsum("ij,ij->i", gaps, gaps))
    return float(distances.std() / (distances.mean() or 1))


@lru_cache(maxsize=64)
def _stages(count: int, words: int, k: int, risk: float, bits: int) -> Stages:
    ends = stage_ends(count)
    ranks = [_safe_rank(k, end * PANEL / count, risk) for end in ends[:-1]] + [k]
    block = max(1, min(LONGEST_BLOCK, BLOCK_BYTES // (4 * PANEL * words)))
    max_measured = count // 16 + 4 * k + 1024 if bits < 32 else count
    return Stages(np.array(ends), np.array(ranks), block, max_measured)


def _safe_rank(k: int, share: float, risk: float) -> int:
    """A rank that, in a sample of this share of the rows, is seldom among the k - 1 nearest."""
    if k * share > 100:
        return min(k, int(k * share + 4 * math.sqrt(k * share))) if risk else k
    rank, chance = 1, (1 - share) ** (k - 1)  # that the sample has just rank - 1 of them
    beyond = 1 - chance
    while rank < k and (beyond > risk or not risk):
        chance *= (k - rank) / rank * share / (1 - share)
        rank, beyond = rank + 1, beyond - chance
    return rank


def _group(size: int, length: int, room: int, words: int) -> QueryGroup:
    entries = TILE * LONGEST_BLOCK
    return QueryGroup(
        stride=length,
        room=room,
        scores=np.empty(size * length, np.int32),
        places=np.empty(size * length, np.int32),
        waiting=np.empty(size, np.int64),
        held=np.empty(size, np.int64),
        measured=np.empty(size, np.int64),
        radii=np.empty(size),
        slacks=np.empty(size + EIGHT),
        bases=np.empty(size + EIGHT, np.int32),
        limits=np.empty(size + EIGHT, np.int32),
        tiles=np.zeros(size // TILE * words * EIGHT, np.int32),
        log=Log(aligned_empty(entries * PANEL, np.int32), np.empty(entries, np.int32)),
    )
