"""A fitted model: arrays and plain values, and everything that can be asked of them."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from nearkin.errors import InputError
from nearkin.limits import check_result_size
from nearkin.model.blend import Blend
from nearkin.model.copies import Copies
from nearkin.model.decision import Decision
from nearkin.model.explanation import explanation
from nearkin.model.poll import Poll
from nearkin.model.space import Engine, Space
from nearkin.model.training import LEFT_OUT_ROWS, Training
from nearkin.model.vote import Classic
from nearkin.model.yardstick import Yardstick
from nearkin.schema.schema import Schema
from nearkin.search.searcher import without_own_rows
from nearkin.search.threads import thread_count
from nearkin.storage.records import finite, require, within

HARMLESS_COPIES = 0.1  # this share of the rows lowers a coverage of 90% to 87.5% at worst


@dataclass
class Model:
    """Methods that take `cells` want the result of `schema.encode`."""

    schema: Schema
    training: Training
    predictor: Classic | Blend
    decision: Decision | None  # None for a regression
    engine: Engine
    yardstick: Yardstick | None = None  # a classic model measures it when first asked
    about: dict[str, Any] = field(default_factory=dict)  # JSON values, for whoever fitted it

    def check(self) -> None:
        """Refuse parts that do not fit together, as those of a damaged file may not."""
        training = self.training
        training.check_values()
        require(training.cells.shape[1] == len(self.schema.columns), "columns")
        require(training.classes == (len(self.decision.classes) if self.decision else 0), "classes")
        require(self.is_classic or self.yardstick, "yardstick")
        require(self.decision or not self.yardstick or self.yardstick.misses, "intervals")
        for j in np.flatnonzero(self.schema.is_category):
            codes = training.cells[:, j]
            require(within(codes[~np.isnan(codes)], len(self.schema.columns[j].levels)), "levels")
        self.predictor.check(self.schema, training)
        with np.errstate(all="ignore"):
            self._check_ranges()

    def _check_ranges(self) -> None:
        """Refuse values that no fit stores, or that would overflow in a prediction."""
        training, schema = self.training, self.schema
        weights, targets = training.weights, training.targets
        squares = weights @ (1 + (2 * np.abs(targets).max()) ** 2 * (weights > 0))
        require(finite(squares, len(weights) / weights.max()), "row weights and targets")
        require(not training.classes or (targets % 1 == 0).all(), "classes")
        require(len(weights) == 1 or np.ptp(training.groups), "groups")
        thread_count(self.engine.n_jobs)

        # Each column is mapped on its own, so its extremes and a gap stand for all of its cells.
        cells = training.voting_cells
        gaps = np.full(cells.shape[1], np.nan)
        extremes = np.array([np.fmin.reduce(cells), np.fmax.reduce(cells), gaps])
        for j, column in enumerate(schema.columns):
            if column.kind == "date":
                column.decode(extremes[:, j])
        if isinstance(self.predictor, Classic):
            self.predictor.scaling(extremes)
        else:
            prior = self.predictor.calibration.prior
            require(finite([view.per_distance for view in self.predictor.views]), "views")
            require(not self.decision or (prior.min() >= 0 and np.isclose(prior.sum(), 1)), "prior")

        if yardstick := self.yardstick:
            for known in filter(None, [yardstick.reach, yardstick.misses]):
                for line in known.values, known.below:
                    require(finite(line) and (np.diff(line, prepend=0) >= 0).all(), "distribution")
                require(known.below[-1] == 1, "distribution")
            if misses := yardstick.misses:
                widest = 2 * misses.values[-1] * (yardstick.floor + np.ptp(targets))
                require(yardstick.floor >= 0 and finite(widest), "intervals")

    def __getstate__(self) -> dict[str, Any]:
        # Search structures are laid out for one CPU, and are quick to build again.
        return {f.name: getattr(self, f.name) for f in fields(self)}

    @property
    def is_classic(self) -> bool:
        return isinstance(self.predictor, Classic)

    @cached_property
    def spaces(self) -> list[Space]:
        return self.predictor.spaces(self.schema, self.training, self.engine)

    def poll(self, cells: np.ndarray | None) -> Poll:
        """Without cells, the poll of the training rows when left out."""
        if cells is None:
            return self.poll_left_out()
        check_result_size(len(cells), self.training.slots)
        return self.predictor.poll(self.spaces, cells)

    def poll_left_out(self, rows: np.ndarray | slice = slice(None)) -> Poll:
        """Poll training rows, each without its own group."""
        if not isinstance(self.predictor, Classic):
            raise InputError("Only the classic estimators predict their own rows. Pass a table.")
        self.require_other_rows()
        cells = self.training.cells[rows]
        check_result_size(len(cells), self.training.slots)
        return self.predictor.poll(self.spaces, cells, self.training.groups[rows])

    def require_other_rows(self) -> None:
        if not self.training.can_leave_out:
            raise InputError("Leaving out needs other rows, but training had 1 sample or 1 group.")

    def predict(self, cells: np.ndarray | None) -> np.ndarray:
        """Labels or values. Without cells, those of the training rows when left out."""
        if cells is not None:
            return self.conclude(self.poll(cells))
        poll, training = self.poll_left_out(), self.training
        if self.decision is None:
            return self.conclude(poll)
        own = np.where(training.weights > 0, training.targets, -1).astype(np.int64)
        return self.decision.choose(poll.outputs, poll.nearest, own)

    def conclude(self, poll: Poll) -> np.ndarray:
        """The labels or values that a poll comes to."""
        if self.decision is None:
            return poll.outputs[:, 0]
        return self.decision.choose(poll.outputs, poll.nearest)

    def interval(self, poll: Poll, coverage: float) -> np.ndarray:
        if self.decision is not None:
            raise InputError("Intervals are for regressions, and this model predicts classes.")
        if not isinstance(coverage, Real) or not 0 < coverage < 1:
            raise InputError(f"The coverage must be above 0 and below 1, not {coverage!r}.")
        return self._measured().interval(poll, coverage)

    def novelty(self, poll: Poll) -> np.ndarray:
        return self._measured().novelty(poll)

    def explain(self, cells: np.ndarray) -> pd.DataFrame:
        shares = self.predictor.shares(self.spaces, cells)
        outputs = None if self.is_classic else self.poll(cells).outputs
        sites = self.spaces[0].sites
        return explanation(self.schema, self.training, self.decision, sites, shares, outputs)

    def neighbors(self, cells: np.ndarray | None, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The k nearest rows. Without cells, those of each training row but itself."""
        training, space, own = self.training, self.spaces[0], cells is None
        queries = training.cells if cells is None else cells
        if k > (others := len(space.sites.members) - own):
            raise InputError(f"n_neighbors = {k} is more than the {others} rows to choose from.")
        check_result_size(len(queries), k)
        found = space.nearest_rows(queries, k + own)
        return without_own_rows(*found) if own else found

    def importances(self) -> np.ndarray:
        """Each input column's share of the distance; equal shares if none has any."""
        weights = self.predictor.importances(self.schema, self.training)
        return weights / weights.sum() if weights.any() else np.full(len(weights), 1 / len(weights))

    def _measured(self) -> Yardstick:
        if self.yardstick is None:
            copies, model = Copies.of(self.training), self
            distinct = copies.distinct()
            if len(distinct.voters) < (1 - HARMLESS_COPIES) * len(self.training.voters):
                # A new row has no copy among the training rows, so each is left out with its own.
                model = replace(self, training=copies.grouped())
            else:
                distinct = self.training
            rows, importance = distinct.sample(LEFT_OUT_ROWS)
            self.yardstick = Yardstick.of(model.poll_left_out(rows), distinct, rows, importance)
        return self.yardstick
