"""`nearkin.evaluate`: the command's evaluation, for Python and notebooks."""

import html
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import cast

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.utils import get_tags

from nearkin.estimators.base import SupervisedEstimator, flat_target
from nearkin.estimators.classic import KNNClassifier, KNNRegressor
from nearkin.evaluation import leakage
from nearkin.evaluation.cross_validate import Examples
from nearkin.neighbors.costs import Costs
from nearkin.neighbors.model import Model
from nearkin.neighbors.problem import class_weights, one_per_row, target_classes, target_values
from nearkin.parsing.numbers import NO_UNIT
from nearkin.report.cases import RowNames
from nearkin.report.evaluator import CHECK_TITLES, Evaluator, Outcome
from nearkin.report.findings import Findings
from nearkin.report.splitter import Splitter
from nearkin.report.text import SCORE_NAMES, printable, score_text
from nearkin.table.adapter import TableAdapter, is_sparse
from nearkin.table.schema import Schema, find_columns
from nearkin.table.sparse_cells import SparseCells
from nearkin.utils.atomic import StrPath, atomic_write
from nearkin.utils.errors import InputError
from nearkin.utils.typing import ColumnLike, TableLike


def evaluate(
    estimator: SupervisedEstimator,
    X: TableLike,
    y: ColumnLike,
    folds: int = 5,
    groups: ColumnLike | str | None = None,
    time: ColumnLike | str | int | None = None,
) -> "Evaluation":
    """Score an estimator on rows that it has never seen, as `nearkin evaluate` does.

    Scaling and tuning are done anew on each fold's training rows. If a column is a date, or rows
    repeat, the scores on later rows and without duplicates are measured too.

    Parameters
    ----------
    estimator : AutoKNNClassifier, AutoKNNRegressor, KNNClassifier or KNNRegressor
        Each fold fits a clone. Its `cost` is scored, and its `random_state` seeds the folds.
    X : table of shape (n_samples, n_features)
        The rows. A classic estimator takes a sparse matrix too.
    y : array-like of shape (n_samples,)
        Their classes or values.
    folds : int, default=5
        How many folds, stratified by class or by tenth of the target.
    groups : array-like of shape (n_samples,) or str, default=None
        Rows that share a value are held out together. A string names a column of `X`, which is
        then no feature.
    time : array-like of shape (n_samples,), str or int, default=None
        Dates or numbers, or the column of `X` that holds them. The rows are cut into `folds` + 1
        periods, and each but the first is predicted from those before it.

    Returns
    -------
    evaluation : Evaluation
        It has `scores`, `predictions` and `save_report(path)`, and a notebook shows its report.

    Examples
    --------
    >>> import nearkin
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> evaluation = nearkin.evaluate(nearkin.KNNClassifier(), X, y)
    >>> evaluation.scores["error"] < 0.1
    True
    >>> list(evaluation.predictions)[:4]
    ['fold', 'target', 'prediction', 'probability_0']
    >>> evaluation.save_report("iris.html")
    """
    if not isinstance(estimator, SupervisedEstimator):
        raise InputError(
            f"`estimator` must be one of nearkin's classifiers or regressors, not {estimator!r}. "
            "For any other, use scikit-learn's cross_validate."
        )
    if not isinstance(folds, Integral) or folds < 2:
        raise InputError(f"`folds` must be a whole number from 2, not {folds!r}.")
    job = _EvaluationJob.of(estimator, X, y, groups, time)
    splitter, notes = job.splitter, job.leak_notes()
    split = splitter.into_folds(int(folds))
    names = RowNames(job.row_names.to_numpy(), isinstance(job.row_names, pd.RangeIndex))
    findings = Findings(names, job.target, NO_UNIT, len(split.folds))
    evaluator = Evaluator(job.fit, notes.append)
    outcome = evaluator.run(split, splitter if time is None else None, findings)
    return Evaluation(job, outcome, findings, notes)


class Evaluation:
    """What `nearkin.evaluate` found.

    Attributes
    ----------
    scores : dict of str to float
        `error`, `auc`, `brier` and, with costs, `mean_cost`; or `rmse`, `mae`, `r2` and the
        `coverage` of the 90% intervals. A score that is not defined is NaN.
    intervals : dict of str to tuple of float
        The 95% confidence interval of each score that has one.
    constant : dict of str to float
        What the best constant guess scores on the same rows.
    later, without_duplicates : dict of str to float, or None
        The scores on the latest rows if a column is a date, and on rows that equal no training
        row if some do.
    predictions : DataFrame
        A line for each held-out row, in the order of `X` and indexed by the row's id. The columns
        are `fold`, `target` and `prediction`, then `probability_CLASS` for each class, or the
        `lower` and `upper` bounds of the 90% interval.
    notes : list of str
        Reasons why the scores may be better than real use will be.
    """

    def __init__(
        self, job: "_EvaluationJob", outcome: Outcome, findings: Findings, notes: list[str]
    ) -> None:
        self._job, self._outcome, self._findings, self.notes = job, outcome, findings, notes
        self.scores = _values(outcome)
        found = outcome.scores.items()
        self.intervals = {n: tuple(map(float, s.interval)) for n, s in found if s.interval}
        self.constant = {name: float(score.constant) for name, score in found}
        checks = {name: _values(check) for name, check in outcome.checks.items()}
        self.later, self.without_duplicates = checks.get("later"), checks.get("without_duplicates")
        lines = outcome.predictions()
        lines.insert(1, "target", outcome.held.examples.target[lines.index])
        self.predictions = lines.set_axis(job.row_names[lines.index])

    def save_report(self, path: StrPath) -> None:
        """Write the report as one self-contained HTML page. It shows rows of the data.

        Parameters
        ----------
        path : str or path
            Where to write. An existing file is replaced only once the new one is complete.
        """
        with atomic_write(path) as stream:
            stream.write(self._page.encode())

    def __repr__(self) -> str:
        titled = {"Held out": self._outcome}
        titled |= {CHECK_TITLES[name]: check for name, check in self._outcome.checks.items()}
        lines = [f"Evaluation on {self._outcome.tested}"]
        for title, outcome in titled.items():
            figures = (f"{SCORE_NAMES[n]} {score_text(n, v)}" for n, v in _values(outcome).items())
            lines.append(f"{title}: {', '.join(figures)}")
        return "\n".join(map(printable, [*lines, *(f"Note: {note}" for note in self.notes)]))

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        style = "width: 100%; height: 900px; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self._page)}"></iframe>'

    @cached_property
    def _page(self) -> str:
        from nearkin.report.page import Heading, render_report

        job = self._job
        heading = Heading(job.target, None, job.method, self.notes)
        return render_report(heading, self._outcome, self._findings, job.loo_results())


def _values(outcome: Outcome) -> dict[str, float]:
    return {name: float(score.value) for name, score in outcome.scores.items()}


@dataclass(frozen=True)
class _EvaluationJob:
    """The arguments of `evaluate`, checked. The estimator's parameters name columns by name."""

    estimator: SupervisedEstimator
    splitter: Splitter
    row_names: pd.Index
    target: str

    @classmethod
    def of(
        cls,
        estimator: SupervisedEstimator,
        X: TableLike,
        y: ColumnLike,
        groups: ColumnLike | str | None,
        time: ColumnLike | str | int | None,
    ) -> "_EvaluationJob":
        parameters, matrix = estimator.get_params(), None
        if get_tags(estimator).input_tags.pairwise:
            raise InputError(
                "`evaluate` needs the rows, and not precomputed distances. Use scikit-learn's "
                "cross_validate for those."
            )
        if is_sparse(X):  # which the estimator checks against its parameters, or refuses
            matrix = cast(SparseCells, estimator._fit_schema(X)[1]).matrix
        frame = _as_frame(X) if matrix is None else pd.DataFrame(index=range(matrix.shape[0]))
        names = list(frame)

        def named(wanted: object, parameter: str) -> list[str]:
            return [names[j] for j in find_columns(wanted, names, parameter)]

        changes = {key: named(parameters[key], key) for key in ("categorical", "text")}
        row_names = X.index if isinstance(X, pd.DataFrame) else frame.index
        apart = named(groups, "groups") if isinstance(groups, str) else []
        if apart:
            groups = frame[apart[0]]
        for name in named(parameters.get("id_column"), "id_column"):
            row_names, apart = pd.Index(frame[name]), [*apart, name]
        weights = parameters.get("feature_weights")
        if np.ndim(weights) == 1 and len(weights) == len(names):
            weights = dict(zip(names, weights, strict=True))
        features, kinds = _typed(frame.drop(columns=apart), **changes)
        settings: dict[str, object] = {
            "categorical": [name for name in changes["categorical"] if name in features] or None,
            "text": [name for name in features if kinds[name] == "text"] or None,
            "id_column": None,
            "time": next(iter(named(parameters.get("time"), "time")), None),
        }
        if isinstance(weights, Mapping) and matrix is None:
            by_name = {named(key, "feature_weights")[0]: weight for key, weight in weights.items()}
            settings["feature_weights"] = {n: w for n, w in by_name.items() if n in features}
        if isinstance(time, str | Integral):
            [name] = named(time, "time")
            time = features.get(name, frame[name])
            settings["time"] = settings["time"] or (name if name in features else None)

        examples = replace(_examples(estimator, features, flat_target(y), groups), matrix=matrix)
        state = parameters.get("random_state")
        splitter = Splitter(
            examples,
            int(state) % 2**32 if isinstance(state, Integral) else 0,
            None if groups is None else _name(groups, "group"),
            None if time is None else _times(time, len(frame)),
        )
        settings = {key: value for key, value in settings.items() if key in parameters}
        return cls(clone(estimator).set_params(**settings), splitter, row_names, _name(y, "target"))

    @property
    def method(self) -> str:
        return "classic" if isinstance(self.estimator, KNNClassifier | KNNRegressor) else "auto"

    def leak_notes(self) -> list[str]:
        examples, times = self.splitter.examples, self.splitter.times
        time = None if times is None else times.name
        return leakage.notes(examples, time, "pass groups={}", "drop the column {}")

    def fit(self, examples: Examples) -> Model:
        return _fit(clone(self.estimator), examples).model_

    def loo_results(self) -> pd.DataFrame:
        """Of a classic model with the estimator's settings, over every k and q."""
        examples = self.splitter.examples
        classic = KNNClassifier() if examples.classify else KNNRegressor()
        shared = classic.get_params().keys() - {"n_neighbors", "q", "weights", "radius"}
        classic.set_params(**{k: v for k, v in self.estimator.get_params().items() if k in shared})
        return _fit(classic, examples).loo_results_


def _fit(estimator: SupervisedEstimator, examples: Examples) -> SupervisedEstimator:
    """Costs and class weights may name classes that a fold lacks."""
    if examples.classify:
        weights = estimator.class_weight
        if isinstance(weights, Mapping):
            weights = {label: weights.get(label, 1.0) for label in examples.classes.tolist()}
        estimator.set_params(cost=examples.cost, class_weight=weights)
    return estimator.fit(examples.inputs(), examples.target, **examples.fit_parameters)


def _as_frame(X: TableLike) -> pd.DataFrame:
    source = TableAdapter(X)
    names = source.names or [f"x{j}" for j in range(source.width)]
    if source.names:
        source.positions(names)  # refuses repeated names
    frame = pd.DataFrame({n: source.column(j).reset_index(drop=True) for j, n in enumerate(names)})
    if source.names is None:  # an array's booleans are numbers
        frame = frame.astype(dict.fromkeys(frame.select_dtypes(bool), float))
    frame.attrs = X.attrs if isinstance(X, pd.DataFrame) else {}  # how a file's columns were read
    return frame


def _typed(
    frame: pd.DataFrame, categorical: list[str], text: list[str]
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The features, with numbers, dates and times parsed, and the kind of each column.

    As in a file, the whole table decides a column's kind, so that every fold reads it alike.
    """
    if not frame.shape[1] and len(frame):
        return frame, {}
    categorical, text = ([name for name in names if name in frame] for names in (categorical, text))
    schema, cells = Schema.fit(frame, categorical, text)
    features = {}
    for column, at in zip(schema.columns, schema.own, strict=True):
        values = frame[column.name]
        is_typed = values.dtype.kind in {"number": "f", "date": "M"}.get(column.kind, "")
        if column.kind in ("number", "date", "time") and not is_typed:
            values = pd.Series(column.decode(cells[:, at]))
        if column.kind != "ignored":
            features[column.name] = values
    typed = pd.DataFrame(features)
    typed.attrs = frame.attrs
    return typed, {column.name: column.kind for column in schema.columns}


def _examples(
    estimator: SupervisedEstimator, features: pd.DataFrame, y: ColumnLike, groups: ColumnLike | None
) -> Examples:
    rows = len(features)
    numbers = None if groups is None else pd.factorize(one_per_row(groups, rows, "groups"))[0]
    if not is_classifier(estimator):
        return Examples(features, target_values(y, rows), False, numbers)
    classes, codes = target_classes(y, rows)
    if len(classes) < 2:
        raise InputError("The target y has one class, so there is nothing to learn.")
    # Checked against all the classes, as a fold could not tell a misspelt one from an absent one.
    class_weights(estimator.class_weight, classes, np.bincount(codes))
    examples = Examples(features, classes[codes], True, numbers)
    return replace(examples, cost=_cost_by_pair(estimator.cost, classes))


def _cost_by_pair(
    cost: object, classes: np.ndarray
) -> dict[tuple[Hashable, Hashable], float] | None:
    """A matrix would not suit a fold that lacks a class."""
    if (costs := Costs.parse(cost, classes)) is None or isinstance(cost, Mapping):
        return dict(cost) if isinstance(cost, Mapping) else None
    labels = list(enumerate(classes.tolist()))
    return {(a, b): float(costs[i, j]) for i, a in labels for j, b in labels}


def _times(time: ColumnLike, rows: int) -> pd.Series:
    name = _name(time, "time")
    one_per_row(time, rows, "time")
    schema, cells = Schema.fit(pd.Series(time).to_frame(name))
    if (kind := schema.columns[0].kind) not in ("date", "number") or np.isnan(cells[:, 0]).any():
        raise InputError(f"`time` needs a date or a number in every row, but is of kind {kind!r}.")
    return pd.Series(cells[:, 0], name=name)


def _name(column: object, default: str) -> str:
    name = getattr(column, "name", None)
    return default if name is None or name == "" else str(name)
