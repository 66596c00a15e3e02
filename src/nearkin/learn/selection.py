"""Greedy selection: add the column that gives the best leave-one-out score, again and again."""

from dataclasses import dataclass, replace

import numpy as np

from nearkin import progress
from nearkin.errors import InputError
from nearkin.learn.classic import fit_scaling
from nearkin.learn.grid import Scorer, Sweep
from nearkin.learn.problem import Problem
from nearkin.learn.settings import Settings
from nearkin.learn.stepwise import Stepwise
from nearkin.model.space import Metric, Space, classic_embedding
from nearkin.model.training import LEFT_OUT_ROWS
from nearkin.model.vote import Vote
from nearkin.schema.scaling import GowerScaling, Scaling
from nearkin.search.threads import run_chunks, thread_count

# On a large table, the rows that each heat of the race scores, and how many columns go on.
HEATS = (1_000, 8), (4_000, 2)


@dataclass(frozen=True)
class Step:
    column: int
    score: float
    metric: Metric
    vote: Vote


def select_columns(
    problem: Problem, settings: Settings, patience: int | None, most: int | None
) -> tuple[list[Step], int]:
    """Every step taken, and how many of them gave the lowest score."""
    if not problem.training.can_leave_out:
        raise InputError("Selection leaves rows out, but the table has 1 sample or 1 group.")
    if settings.ks and settings.ks[-1] > (voters := len(problem.training.voters)):
        raise InputError(f"n_neighbors = {settings.ks[-1]} is more than the {voters} rows.")
    judge = _Judge(problem, settings)
    final = Scorer.of(problem, settings)
    large = len(problem.training.voters) > LEFT_OUT_ROWS
    heats = [(Scorer.of(problem, settings, rows).hasty(), places) for rows, places in HEATS * large]

    left = list(range(len(problem.schema.columns)))
    longest = min(len(left), most or len(left))
    steps: list[Step] = []
    kept = 0
    progress.listener().advanced(0, longest)
    while len(steps) < longest and len(steps) - kept != patience:
        chosen, field = [step.column for step in steps], left
        with progress.listening(_StepsOnly(progress.listener())):
            for heat, places in heats:
                if len(field) > places:
                    field = _leaders(heat, judge.steps(heat, chosen, field), places)
            steps.append(_best(final, judge.steps(final, chosen, field)))
        left.remove(steps[-1].column)
        kept = 1 + steps.index(_best(final, steps))
        progress.listener().advanced(len(steps), longest)
    progress.listener().advanced(longest, longest)
    return steps, kept


@dataclass(eq=False)
class _StepsOnly(progress.Listener):
    """Keeps the progress of each search from drowning that of the steps."""

    outer: progress.Listener

    def compiling(self, kernel: str) -> None:
        self.outer.compiling(kernel)


def _best(scorer: Scorer, steps: list[Step]) -> Step:
    return steps[scorer.best(np.array([step.score for step in steps]))]


def _leaders(scorer: Scorer, steps: list[Step], places: int) -> list[int]:
    leaders = []
    for _ in range(places):
        leaders.append(_best(scorer, steps))
        steps = [step for step in steps if step is not leaders[-1]]
    return sorted(step.column for step in leaders)


class _Judge:
    """Scores sets of columns as fitting the estimator on each of them would."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.problem, self.settings = problem, settings
        self._scalings: dict[Metric, Scaling] = {}
        self._stepwise: dict[Metric, Stepwise] = {}
        # Learned weights differ from set to set, so nothing can be prepared for them.
        for metric in [] if settings.learns_weights else settings.metrics:
            scaling = self._scalings[metric] = fit_scaling(problem, settings, metric)
            # Cosine is no sum of terms. Gower and Hamming are means, which gives other distances
            # than the sum, but the same weights unless a user's function makes them.
            averaged = metric in ("gower", "hamming")
            if metric == "cosine" or (
                averaged and any(callable(w) for w, _ in settings.weightings)
            ):
                continue
            embed, searched = classic_embedding(scaling, metric)
            if isinstance(embed, GowerScaling):
                if np.isnan(problem.training.voting_cells).any():
                    continue  # each pair of rows then has a divisor of its own
                embed, searched = embed.scaling, "manhattan"
            if stepwise := Stepwise.of(problem.training, embed, searched, settings.engine.n_jobs):
                self._stepwise[metric] = stepwise

    def steps(self, scorer: Scorer, chosen: list[int], candidates: list[int]) -> list[Step]:
        """What adding each candidate would come to, under its best metric."""
        options = [self._steps(scorer, chosen, candidates, m) for m in self.settings.metrics]
        if len(options) == 1:
            return [options[0][column] for column in candidates]
        return [_best(scorer, [steps[column] for steps in options]) for column in candidates]

    def _steps(
        self, scorer: Scorer, chosen: list[int], candidates: list[int], metric: Metric
    ) -> dict[int, Step]:
        steps, n_jobs = {}, self.settings.engine.n_jobs

        def score(columns: list[int], sweeps: dict[int, Sweep]) -> None:
            def work(start: int, stop: int) -> None:
                for column in columns[start:stop]:
                    sweep = sweeps.get(column) or self._sweep(scorer, [*chosen, column], metric)
                    vote, lowest = scorer.best_vote(scorer.grid(sweep))
                    steps[column] = Step(column, lowest, metric, vote)

            if len(columns) < 2 * thread_count(n_jobs):
                work(0, len(columns))  # each search then has all the threads
            else:
                run_chunks(work, len(columns), 20 * len(scorer.rows) * scorer.first_reach, n_jobs)

        if stepwise := self._stepwise.get(metric):
            for batch in stepwise.batches(scorer, chosen, candidates):
                score(batch, stepwise.sweeps(scorer, chosen, batch))
        score([column for column in candidates if column not in steps], {})
        return steps

    def _sweep(self, scorer: Scorer, columns: list[int], metric: Metric) -> Sweep:
        columns, settings = sorted(columns), self.settings
        problem = self.problem.with_columns(columns)
        if settings.learns_weights:
            scaling = fit_scaling(problem, settings, metric)
        else:
            scaling = _narrowed(self._scalings[metric], columns)
        space = Space.classic(problem.training, scaling, metric, settings.p, settings.engine)
        return replace(scorer, problem=problem).sweep_of(space)


def _narrowed(scaling: Scaling, columns: list[int]) -> Scaling:
    """The scaling of a table that has only these columns, which ascend."""
    own = np.isin(scaling.column, columns)
    recipe = {name: getattr(scaling, name)[own] for name in ("form", "offset", "spread", "centre")}
    position = np.searchsorted(columns, scaling.column[own])
    return Scaling(position, weights=scaling.weights[columns], **recipe)
