"""`feature_weights="learn"`: the Auto estimators' learner, applied to the classic features."""

import numpy as np

from nearkin.learn.doubt import beats_chance, held_out_outputs, is_doubtful
from nearkin.learn.problem import Problem
from nearkin.learn.relevance import learn_weights
from nearkin.learn.study import Study
from nearkin.model.copies import Copies
from nearkin.model.space import Engine, Metric
from nearkin.model.vote import Classic, Vote
from nearkin.schema.scaling import CODE, FLAG, Scaling

CHECKING_VOTE = Vote(32, "geometric", 0.9)


def learn_column_weights(
    problem: Problem, scaling: Scaling, metric: Metric, p: float | None, engine: Engine
) -> np.ndarray:
    """A weight for each column under `scaling`, or equal ones where no signal can be confirmed."""
    schema, equal = problem.schema, np.ones(len(scaling.weights))
    if not problem.training.can_leave_out:
        return equal
    study = Study.of(Copies.of(problem.training).distinct(), 0, engine.n_jobs)[0]
    standard = Scaling.fit(schema, study.training.cells, "standard")
    main = standard.form[standard.used] != FLAG
    columns = standard.sources[main]
    if not len(columns):
        return equal
    is_code = (standard.form[standard.used][main] == CODE) | (metric == "hamming")
    squared = metric not in ("manhattan", "gower", "hamming") and p != 1

    def learn(study: Study) -> np.ndarray:
        points, queries = (
            np.ascontiguousarray(standard(cells)[:, main], np.float32)
            for cells in (study.site_cells, study.query_cells)
        )
        learned = learn_weights(study, points, queries, np.ones(len(columns)), squared, is_code)
        weights = equal.copy()
        weights[columns] = learned / learned.mean()
        return weights

    def vote(
        study: Study, weights: np.ndarray, cells: np.ndarray, left_out: np.ndarray | None = None
    ) -> np.ndarray:
        predictor = Classic(standard.weighted(weights), metric, p, CHECKING_VOTE)
        return predictor.poll(
            predictor.spaces(schema, study.training, engine), cells, left_out
        ).outputs

    weights = learn(study)
    outputs = vote(study, weights, study.query_cells, study.training.groups[study.rows])
    if is_doubtful(study, outputs, len(columns)) and not beats_chance(
        study, held_out_outputs(study, lambda rest, cells: vote(rest, learn(rest), cells))
    ):
        return equal
    if metric != "hamming":  # learned on z-scores, but applied to the chosen scale
        weights[columns] *= scaling.column_spreads[columns] / standard.column_spreads[columns]
    return weights
