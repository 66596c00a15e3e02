"""How a training file spells things. A model keeps this, to read new files alike."""

from typing import Literal, TypedDict

ByColumn = Literal["unit", "column_decimal", "largest", "day_first", "middle_year", "zone"]


class Conventions(TypedDict, total=False):
    """JSON values. A key is absent where nothing is known."""

    columns: list[str]
    header: bool
    separator: str | None
    encoding: str
    decimal: str | None
    evident_decimal: str | None  # the mark that the first rows show, whatever a flag said
    missing: list[str]  # the user's own words for a gap
    keep: list[str]  # the words that the user says are labels
    lenient: list[str]  # the columns whose stray cells count as missing
    # Of a file that is kept sparse:
    first_index: int  # that of LIBSVM's first column
    attributes: str  # the names of ARFF's columns, one on each line
    # By column:
    unit: dict[str, list[str]]  # the text before and after a number
    column_decimal: dict[str, str | None]
    largest: dict[str, float]  # in absolute value, which shows whether 15% is 15 or 0.15
    day_first: dict[str, bool | None]
    middle_year: dict[str, int | None]  # two-digit years lie within 50 of it
    zone: dict[str, str | None]
