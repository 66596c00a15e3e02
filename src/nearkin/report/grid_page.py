"""A printable, self-contained HTML page of grids, for a client."""

import math
from decimal import Decimal
from typing import NamedTuple

from nearkin.report.grid import Grid
from nearkin.report.templates import render

MAX_TICKS = 6


class ChartScale(NamedTuple):
    """The axis of a grid's picture, which holds every figure that is drawn."""

    low: Decimal
    high: Decimal
    ticks: list[Decimal]

    @classmethod
    def of(cls, grid: Grid) -> "ChartScale":
        figures = [grid.prediction, *(grid.interval or ())]
        figures += [figure for c in grid.comparables for figure in (c.target, c.adjusted)]
        least = Decimal(MAX_TICKS).scaleb(grid.rounding.exponent)
        margin = max((max(figures) - min(figures)) / 20, least)
        low, high = min(figures) - margin, max(figures) + margin
        rough = (high - low) / MAX_TICKS
        steps = (Decimal(digit).scaleb(rough.adjusted()) for digit in (1, 2, 5, 10))
        step = next(step for step in steps if step >= rough)
        counts = range(math.ceil(low / step), math.floor(high / step) + 1)
        return cls(low, high, [count * step for count in counts])

    def share(self, figure: Decimal) -> float:
        """How far along the axis the figure lies."""
        return float((figure - self.low) / (self.high - self.low))


def render_grids(grids: list[Grid], training_rows: int) -> str:
    pages = [(grid, ChartScale.of(grid)) for grid in grids]
    return render("grid_page.html", pages=pages, training_rows=training_rows)
