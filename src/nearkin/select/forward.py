"""Greedy selection: add the column that gives the best leave-one-out score, again and again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nearkin.classic.fit import fit_scaling
from nearkin.classic.predictor import cell_weights
from nearkin.neighbors.index import EmbeddedIndex, classic_embedding
from nearkin.neighbors.loo import LooScorer, Sweep
from nearkin.neighbors.problem import Problem
from nearkin.neighbors.settings import Settings
from nearkin.neighbors.training import LEFT_OUT_ROWS
from nearkin.neighbors.vote import Vote
from nearkin.search.metrics import METRICS
from nearkin.select.incremental import IncrementalSearch
from nearkin.table.scaling import GowerScaling, Scaling
from nearkin.utils import progress
from nearkin.utils.errors import InputError
from nearkin.utils.threads import run_chunks, thread_count

# Successive halving on a large table: the rows that each round scores, and the columns it keeps.
HALVING_ROUNDS = (1_000, 8), (4_000, 2)


@dataclass(frozen=True)
class Step:
    column: int
    score: float
    metric: str
    vote: Vote


def select_columns(
    problem: Problem,
    settings: Settings,
    patience: int | None,
    max_features: int | None,
    fixed: Sequence[int] = (),
) -> tuple[list[Step], int]:
    """Every step taken, and how many of them gave the lowest score. The first add `fixed`."""
    if settings.radii:
        raise InputError(
            "Selection needs a vote of the k nearest, and no `radius`: each column that is added "
            "lengthens the distances."
        )
    if max_features and max_features < len(fixed):
        raise InputError(
            f"`max_features` is {max_features}, but it counts the {len(fixed)} `fixed_features`."
        )
    if not problem.training.can_leave_out:
        raise InputError("Selection leaves rows out, but the table has 1 sample or 1 group.")
    settings.check_ks(len(problem.training.voters))
    candidate_scorer = _CandidateScorer(problem, settings)
    final = LooScorer.of(problem, settings)
    large = len(problem.training.voters) > LEFT_OUT_ROWS
    halving_rounds = [
        (LooScorer.of(problem, settings, rows).with_first_ks(), survivors)
        for rows, survivors in (HALVING_ROUNDS if large else ())
    ]

    left = list(range(len(problem.schema.columns)))
    longest = min(len(left), max_features or len(left))
    steps: list[Step] = []
    kept = 0
    progress.listener().advanced(0, longest)
    while len(steps) < longest and len(steps) - kept != patience:
        chosen = [step.column for step in steps]
        candidates = [fixed[len(steps)]] if len(steps) < len(fixed) else left
        with progress.listening(_StepsOnly(progress.listener())):
            for round_scorer, survivors in halving_rounds:
                if len(candidates) > survivors:
                    candidates = _best_columns(
                        round_scorer,
                        candidate_scorer.steps(round_scorer, chosen, candidates),
                        survivors,
                    )
            steps.append(_best(final, candidate_scorer.steps(final, chosen, candidates)))
        left.remove(steps[-1].column)
        kept = 1 + steps.index(_best(final, steps[max(0, min(len(fixed), len(steps)) - 1) :]))
        progress.listener().advanced(len(steps), longest)
    progress.listener().advanced(longest, longest)
    return steps, kept


@dataclass(eq=False)
class _StepsOnly(progress.Listener):
    """Keeps the progress of each search from hiding that of the steps."""

    outer: progress.Listener

    def compiling(self, kernel: str) -> None:
        self.outer.compiling(kernel)


def _best(scorer: LooScorer, steps: list[Step]) -> Step:
    return steps[scorer.best(np.array([step.score for step in steps]))]


def _best_columns(scorer: LooScorer, steps: list[Step], survivors: int) -> list[int]:
    best = []
    for _ in range(survivors):
        best.append(_best(scorer, steps))
        steps = [step for step in steps if step is not best[-1]]
    return sorted(step.column for step in best)


class _CandidateScorer:
    """Scores sets of columns as fitting the estimator on each of them would."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.problem, self.settings = problem, settings
        self._given = settings.given_weights(problem.schema)
        self._scalings: dict[str, Scaling] = {}
        self._incremental: dict[str, IncrementalSearch] = {}
        # Learned weights differ from set to set, so nothing can be prepared for them.
        for metric in [] if settings.learns_weights else settings.metrics:
            scaling = fit_scaling(problem, settings, metric)
            assert isinstance(scaling, Scaling)
            self._scalings[metric] = scaling
            kind = METRICS[metric]
            # A mean gives other distances than the sum, but the same weights unless a user's
            # function makes them.
            if kind.averaged and any(callable(w) for w, _ in settings.weightings):
                continue
            embed = classic_embedding(scaling, metric)[0]
            if isinstance(embed, GowerScaling):
                if np.isnan(problem.training.voting_cells).any():
                    continue  # each pair of rows then has a divisor of its own
                embed = embed.scaling
            if incremental := IncrementalSearch.of(
                problem, embed, metric, settings.search_options.n_jobs
            ):
                self._incremental[metric] = incremental

    def steps(self, scorer: LooScorer, chosen: list[int], candidates: list[int]) -> list[Step]:
        """What adding each candidate would come to, under its best metric."""
        options = [self._steps(scorer, chosen, candidates, m) for m in self.settings.metrics]
        if len(options) == 1:
            return [options[0][column] for column in candidates]
        return [_best(scorer, [steps[column] for steps in options]) for column in candidates]

    def _steps(
        self, scorer: LooScorer, chosen: list[int], candidates: list[int], metric: str
    ) -> dict[int, Step]:
        steps, n_jobs = {}, self.settings.search_options.n_jobs

        def score(columns: list[int], sweeps: dict[int, Sweep]) -> None:
            def work(start: int, stop: int) -> None:
                for column in columns[start:stop]:
                    sweep = sweeps.get(column) or self._sweep(scorer, [*chosen, column], metric)
                    vote, lowest = scorer.best_vote(scorer.grid(sweep))
                    steps[column] = Step(column, lowest, metric, vote)

            if len(columns) < 2 * thread_count(n_jobs):
                work(0, len(columns))  # each search then has all the threads
            else:
                run_chunks(work, len(columns), 20 * len(scorer.rows) * scorer.first_max_k, n_jobs)

        if incremental := self._incremental.get(metric):
            for batch in incremental.batches(scorer, chosen, candidates):
                score(batch, incremental.sweeps(scorer, chosen, batch))
        score([column for column in candidates if column not in steps], {})
        return steps

    def _sweep(self, scorer: LooScorer, columns: list[int], metric: str) -> Sweep:
        columns, settings = sorted(columns), self.settings
        problem = self.problem.with_columns(columns)
        if settings.learns_weights:
            scaling = fit_scaling(problem, settings, metric)
        else:
            schema, cells = problem.schema, self.problem.schema.cells_of(columns)
            weights = self._given[columns][schema.owners] * cell_weights(schema, metric, settings.p)
            scaling = _narrowed(self._scalings[metric], cells, weights)
        index = EmbeddedIndex.classic(
            problem.training, scaling, metric, settings.p, settings.search_options
        )
        return replace(scorer, problem=problem).sweep_of(index)


def _narrowed(scaling: Scaling, cells: np.ndarray, weights: np.ndarray) -> Scaling:
    """The scaling of a table that has only these cells, which ascend."""
    own = np.isin(scaling.column, cells)
    scales = {name: getattr(scaling, name)[own] for name in ("form", "offset", "spread", "centre")}
    position = np.searchsorted(cells, scaling.column[own])
    return Scaling(position, weights=weights, **scales)
