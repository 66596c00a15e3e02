"""The sales comparison grid of one prediction: a few training rows, adjusted column by column.

The terminal, the workbook and the pages all show the figures that are rounded here.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from nearkin.neighbors.conformal import USUAL_COVERAGE
from nearkin.neighbors.model import Model
from nearkin.parsing.numbers import Unit
from nearkin.parsing.times import DURATION_FORMATS
from nearkin.report.cases import NOVEL, RowNames, novelty_causes, novelty_sentence
from nearkin.report.figures import SHARES, Rounding, with_unit
from nearkin.report.text import cell_text, counted, percent
from nearkin.table.column import InputColumn
from nearkin.table.number import NumberColumn

SECONDS_A_DAY = 86_400


class Entry(NamedTuple):
    """A comparable's cell in one column."""

    value: str
    difference: str | None  # the subject less this value: "" if no quantity, and None if equal
    adjustment: Decimal


class Line(NamedTuple):
    name: str
    subject: str
    entries: list[Entry]  # one for each comparable
    is_text: bool = False


class Comparable(NamedTuple):
    name: str
    label: str | None  # its class
    target: Decimal
    adjusted: Decimal
    weight: Decimal  # in percent


@dataclass(frozen=True)
class Grid:
    """Its figures add up exactly, and the remainder takes what rounding has left over."""

    subject: str
    target: str
    predicted_class: Hashable
    label: Hashable  # the class whose probability is explained
    rounding: Rounding
    comparables: list[Comparable]
    lines: list[Line]
    mean: Decimal
    prediction: Decimal
    exact: float  # the prediction before rounding
    interval: tuple[Decimal, Decimal] | None
    warning: str | None

    @property
    def remainder(self) -> Decimal:
        return self.prediction - self.mean

    @property
    def measure(self) -> str:
        """What the figures are."""
        return self.target if self.label is None else f"Probability of {cell_text(self.label)}"

    @property
    def summary(self) -> str:
        """The prediction, with how sure it is."""
        if self.label is not None:
            share = f"probability of {cell_text(self.label)}: {percent(self.exact)}"
            return f"{cell_text(self.predicted_class)} ({share})"
        figure = self.rounding.text(self.prediction)
        return f"{figure} ({self.interval_text})" if self.interval else figure

    @property
    def interval_text(self) -> str:
        bounds = " to ".join(map(self.rounding.text, self.interval or ()))
        return f"{USUAL_COVERAGE:.0%} interval {bounds}"

    @property
    def totals(self) -> list[tuple[str, Decimal, bool]]:
        """The last lines: a title, a figure, and whether that is a change."""
        return [
            ("Weighted mean", self.mean, False),
            ("Remainder", self.remainder, True),
            ("Prediction", self.prediction, False),
        ]


@dataclass(frozen=True)
class Comparer:
    model: Model
    names: RowNames  # of the training rows
    target: str
    unit: Unit  # of the target
    k: int
    columns: int | Sequence[str]  # the columns to list, or how many of the most adjusted
    label: Hashable = None  # by default the predicted class

    def grids(
        self, cells: np.ndarray, queries: pd.DataFrame, subjects: Sequence[str], lines: pd.DataFrame
    ) -> Iterator[Grid]:
        """`cells` are those of the `queries`, and `lines` are what the model's `compare` gave."""
        model, raw = self.model, self.model.predict_raw(cells)
        classes = model.decide(raw).tolist() if model.decision else [None] * len(cells)
        bounds, warnings = None, {}
        if model.training.can_leave_out:
            bounds = None if model.decision else model.interval(raw, USUAL_COVERAGE)
            novel = np.flatnonzero(model.novelty(raw) >= NOVEL)
            causes = novelty_causes(model, cells[novel])
            warnings = dict(zip(novel.tolist(), map(novelty_sentence, causes), strict=True))
        # The queries' own labels and texts, as the model keeps none that training lacked.
        values = model.schema.decode(cells) | {
            column.name: queries[column.name].to_numpy(object)
            for column in model.schema.columns
            if column.kind in ("category", "text")
        }
        spread, order = float(model.training.targets.std()), self._by_importance()
        for at, own in lines.groupby("query"):
            targets, prediction = own["target"].to_numpy(), own["prediction"].iloc[0]
            size = max(abs(prediction), np.abs(targets).max() / 10) or spread
            rounding = SHARES if model.decision else Rounding.of(size, spread, self.unit)
            subject = {name: column[at] for name, column in values.items()}
            listed = self._lines(own, cells[at], subject, order, rounding)
            comparables = list(self._comparables(own, listed, rounding))
            mean = sum(c.weight * c.adjusted for c in comparables) / (100 * rounding.factor)
            yield Grid(
                subjects[at],
                cell_text(self.target),
                classes[at],
                classes[at] if self.label is None else self.label,
                rounding,
                comparables,
                listed,
                rounding.round(float(mean)),
                rounding.round(prediction),
                prediction,
                None if bounds is None else _finite_interval(bounds[at], rounding),
                warnings.get(at),
            )

    def _by_importance(self) -> np.ndarray:
        order = np.argsort(-self.model.importances(), kind="stable")
        is_used = np.array([kind != "ignored" for kind in self.model.schema.kinds.values()])
        return order[is_used[order]]

    def _lines(
        self,
        own: pd.DataFrame,
        query: np.ndarray,
        subject: dict[str, object],
        order: np.ndarray,
        rounding: Rounding,
    ) -> list[Line]:
        schema = self.model.schema
        adjustments = own[[f"adjust_{name}" for name in schema.names]].to_numpy()
        if isinstance(self.columns, int):
            sizes = own["weight"].to_numpy() @ np.abs(adjustments[:, order])
            shown = order[np.argsort(-sizes, kind="stable")[: self.columns]].tolist()
        else:
            shown = [schema.names.index(name) for name in self.columns]
        rest = np.delete(adjustments, shown, axis=1).sum(axis=1)
        parts = [rounding.round_parts(row) for row in np.c_[adjustments[:, shown], rest]]
        figures = list(zip(*parts, strict=True))
        cells, lines = self.model.training.cells[own["row"]], []
        for j, changes in zip(shown, figures, strict=False):
            column, ours, theirs = schema.columns[j], query[schema.own[j]], cells[:, schema.own[j]]
            entries = [
                Entry(_value_text(column, value), _difference_text(column, ours, cell), change)
                for value, cell, change in zip(column.decode(theirs), theirs, changes, strict=True)
            ]
            value = _value_text(column, subject[column.name])
            lines.append(Line(cell_text(column.name), value, entries, column.kind == "text"))
        if others := len(set(order.tolist()) - set(shown)) or any(figures[-1]):
            entries = [Entry("", "", change) for change in figures[-1]]
            lines.append(Line(counted(others, "other column"), "", entries))
        return lines

    def _comparables(
        self, own: pd.DataFrame, lines: list[Line], rounding: Rounding
    ) -> Iterator[Comparable]:
        model, weights = self.model, SHARES.round_parts(own["weight"].to_numpy())
        for i, (row, value) in enumerate(zip(own["row"], own["target"], strict=True)):
            label, target = None, rounding.round_fact(value)
            if model.decision:
                label = cell_text(model.decision.classes[int(model.training.targets[row])])
            adjusted = target + sum(line.entries[i].adjustment for line in lines)
            yield Comparable(self.names.text(row), label, target, adjusted, weights[i])


def _finite_interval(bounds: np.ndarray, rounding: Rounding) -> tuple[Decimal, Decimal] | None:
    low, high = bounds
    return (rounding.round(low), rounding.round(high)) if np.isfinite(bounds).all() else None


def _value_text(column: InputColumn, value: object) -> str:
    if pd.isna(value):
        return cell_text(None)
    if isinstance(column, NumberColumn) and isinstance(value, Real):
        return _quantity_text(column, float(value), "")
    return cell_text(value)


def _difference_text(column: InputColumn, ours: float, theirs: float) -> str | None:
    if ours == theirs or (np.isnan(ours) and np.isnan(theirs)):
        return None
    if np.isnan(difference := float(ours) - float(theirs)):
        return ""
    if isinstance(column, NumberColumn):
        # Rounded, as a difference of close numbers ends in the noise of their last bits.
        return _quantity_text(
            column, float(f"{difference:.5g}" if difference % 1 else difference), "+"
        )
    if column.kind == "date" and (days := round(difference / SECONDS_A_DAY)):
        return ("+" if days > 0 else "-") + counted(abs(days), "day")
    return ""


def _quantity_text(column: NumberColumn, value: float, plus: str) -> str:
    sign, size = "-" if value < 0 else plus, abs(value)
    if column.suffix in DURATION_FORMATS:
        return sign + column.spell(np.array([size]))[0]
    # A plain number may be a year or a postcode, which takes no separator.
    is_amount = (plus or any(column.unit) or size >= 1e6) and 1000 <= size < 1e15
    digits = f"{round(size, 2):,}".removesuffix(".0") if is_amount else cell_text(size)
    return cell_text(with_unit(digits, column.unit, sign))
