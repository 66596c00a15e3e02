"""Explanations by column: the grid of adjusted comparables, and each column's part."""

import sys
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from nearkin.neighbors.column_distances import shares_of
from nearkin.neighbors.decision import class_position
from nearkin.neighbors.effects.fit import fit_effects, row_folds
from nearkin.neighbors.effects.model import ALL_ROWS, Effects
from nearkin.utils.blas import single_threaded_blas
from nearkin.utils.errors import InputError
from nearkin.utils.limits import check_result_size
from nearkin.utils.validation import check_k

if TYPE_CHECKING:
    from nearkin.neighbors.model import Model

BATCH_CELLS = 1 << 20
CANDIDATE_CELLS = 200  # about what a query's possible comparables take
DISTANCE_SHARE = 0.05  # a learned metric changes with the seed, so it has little say


class Explainer:
    """Keeps the effects that it has fitted for one model."""

    def __init__(self, model: "Model") -> None:
        self._model = model
        self._effects: dict[int | None, Effects] = {}

    def compare(self, cells: np.ndarray, n_neighbors: int, label: Hashable) -> pd.DataFrame:
        model, schema, training = self._model, self._model.schema, self._model.training
        k = min(check_k(n_neighbors, sys.maxsize, "n_neighbors"), len(training.voters))
        check_result_size(len(cells) * k, len(schema.columns) + 9)
        predictions, labels = self._predictions(cells, label)
        rows = np.empty((len(cells), k), np.int64)
        distances, weights = np.empty(rows.shape), np.empty(rows.shape)
        adjustments = np.empty((*rows.shape, len(schema.columns)))
        for at, effects in self._batches(labels, len(cells), k):
            rows[at], distances[at], weights[at] = self._comparables(effects, cells[at], k)
            adjustments[at] = self._adjustments(effects, cells[at], rows[at])

        targets = training.targets[rows]
        if labels is not None:
            targets = (targets == labels[:, None]).astype(np.float64)
        adjusted = targets + adjustments.sum(axis=2)
        remainders = predictions - np.sum(weights * adjusted, axis=1)
        frame = {
            "query": np.arange(len(cells)).repeat(k),
            "row": rows,
            "id": model.ids[rows],
            "distance": distances,
            "weight": weights,
            "target": targets,
            **{f"adjust_{name}": adjustments[..., j] for j, name in enumerate(schema.names)},
            "adjusted": adjusted,
            "remainder": remainders.repeat(k),
            "prediction": predictions.repeat(k),
        }
        return pd.DataFrame({name: values.ravel() for name, values in frame.items()})

    def explain_columns(self, cells: np.ndarray, label: Hashable) -> pd.DataFrame:
        model, names = self._model, self._model.schema.names
        check_result_size(len(cells), len(names) + 1)
        predictions, labels = self._predictions(cells, label)
        table = np.empty((len(cells), len(names) + 1))
        for queries, effects in self._batches(labels, len(cells), 1):
            parts = effects.parts(model.predictor.with_derived(cells[queries])[0])
            typical = effects.intercepts[ALL_ROWS]
            parts, base = effects.in_target_units(typical, parts), effects.link.inverse(typical)
            # What the effects miss goes to the columns that moved most, or else that matter most.
            rest = (predictions[queries] - base - parts.sum(axis=1))[:, None]
            claims = np.abs(parts) + np.abs(rest) * self._importances
            table[queries, 0] = base
            table[queries, 1:] = parts + rest * shares_of(claims)
        base_name = "base"
        while base_name in names:
            base_name += "_"
        return pd.DataFrame(
            table, columns=["base", *(base_name if n == "base" else n for n in names)]
        )

    def _predictions(
        self, cells: np.ndarray, label: Hashable
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The number to explain for each query, and the position of the class that it is for."""
        model = self._model
        if model.decision is None:
            if label is not None:
                raise InputError("`label` is for classifiers, and this model predicts a number.")
            return model.predict_raw(cells).outputs[:, 0], None
        wanted = None if label is None else class_position(model.decision.classes, label, "label")
        raw = model.predict_raw(cells)
        if wanted is None:
            labels = model.decision.positions(raw.outputs, raw.nearest)
        else:
            labels = np.full(len(cells), wanted)
        return raw.outputs[np.arange(len(cells)), labels], labels

    def _batches(
        self, labels: np.ndarray | None, count: int, rows_each: int
    ) -> Iterator[tuple[np.ndarray, Effects]]:
        """The positions of a few queries at a time, with the effects that explain them."""
        step = max(1, BATCH_CELLS // (rows_each * self._model.schema.width + CANDIDATE_CELLS))
        for label in [None] if labels is None else np.unique(labels).tolist():
            queries = np.arange(count) if labels is None else np.flatnonzero(labels == label)
            for start in range(0, len(queries), step):
                yield queries[start : start + step], self._effects_on(label)

    def _comparables(
        self, effects: Effects, cells: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Their rows, distances and weights, heaviest first.

        A row is never chosen because it agrees with the prediction: the grid would then look far
        surer than the model is.
        """
        predictor, training = self._model.predictor, self._model.training
        distances, rows = predictor.similar_rows(self._model.indexes, cells, k)
        gaps = shares_of(distances)
        if rows.shape[1] > k:
            distinct, of = np.unique(rows, return_inverse=True)
            ours, theirs = (predictor.with_derived(c)[0] for c in (cells, training.cells[distinct]))
            gaps = DISTANCE_SHARE * gaps + shares_of(effects.dissimilarities(ours, theirs, of))
        nearest = np.argsort(gaps, axis=1, kind="stable")[:, :k]
        rows, distances, gaps = (np.take_along_axis(a, nearest, 1) for a in (rows, distances, gaps))
        weights = shares_of(training.weights[rows]) / (shares_of(gaps) + 1 / k) ** 2
        weights = np.maximum(shares_of(weights), np.finfo(float).tiny)
        order = np.argsort(-weights, axis=1, kind="stable")
        rows, distances, weights = (
            np.take_along_axis(a, order, 1) for a in (rows, distances, weights)
        )
        return rows, distances, weights

    def _adjustments(self, effects: Effects, cells: np.ndarray, rows: np.ndarray) -> np.ndarray:
        model, own = self._model, self._model.schema.own
        theirs = model.training.cells[rows]
        queries, others = (
            model.predictor.with_derived(part)[0] for part in (cells, theirs.reshape(rows.size, -1))
        )
        scores, changes = effects.changes(queries, others, self._folds[rows])
        # Equal texts may have coordinates that differ in the last bit.
        ours, theirs = cells[:, None, own], theirs[..., own]
        changes[(ours == theirs) | (np.isnan(ours) & np.isnan(theirs))] = 0
        return effects.in_target_units(scores, changes) + 0.0  # never -0.0

    @cached_property
    def _importances(self) -> np.ndarray:
        return self._model.importances()

    @cached_property
    def _folds(self) -> np.ndarray:
        return row_folds(self._model.training)

    def _effects_on(self, label: int | None) -> Effects:
        model, schema, training = self._model, self._model.schema, self._model.training
        if label == 0 and training.classes == 2:
            return self._effects_on(1).negated()
        if label not in self._effects:
            cells, sources = model.predictor.with_derived(training.cells)
            importances = model.predictor.importances(schema, training)
            about = schema.level_counts[sources], schema.owners[sources], importances[sources]
            with single_threaded_blas():
                self._effects[label] = fit_effects(
                    replace(training, cells=cells), self._folds, *about, label
                )
        return self._effects[label]
