"""The rules that read text cells as values, which files and frames share."""

from typing import Literal

# The key in a frame's `attrs` for columns that stay numbers, though named and valued like dates.
PLAIN_NUMBERS = "nearkin_plain_numbers"

Kind = Literal["number", "date", "time", "category", "text", "ignored"]
