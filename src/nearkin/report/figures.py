"""Numbers for people to read: in their units, and rounded so that sums still hold."""

import math
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from nearkin.parsing.numbers import NO_UNIT, PERCENT, Unit
from nearkin.parsing.times import DURATION_FORMATS

PLAIN_EXPONENTS = range(-8, 10)  # outside them, a figure is written as 1.5e+20
NOISE = 1e-10  # a spread below this share of the size may be mere floating-point error


@dataclass(frozen=True)
class Rounding:
    """Figures are decimals, so that what is shown adds up exactly."""

    exponent: int  # of the power of ten that figures are multiples of
    unit: Unit = NO_UNIT
    factor: int = 1  # from a number to its figure

    @classmethod
    def of(cls, size: float, spread: float, unit: Unit) -> "Rounding":
        """Four digits of `size`, or more if it takes them to show three of `spread`."""
        digits = [(size, 4), (spread if spread > NOISE * size else 0, 3)]
        exponents = [math.floor(math.log10(value)) + 1 - n for value, n in digits if value]
        return cls(min(exponents, default=0), NO_UNIT if unit[1] in DURATION_FORMATS else unit)

    def round(self, value: float) -> Decimal:
        return Decimal(round(float(self._steps(value)))).scaleb(self.exponent)

    def round_fact(self, value: float) -> Decimal:
        """A recorded value keeps its whole digits: a sale for 452,345 was not for 452,300."""
        is_coarse = 0 < self.exponent < PLAIN_EXPONENTS.stop
        return Decimal(round(value * self.factor)) if is_coarse else self.round(value)

    def round_parts(self, parts: np.ndarray) -> list[Decimal]:
        """Figures that sum to the rounded sum, by the largest remainder method. Zeros stay."""
        steps = self._steps(parts)
        whole = np.floor(steps)
        whole[np.argsort(whole - steps, kind="stable")[: round((steps - whole).sum())]] += 1
        return [Decimal(int(count)).scaleb(self.exponent) for count in whole]

    def text(self, figure: Decimal, signed: bool = False) -> str:
        if self.exponent in PLAIN_EXPONENTS:
            digits = f"{abs(figure):,.{self.decimals}f}"
        else:
            digits = f"{abs(figure).normalize():e}" if figure else "0"
        return with_unit(digits, self.unit, "-" if figure < 0 else "+" * (signed and figure > 0))

    @property
    def decimals(self) -> int:
        return max(-self.exponent, 0)

    def _steps(self, values: np.ndarray | float) -> np.ndarray:
        return np.multiply(values, self.factor) / 10.0**self.exponent


SHARES = Rounding(-1, PERCENT, 100)


def with_unit(digits: str, unit: Unit, sign: str = "") -> str:
    return f"{sign}{unit[0]}{digits}{unit[1]}"
