"""The rules that read text cells as values, which files and frames share."""

from typing import Literal

# The key in a frame's `attrs` for columns that stay numbers, though named and valued like dates.
PLAIN_NUMBERS = "nearkin_plain_numbers"
# The key for the time zone, by name, of each column whose dates show no zone but are in UTC.
ZONES = "nearkin_zones"

Kind = Literal["number", "date", "time", "category", "text", "ignored"]
