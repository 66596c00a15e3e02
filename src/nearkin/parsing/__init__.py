"""The rules that read text cells as values, which files and frames share."""

from typing import Literal

Kind = Literal["number", "date", "time", "category", "text", "ignored"]
