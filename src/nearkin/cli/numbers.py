"""What every flag takes for a whole number. `--help` imports this, so it imports nothing heavy."""

from decimal import Decimal


def whole_number(text: str) -> int:
    """`3`, `3.0` or `1e3`. A fraction, or a number that no count could reach, is a ValueError."""
    if not abs(float(text)) < 2**63 or (exact := Decimal(text)) != int(exact):
        raise ValueError(text)
    return int(exact)
