"""The flags that several commands share. `--help` imports this, so it imports nothing heavy."""

from dataclasses import asdict, dataclass, field
from typing import Annotated, Literal

from cyclopts import Group, Parameter

from nearkin.files.options import ReadOptions
from nearkin.utils.errors import InputError

OPTIONS = Group("Options", sort_key=1)
LEARNING = Group("Learning", sort_key=2)
CLASSIC = Group("Classic method", sort_key=3)
READING = Group("Reading", sort_key=4)


def _not_a_flag(_: object, path: str | None) -> None:
    if path and path.startswith("-") and path != "-":
        raise InputError(f"{path} is no option of this command, and a file was expected there.")


FILE = Parameter(allow_leading_hyphen=True, validator=_not_a_flag)  # - is a standard stream

Data = Annotated[
    str,
    FILE,
    Parameter(
        help="A table: CSV, Excel, Parquet, JSON, Stata, ARFF or LIBSVM; - is standard input.",
    ),
]
ModelFile = Annotated[str, Parameter(help="A model that `nearkin fit` saved.")]
Target = Annotated[str, Parameter(alias="-t", metavar="COL", help="The column to predict.")]
IdColumn = Annotated[
    str | None, Parameter(metavar="COL", help="The column that names each row. It is no feature.")
]
TableOutput = Annotated[
    str | None,
    FILE,
    Parameter(
        alias="-o",
        metavar="OUT",
        help="A .csv, .tsv, .csv.gz, .xlsx or .parquet file, instead of CSV on standard output.",
    ),
]
Json = Annotated[bool, Parameter(help="Print one JSON object instead of tables.")]
Jobs = Annotated[
    int | None, Parameter(alias="--n-jobs", metavar="N", help="Threads. Every core by default.")
]
Columns = Annotated[list[str], Parameter(metavar="COL")]
ShownColumns = Annotated[list[str] | None, Parameter(metavar="N|COL,COL")]
RowId = Annotated[
    str | None,
    Parameter(
        metavar="VALUE",
        allow_leading_hyphen=True,
        help="The row of DATA that has this value in the model's id column.",
    ),
]
Words = Annotated[list[str], Parameter(allow_leading_hyphen=True)]


@Parameter(name="*", group=READING)
@dataclass(frozen=True, kw_only=True)
class SpellingFlags:
    """How a file is written.

    Parameters
    ----------
    separator
        The character between cells, or tab or space.
    decimal
        The decimal mark, . or , of numbers such as 1.234 that could have either.
    encoding
        The text encoding, such as utf-8 or cp1252.
    header
        Whether the first row holds the column names.
    skip_lines
        How many lines stand above the table.
    sheet
        The sheet of a workbook, by name or by number from 1.
    day_first
        Whether 01/02/2024 is in February or in January.
    zero_based
        Whether a LIBSVM file counts from 0 or from 1, for a model that was fitted in Python.
    missing
        A further word that stands for a missing cell. Repeatable.
    keep
        A word, such as NA, that is a real label. Repeatable.
    number
        Read this column as numbers, and any other cell in it as missing. Repeatable.
    """

    separator: Annotated[str | None, Parameter(alias="--sep", metavar="CHAR")] = None
    decimal: Annotated[str | None, Parameter(metavar="CHAR")] = None
    encoding: Annotated[str | None, Parameter(metavar="NAME")] = None
    header: Annotated[bool | None, Parameter(negative="--no-header")] = None
    skip_lines: Annotated[int | None, Parameter(metavar="N")] = None
    sheet: Annotated[str | None, Parameter(metavar="NAME")] = None
    day_first: Annotated[bool | None, Parameter(negative="--month-first")] = None
    zero_based: Annotated[bool | None, Parameter(negative="--one-based")] = None
    missing: Annotated[Words, Parameter(metavar="WORD")] = field(default_factory=list)
    keep: Annotated[Words, Parameter(metavar="WORD")] = field(default_factory=list)
    number: Columns = field(default_factory=list)

    @property
    def options(self) -> ReadOptions:
        return ReadOptions(**asdict(self))


@Parameter(name="*", group=READING)
@dataclass(frozen=True, kw_only=True)
class ReadingFlags(SpellingFlags):
    """How a file is written, and what its columns hold.

    Parameters
    ----------
    category
        Read this column as categories. Repeatable.
    text
        Read this column as free text, names or titles. Repeatable.
    date
        Read this column as dates. Repeatable.
    ignore
        Leave this column out of the features. Repeatable.
    """

    category: Annotated[Columns, Parameter(alias="--categorical")] = field(default_factory=list)
    text: Columns = field(default_factory=list)
    date: Columns = field(default_factory=list)
    ignore: Columns = field(default_factory=list)


@Parameter(name="*", group=LEARNING)
@dataclass(frozen=True, kw_only=True)
class GoalFlags:
    """What is to be learned.

    Parameters
    ----------
    task
        classification or regression. By default, text and up to 10 whole numbers are classes.
    cost
        What one kind of mistake costs; the others cost 1. Repeatable.
    class_weight
        balanced, or CLASS=WEIGHT. Repeatable.
    group
        Rows that share this column's value, such as one patient's visits, are left out together.
    """

    task: Annotated[str | None, Parameter(metavar="TASK")] = None
    cost: Annotated[Words, Parameter(metavar="TRUE:PREDICTED=COST")] = field(default_factory=list)
    class_weight: Annotated[Words, Parameter(metavar="WEIGHT")] = field(default_factory=list)
    group: Annotated[str | None, Parameter(metavar="COL")] = None


@Parameter(name="*", group=LEARNING)
@dataclass(frozen=True, kw_only=True)
class MethodFlags:
    """How it is to be learned.

    Parameters
    ----------
    method
        auto, the default, learns the metric too. Any classic flag implies classic, and so does
        a wide LIBSVM or sparse ARFF file.
    select
        Choose the features first, by greedy selection.
    patience
        Stop selecting after this many steps without a gain (3).
    max_features
        Select at most this many features.
    seed
        Seeds the folds and the auto method.
    """

    method: Literal["auto", "classic"] | None = None
    select: bool = False
    patience: Annotated[int | None, Parameter(metavar="D")] = None
    max_features: Annotated[int | None, Parameter(metavar="N")] = None
    seed: Annotated[int, Parameter(alias="--random-state", metavar="N")] = 0


@Parameter(name="*", group=CLASSIC)
@dataclass(frozen=True, kw_only=True)
class DistanceFlags:
    """How the classic method measures rows.

    Parameters
    ----------
    metric
        euclidean (the default), manhattan, chebyshev, minkowski, cosine, hamming, gower, jaccard,
        mahalanobis or haversine (latitude and longitude, in radians).
    p
        The power of the minkowski metric.
    scale
        standard (the default), minmax, robust or none (the default for LIBSVM and sparse ARFF).
    feature_weights
        COL=WEIGHT, which is repeatable, or learn if there is a target.
    algorithm
        auto, brute or kd_tree. It never changes a result.
    """

    metric: Annotated[str | None, Parameter(metavar="NAME")] = None
    p: Annotated[float | None, Parameter(alias="-p", metavar="P")] = None
    scale: Annotated[str | None, Parameter(metavar="NAME")] = None
    feature_weights: Annotated[Words, Parameter(metavar="WEIGHT")] = field(default_factory=list)
    algorithm: Annotated[str | None, Parameter(metavar="NAME")] = None


@Parameter(name="*", group=CLASSIC)
@dataclass(frozen=True, kw_only=True)
class OutlierDistanceFlags(DistanceFlags):
    """How the outlier detector measures rows.

    Parameters
    ----------
    metric
        manhattan (the default), or any other of the classic method's.
    scale
        quantile (the default), standard, minmax, robust or none.
    feature_weights
        COL=WEIGHT. Repeatable.
    """


@Parameter(name="*", group=CLASSIC)
@dataclass(frozen=True, kw_only=True)
class ClassicFlags(DistanceFlags):
    """The parameters of the classic estimators.

    Parameters
    ----------
    n_neighbors
        k. Like -q, --weights and --metric, it takes a value, candidates such as 1,3,5, or auto.
    radius
        In place of -k, all rows up to this scaled distance vote. It may be a list of candidates.
    weights
        geometric (the default), uniform, distance, distance_squared, triangular, epanechnikov or
        gaussian.
    q
        The ratio of the geometric weights.
    criterion
        What leave-one-out minimises: squared (the default), error or absolute.
    decision
        expected_cost (the default), or vote for the heaviest class whatever the costs.
    """

    n_neighbors: Annotated[str | None, Parameter(alias="-k", metavar="K")] = None
    radius: Annotated[str | None, Parameter(metavar="R")] = None
    weights: Annotated[str | None, Parameter(metavar="NAME")] = None
    q: Annotated[str | None, Parameter(alias="-q", metavar="Q")] = None
    criterion: Annotated[str | None, Parameter(metavar="NAME")] = None
    decision: Annotated[str | None, Parameter(metavar="NAME")] = None


NO_SPELLING, NO_READING = SpellingFlags(), ReadingFlags()
NO_GOAL, NO_METHOD, NO_DISTANCE, NO_CLASSIC = (
    GoalFlags(),
    MethodFlags(),
    DistanceFlags(),
    ClassicFlags(),
)
NO_OUTLIER_DISTANCE = OutlierDistanceFlags()
