"""Explanations by column: the grid of adjusted comparables, and each column's part."""

import sys
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import logit

from nearkin.neighbors.column_distances import shares_of
from nearkin.neighbors.copies import Copies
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
STACKING_ROWS = 2_000
MIN_MODEL_SHARE = 0.25  # a smaller one is not worth two predictions for each comparable
MAX_STRETCH = 0.9  # of an adjustment's size, so that it keeps its sign
MIN_CHANCE = 1e-9  # keeps log-odds finite


class Explainer:
    """Keeps the effects that it has fitted for one model."""

    def __init__(self, model: "Model") -> None:
        self._model = model
        self._effects: dict[int | None, Effects] = {}
        self._model_shares: dict[int, float] = {}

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
            output = 0 if labels is None else labels[at[0]]
            adjustments[at] = self._adjustments(effects, cells[at], rows[at], output)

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
        width = self._model.schema.width + self._model.training.classes
        step = max(1, BATCH_CELLS // (rows_each * width + CANDIDATE_CELLS))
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

    def _adjustments(
        self, effects: Effects, cells: np.ndarray, rows: np.ndarray, output: int
    ) -> np.ndarray:
        """The effects, drawn toward the change in the model's own output from row to query."""
        model, own = self._model, self._model.schema.own
        theirs = model.training.cells[rows]
        queries, others = (
            model.predictor.with_derived(part)[0] for part in (cells, theirs.reshape(rows.size, -1))
        )
        scores, changes = effects.changes(queries, others, self._folds[rows])
        # Equal texts may have coordinates that differ in the last bit.
        ours, theirs = cells[:, None, own], theirs[..., own]
        changes[(ours == theirs) | (np.isnan(ours) & np.isnan(theirs))] = 0
        parts = effects.in_target_units(scores, changes)
        if share := self._model_share(effects, output):
            start, end = self._left_out(rows, output), self._without(rows, cells, output)
            scaled = parts
            if model.decision:  # the same odds move a probability less where it is nearly certain
                middle = np.clip((start + end) / 2, MIN_CHANCE, 1 - MIN_CHANCE)
                scaled = effects.in_target_units(logit(middle) - changes.sum(axis=2) / 2, changes)
            parts = parts + share * (_summing_to(end - start, scaled) - parts)
        return parts + 0.0  # never -0.0

    def _model_share(self, effects: Effects, output: int) -> float:
        """How far to draw the adjustments: all the way, unless the effects predict better."""
        if output not in self._model_shares:
            # The stacking weight is a half where the two have equal squared errors.
            share = min(2 * self._stacking_weight(effects, output), 1.0)
            self._model_shares[output] = share if share >= MIN_MODEL_SHARE else 0.0
        return self._model_shares[output]

    def _stacking_weight(self, effects: Effects, output: int) -> float:
        """The model's, in the blend with the effects that best predicts rows that are left out."""
        model, training = self._model, self._model.training
        if not self._with_copies_grouped.training.can_leave_out:
            return 0.0
        rows, weights = training.sample(STACKING_ROWS)
        cells, targets = (
            model.predictor.with_derived(training.cells[rows])[0],
            training.targets[rows],
        )
        scores = effects.changes(cells, cells, self._folds[rows, None])[0][:, 0]
        additive = effects.link.inverse(np.clip(scores, *effects.score_range))
        gains = self._left_out(rows, output) - additive
        errors = (targets == output if model.decision else targets) - additive
        if not (unit := np.abs(gains).max()):
            return 0.0
        gains, errors = gains / unit, errors / unit
        return float(weights @ (gains * errors) / (weights @ gains**2 or 1))

    def _left_out(self, rows: np.ndarray, output: int) -> np.ndarray:
        """The output for each row, without that row."""
        model, (distinct, of) = self._with_copies_grouped, np.unique(rows, return_inverse=True)
        return model.predictor.predict_rows(model.indexes, model.training, distinct).outputs[
            of, output
        ]

    def _without(self, rows: np.ndarray, cells: np.ndarray, output: int) -> np.ndarray:
        """The output for each query, without each of its rows in turn."""
        model = self._with_copies_grouped
        groups = model.training.groups[rows]
        return model.predictor.outputs_without(model.indexes, cells, groups)[..., output]

    @cached_property
    def _with_copies_grouped(self) -> "Model":
        """A row's copy would bring its target back in."""
        model = self._model
        training = Copies.of(model.training).grouped()
        if np.array_equal(training.groups, model.training.groups):
            return model
        return replace(model, training=training)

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


def _summing_to(totals: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """As near to the totals as the parts get if each moves by the same share of its size."""
    sizes = np.abs(parts)
    most = MAX_STRETCH * sizes.sum(axis=-1)
    return parts + np.clip(totals - parts.sum(axis=-1), -most, most)[..., None] * shares_of(sizes)
