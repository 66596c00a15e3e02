"""`feature_weights="learn"`: neighbourhood components analysis (NCA) for the classic metrics."""

import numpy as np

from nearkin.classic.predictor import ClassicPredictor, cell_weights
from nearkin.metric_learning.nca import learn_weights
from nearkin.metric_learning.sample import LooSample
from nearkin.metric_learning.significance import beats_chance, held_out_outputs, may_be_chance
from nearkin.neighbors.copies import Copies
from nearkin.neighbors.index import SearchOptions
from nearkin.neighbors.problem import Problem
from nearkin.neighbors.vote import Vote
from nearkin.search.metrics import METRICS
from nearkin.table.scaling import CODE, FLAG, Scaling

CHECKING_VOTE = Vote(32, "geometric", 0.9)


def learn_column_weights(
    problem: Problem,
    scaling: Scaling,
    metric: str,
    p: float | None,
    search_options: SearchOptions,
) -> np.ndarray:
    """Each cell's weight under `scaling`. Columns weigh alike unless a gain is beyond chance."""
    schema, equal = problem.schema, cell_weights(problem.schema, metric, p)
    if not problem.training.can_leave_out:
        return equal
    sample = LooSample.of(Copies.of(problem.training).distinct(), 0, search_options.n_jobs)[0]
    standard = Scaling.fit(schema, sample.training.cells, "standard").weighted(equal > 0)
    main = standard.form[standard.used] != FLAG
    used = standard.sources[main]
    if not len(used):
        return equal
    columns, column_of = np.unique(schema.owners[used], return_inverse=True)
    is_code = (standard.form[standard.used][main] == CODE) | METRICS[metric].all_codes
    squared = METRICS[metric].exponent(p) != 1
    power = 2 if squared else 1

    def learn(sample: LooSample) -> np.ndarray:
        points, queries = (
            np.ascontiguousarray(standard(cells)[:, main], np.float32)
            for cells in (sample.unique_cells, sample.query_cells)
        )
        learned = learn_weights(sample, points, queries, equal[used], squared, is_code)
        # A column gets one factor, and its cells keep their proportions.
        before, after = (np.bincount(column_of, w**power) for w in (equal[used], learned))
        factors, gains = np.ones(len(schema.columns)), (after / before) ** (1 / power)
        factors[columns] = gains / gains.mean()
        return equal * factors[schema.owners]

    def vote(
        sample: LooSample,
        weights: np.ndarray,
        cells: np.ndarray,
        left_out: np.ndarray | None = None,
    ) -> np.ndarray:
        predictor = ClassicPredictor(standard.weighted(weights), metric, p, CHECKING_VOTE)
        return predictor.predict_raw(
            predictor.indexes(sample.training, search_options), cells, left_out
        ).outputs

    weights = learn(sample)
    outputs = vote(sample, weights, sample.query_cells, sample.training.groups[sample.rows])
    if may_be_chance(sample, outputs, len(columns)) and not beats_chance(
        sample, held_out_outputs(sample, lambda rest, cells: vote(rest, learn(rest), cells))
    ):
        return equal
    if not METRICS[metric].all_codes:  # learned on z-scores, but applied to the chosen scale
        weights[used] *= scaling.column_spreads[used] / standard.column_spreads[used]
    return weights
