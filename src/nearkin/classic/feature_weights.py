"""`feature_weights="learn"`: the Auto estimators' learner, applied to the classic features."""

import numpy as np

from nearkin.classic.predictor import ClassicPredictor
from nearkin.kernels.search.distances import MANHATTAN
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
    """A weight for each column under `scaling`, or equal ones where no signal can be confirmed."""
    schema, equal = problem.schema, problem.schema.weights
    if not problem.training.can_leave_out:
        return equal
    sample = LooSample.of(Copies.of(problem.training).distinct(), 0, search_options.n_jobs)[0]
    standard = Scaling.fit(schema, sample.training.cells, "standard")
    main = standard.form[standard.used] != FLAG
    columns = standard.sources[main]
    if not len(columns):
        return equal
    is_code = (standard.form[standard.used][main] == CODE) | METRICS[metric].all_codes
    squared = METRICS[metric].norm != MANHATTAN and p != 1

    def learn(sample: LooSample) -> np.ndarray:
        points, queries = (
            np.ascontiguousarray(standard(cells)[:, main], np.float32)
            for cells in (sample.unique_cells, sample.query_cells)
        )
        learned = learn_weights(sample, points, queries, np.ones(len(columns)), squared, is_code)
        weights = equal.copy()
        weights[columns] = learned / learned.mean()
        return weights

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
        weights[columns] *= scaling.column_spreads[columns] / standard.column_spreads[columns]
    return weights
