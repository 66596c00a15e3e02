"""A classic model of several targets, which share each search and each vote's weights."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NoReturn

import numpy as np
import pandas as pd

from nearkin.classic.predictor import ClassicPredictor
from nearkin.kernels.learn.targets import tally_targets
from nearkin.neighbors.conformal import ConformalScores, check_coverage
from nearkin.neighbors.decision import Decisions, joined_labels
from nearkin.neighbors.explain import explanation
from nearkin.neighbors.model import Model
from nearkin.neighbors.out_of_range import with_label
from nearkin.neighbors.prediction import Outputs, RawPrediction
from nearkin.neighbors.problem import Problem
from nearkin.neighbors.ranking import RankedNeighbors, Result
from nearkin.neighbors.target_sums import NO_CODES, NO_VALUES, TargetSums
from nearkin.neighbors.training import LEFT_OUT_ROWS
from nearkin.table.schema import find_columns
from nearkin.utils.errors import InputError
from nearkin.utils.limits import check_result_size
from nearkin.utils.validation import require

MAX_LEFT_OUT_CELLS = 1 << 21  # predictions of the training rows that are held at once


@dataclass
class MultiTargetModel(Model[ClassicPredictor]):
    """Where a method takes `cells`, None is the training rows, each left out with its group."""

    def _check_targets(self) -> None:
        targets, decision = self.training.targets, self.decision
        require(targets.shape[1:] == (len(self.target_names),) and targets.shape[1] > 1, "targets")
        require(isinstance(self.predictor, ClassicPredictor) and not self.conformal, "targets")
        require(targets.dtype == (np.int32 if decision else np.float64), "targets")
        if decision:
            require(isinstance(decision, Decisions), "classes")
            ends = self._sums.first_outputs
            require(len(ends) == targets.shape[1] + 1, "classes")
            require(((ends[:-1] <= targets) & (targets < ends[1:])).all(), "classes")

    def for_target(self, target: Hashable) -> Model[ClassicPredictor]:
        """The model of one target, given by name or position, with the same vote."""
        found = find_columns(target, self.target_names, "target")
        if len(found) != 1:
            raise InputError(f"`target` must name one of {self.target_names}, not {target!r}.")
        return self._only(found[0])

    def _only(self, target: int) -> Model[ClassicPredictor]:
        one = Problem(self.schema, self.training, self.decision).for_target(target)
        return Model(
            self.schema,
            one.training,
            self.predictor,
            one.decision,
            self.search_options,
            provenance=replace(self.provenance, target=self.target_names[target]),
            out_of_range=self.out_of_range and self.out_of_range.for_target(target),
        ).with_ids(self.row_ids)

    def predict(self, cells: np.ndarray | None) -> np.ndarray:
        """Labels or values, as (queries, targets)."""
        if self.decision is None:
            return self._outputs(cells)
        chosen = np.empty((self._count(cells, self._sums.count), self._sums.count), np.int32)
        self._tally(cells, NO_VALUES, chosen)
        labels = self.decision.classes.take(chosen)
        if self.out_of_range is None:
            return labels
        self.out_of_range.allow(outside := chosen[:, 0] < 0)
        if self.out_of_range.label is None:
            return labels
        columns = [
            with_label(labels[:, j], outside, label) for j, (label, _) in enumerate(self._outliers)
        ]
        return np.ascontiguousarray(joined_labels(columns).reshape(len(columns), -1).T)

    def probabilities(self, cells: np.ndarray | None) -> list[np.ndarray]:
        """For each target, its classes' shares."""
        return np.split(self._outputs(cells), self._sums.first_outputs[1:-1], axis=1)

    def intervals(self, cells: np.ndarray | None, coverage: float) -> np.ndarray:
        """The bounds, as (queries, targets, 2)."""
        check_coverage(coverage)
        raws = self._raw_votes(cells, range(self._sums.count))
        if self.out_of_range:
            self.out_of_range.allow(raws[0].is_empty)
        self._measure_together()
        bounds = [self._scores(j).interval(raw, coverage) for j, raw in enumerate(raws)]
        return np.stack(bounds, axis=1)

    def raw_vote(self, cells: np.ndarray | None) -> RawPrediction:
        """The first target's, whose distances are those of all."""
        return self._raw_votes(cells, range(1))[0]

    def _measured(self, left_out: RawPrediction | None = None) -> ConformalScores:
        return self._scores(0)

    def explain(self, cells: np.ndarray) -> pd.DataFrame:
        """With a column `target_NAME` for each target, in place of `target`."""
        shares, uniques = self._contributions(cells)[0], self.indexes[0].uniques
        plain = replace(self.training, targets=self.training.weights, classes=0)
        frame = explanation(self.schema, plain, self.ids, None, uniques, shares)
        check_result_size(len(frame), self._sums.count)
        targets, named = self.training.targets[frame["row"]], {}
        for j, name in enumerate(self.target_names):
            name = f"target_{name}"
            while name in frame or name in named:
                name += "_"
            named[name] = targets[:, j]
            if isinstance(self.decision, Decisions):
                named[name] = self.decision.labels[j][targets[:, j] - self._sums.first_outputs[j]]
        at = list(frame).index("target")
        return pd.concat([frame.iloc[:, :at], pd.DataFrame(named), frame.iloc[:, at + 1 :]], axis=1)

    def predict_raw(self, cells: np.ndarray | None) -> NoReturn:
        self.require_one_target("This")

    def require_one_target(self, subject: str) -> NoReturn:
        raise InputError(
            f"{subject} needs a model of one target, and this one has {len(self.target_names)}. "
            f"In Python, model.for_target({self.target_names[0]!r}) gives one."
        )

    @cached_property
    def _sums(self) -> TargetSums:
        return TargetSums(self.training, self.decision)

    @cached_property
    def _measured_targets(self) -> dict[int, ConformalScores]:
        return {}

    def _measure_together(self) -> None:
        """Measure every target from one search, unless their own samples are far fewer rows."""
        rows, count = len(self.training.cells), self._sums.count
        if len(self._measured_targets) == count or len(self.training.voters) < rows:
            return
        if 2 * rows <= count * LEFT_OUT_ROWS and rows * count <= MAX_LEFT_OUT_CELLS:
            for target, raw in enumerate(self._raw_votes(None, range(count))):
                self._measured_targets[target] = self._only(target)._measured(raw)

    def _scores(self, target: int) -> ConformalScores:
        """Each target is measured apart, since rows may be copies for one and not for another."""
        if target not in self._measured_targets:
            self._measured_targets[target] = self._only(target)._measured()
        return self._measured_targets[target]

    @cached_property
    def _outliers(self) -> list[tuple[object, np.ndarray]]:
        """For each target, the label and the outputs of a query with no row in range."""
        found = []
        for model in map(self._only, range(self._sums.count)):
            assert model.out_of_range
            rule, parts = model.out_of_range, (model.training, model.decision)
            found.append((rule.resolved(*parts), rule.outputs(*parts)))
        return found

    def _count(self, cells: np.ndarray | None, each: int) -> int:
        count = len(self.training.cells if cells is None else cells)
        check_result_size(count, each)
        return count

    def _map(
        self, visit: Callable[[RankedNeighbors], Result], cells: np.ndarray | None
    ) -> list[Result]:
        extent, training = self.predictor.vote.extent, self.training
        if cells is not None:
            return self.indexes[0].map_ranks(visit, cells, extent)
        self.require_other_rows()
        return self.indexes[0].map_ranks(visit, training.cells, extent, training.groups)

    def _outputs(self, cells: np.ndarray | None) -> np.ndarray:
        outputs = np.empty((self._count(cells, self._sums.n_outputs), self._sums.n_outputs))
        self._tally(cells, outputs, NO_CODES)
        if self.out_of_range:
            self.out_of_range.allow(outside := np.isnan(outputs[:, 0]))
            if outside.any():
                outputs[outside] = np.concatenate([own for _, own in self._outliers])
        return outputs

    def _tally(self, cells: np.ndarray | None, outputs: np.ndarray, chosen: np.ndarray) -> None:
        """Fill whichever of the two is not empty."""
        sums, training, own = self._sums, self.training, NO_CODES
        sizes = self.decision.sizes if self.decision else np.empty(0, np.int64)
        if cells is None and chosen.size:
            own = np.where(training.weights[:, None] > 0, training.targets, np.int32(-1))

        def visit(ranked: RankedNeighbors) -> None:
            votes = *sums.arguments(ranked), self.predictor.vote.weights(ranked), ranked.queries
            scratch = sums.pool(), *np.empty((2, sums.n_outputs))
            tally_targets(*votes, sizes, own, *scratch, outputs, chosen)

        self._map(visit, cells)

    def _raw_votes(self, cells: np.ndarray | None, targets: range) -> list[RawPrediction]:
        sums, vote = self._sums, self.predictor.vote
        count = self._count(cells, int(sums.first_outputs[targets.stop]))

        def visit(ranked: RankedNeighbors) -> list[tuple[np.ndarray, RawPrediction]]:
            return [
                vote.count(sums.of_target(ranked, j), Outputs(sums.widths[j], sums.centres[j]))
                for j in targets
            ]

        blocks = self._map(visit, cells)
        return [
            RawPrediction.assemble([block[j] for block in blocks], count, sums.widths[j])
            for j in targets
        ]
