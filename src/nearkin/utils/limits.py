"""Sizes past which nearkin refuses at once, instead of running out of memory later."""

from nearkin.utils.errors import InputError

MAX_COLUMNS = 100_000
MAX_CLASSES = 10_000
MAX_LISTED_CLASSES = 1_000  # in a matrix in JSON
MAX_RESULT_CELLS = 1_000_000_000
MAX_SPARSE_CELLS = 200_000_000  # of a file that omits its zeros or gaps
MAX_NARROW_COLUMNS = 2_000  # a file that omits its zeros stays sparse if it has more


def check_columns(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(
            f"The table has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Is it transposed?"
        )


def check_classes(classes: int) -> None:
    if classes > MAX_CLASSES:
        raise InputError(
            f"The target has {classes:,} classes, and the limit is {MAX_CLASSES:,}. "
            "Is it an identifier, or a number to regress on?"
        )


def check_result_size(queries: int, each: int) -> None:
    if queries * each > MAX_RESULT_CELLS:
        raise InputError(
            f"The result would hold {queries:,} × {each:,} values, and the limit is "
            f"{MAX_RESULT_CELLS:,}. Ask for fewer, or pass the queries in batches."
        )


def check_dense_size(rows: int, columns: int) -> None:
    """For a file that could have stayed sparse."""
    if columns > MAX_COLUMNS or rows * columns > MAX_SPARSE_CELLS:
        raise InputError(
            f"With its zeros, the table would hold {rows:,} × {columns:,} cells, and the limit is "
            f"{MAX_SPARSE_CELLS:,} in at most {MAX_COLUMNS:,} columns. The classic method keeps "
            "it sparse, but --method auto, selection and imputation cannot."
        )


def stays_sparse(rows: int, columns: int) -> bool:
    return columns > MAX_NARROW_COLUMNS or rows * columns > MAX_SPARSE_CELLS


def check_sparse_size(rows: int, columns: int) -> None:
    if rows * columns > MAX_SPARSE_CELLS:
        raise InputError(
            f"With its omitted cells, the table would hold {rows:,} × {columns:,}, and the limit "
            f"is {MAX_SPARSE_CELLS:,} cells. Use fewer rows or columns."
        )
