"""What a caller can tell the reader: a user's flags, and the columns that a model needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nearkin.parsing.conventions import Conventions
from nearkin.utils.errors import InputError

WHITESPACE = " "  # as a separator: any run of spaces and tabs
_SEPARATOR_WORDS = {
    "tab": "\t",
    "\\t": "\t",
    "space": WHITESPACE,
    "whitespace": WHITESPACE,
    "comma": ",",
    "semicolon": ";",
}


@dataclass(frozen=True)
class ReadOptions:
    """Settles what a file leaves open. Each field is the command-line flag of the same name.

    Parameters
    ----------
    separator : str, optional
        The character between cells, or "tab" or "space".
    decimal : str, optional
        The decimal mark, "." or ",", of numbers such as 1.234 that could have either.
    encoding : str, optional
        The text encoding, such as utf-8 or cp1252.
    header : bool, optional
        Whether the first row holds the column names (--header, --no-header).
    skip_lines : int, optional
        How many lines stand above the table.
    sheet : str, optional
        The sheet of a workbook, by name or by number from 1.
    day_first : bool, optional
        Whether 01/02/2024 is in February (--day-first) or January (--month-first).
    missing : sequence of str, optional
        Further words that stand for a missing cell.
    keep : sequence of str, optional
        Words, such as NA, that are real labels.
    number : sequence of str, optional
        Columns to read as numbers, in which any other cell counts as missing.
    category : sequence of str, optional
        Columns to read as categories.
    text : sequence of str, optional
        Columns to read as free text, names or titles.
    date : sequence of str, optional
        Columns to read as dates.
    ignore : sequence of str, optional
        Columns to leave out of the features.
    jobs : int, optional
        Threads. Every core by default.
    zero_based : bool, optional
        Whether a LIBSVM file counts from 0 (--zero-based) or from 1 (--one-based). It is for a
        model that was fitted on an array or a sparse matrix.
    """

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_lines: int | None = None
    sheet: str | None = None
    day_first: bool | None = None
    missing: Sequence[str] = ()
    keep: Sequence[str] = ()
    number: Sequence[str] = ()
    category: Sequence[str] = ()
    text: Sequence[str] = ()
    date: Sequence[str] = ()
    ignore: Sequence[str] = ()
    jobs: int | None = None
    zero_based: bool | None = None

    def __post_init__(self) -> None:
        if self.separator is not None:
            separator = _SEPARATOR_WORDS.get(self.separator.lower(), self.separator)
            if len(separator.encode()) != 1 or separator in '"\r\n':
                raise InputError(
                    f"--separator takes one character, 'tab' or 'space', not {self.separator!r}."
                )
            object.__setattr__(self, "separator", separator)
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal takes '.' or ',', not {self.decimal!r}.")
        if both := set(self.keep) & set(self.missing):
            raise InputError(f"{min(both)!r} has both --keep and --missing.")
        if self.skip_lines is not None and self.skip_lines < 0:
            raise InputError(f"--skip-lines takes 0 or more, not {self.skip_lines}.")


@dataclass(frozen=True)
class Expected:
    """The columns that a model needs from a new file.

    Parameters
    ----------
    kinds : mapping
        By column name: its kind. Each must be in the file.
    levels : mapping, optional
        By category column: the labels as the model spells them.
    conventions : dict, optional
        `Table.conventions` of the training file, for what the new file leaves open.
    target : str, optional
        The column that a file without a header may or may not hold.
    by_position : bool, default=False
        Whether the model learned from an array, so that any header with as many names will do.
    reason : str, default="which the model needs"
        Ends the message that names an absent column.
    sparse_width : int, optional
        For a model of sparse input, the width that `Table.matrix` is cut or padded to.
    """

    kinds: Mapping[str, str]
    levels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    conventions: Conventions = field(default_factory=lambda: Conventions())
    target: str | None = None
    by_position: bool = False
    reason: str = "which the model needs"
    sparse_width: int | None = None
