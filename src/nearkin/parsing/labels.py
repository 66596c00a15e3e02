"""Names and labels: which spellings mean the same thing."""

import difflib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain, count, islice

from nearkin.utils.errors import InputError

_SPREADSHEET_ERRORS = {"#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"}
MISSING_WORDS = frozenset(
    {"", "?", "NA", "na", "N/A", "n/a", "N/a", "n.a.", "N.A.", "NaN", "nan", "NAN", "NaT"}
    | {"NULL", "null", "<NA>", "\\N", "#N/A", "#NA"}
    | _SPREADSHEET_ERRORS
)
# Missing among numbers and dates, but possible labels: "+" and "-" are two classes.
MISSING_MARKS = frozenset({"-", "--", "–", "—", ".", "..", "...", ":", "Na", "Nan", "Null"})
GAPS = MISSING_WORDS | MISSING_MARKS
# In a frame, which has nulls of its own, a word such as NA was kept on purpose. These were not.
FRAME_GAPS = frozenset({"", "?", "n.a.", "N.A.", "\\N"} | _SPREADSHEET_ERRORS)

# What makes a spreadsheet take a cell for a formula.
FORMULA_START = re.compile(r"\s*[=+@-]")

_NO_BREAK = re.compile("[\u00a0\u2007\u202f]")
_INTEGER = re.compile(r"([+-]?)0*(\d+)(?:[.,]0*)?")


def tidy(text: str) -> str:
    """Remove the differences that nobody can see: padding, no-break spaces, composed accents."""
    text = text.strip()
    return text if text.isascii() else unicodedata.normalize("NFC", _NO_BREAK.sub(" ", text))


def fold(label: str) -> str:
    """The key that the spellings of one label share."""
    folded = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    return folded.removesuffix(".") or folded


def fold_name(name: str) -> str:
    """The key that the spellings of one column name share: `Body mass` is `body_mass`."""
    return fold(name.replace("_", " "))


def fold_code(label: str) -> str:
    """As `fold`, and 007, 7 and 7.0 are one code, since spreadsheets respell them."""
    if label.startswith("'") and FORMULA_START.match(label[1:]):  # as we write it to a CSV
        label = label[1:]
    integer = _INTEGER.fullmatch(label)
    return integer[1] + integer[2] if integer else fold(label)


def group(spellings: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for spelling in spellings:
        groups[key(spelling)].append(spelling)
    return dict(groups)


def speller(known: Iterable[str], key: Callable[[str], str] = fold_code) -> Callable[[str], str]:
    """A function that respells text as the one known spelling it matches, if there is just one."""
    exact = set(known)
    return partial(_respell, exact, group(exact, key), key)  # a closure could not be pickled


def _respell(
    exact: set[str], groups: dict[str, list[str]], key: Callable[[str], str], text: str
) -> str:
    matches = [] if text in exact else groups.get(key(text), [])
    return matches[0] if len(matches) == 1 else text


def find_name(name: str, names: Sequence[str], source: str) -> str:
    """The column that a user means by `name`."""
    if name in names:
        return name
    groups = group(names, fold_name)
    matches = groups.get(fold_name(name), [])
    if len(matches) == 1:
        return matches[0]
    matches = matches or [
        groups[close][0] for close in difflib.get_close_matches(fold_name(name), groups, n=1)
    ]
    if matches:
        hint = f"Did you mean {' or '.join(map(repr, matches))}?"
    else:
        hint = f"Its columns are {listed(names, 20)}."
    raise InputError(f"{source} has no column {name!r}. {hint}")


def find_names(typed: Iterable[str], names: Sequence[str], source: str) -> list[str]:
    """As `find_name` for each. One that is no column's name may list several, with commas."""
    known = set(map(fold_name, names)) if typed else set()
    lists = ([text] if fold_name(text) in known else text.split(",") for text in typed)
    return [find_name(name, names, source) for parts in lists for name in parts]


def unused_name(name: str, taken: Container[str], first: int = 2) -> str:
    """`name`, or failing that `name_2`, `name_3`, ..."""
    candidates = chain([name], (f"{name}_{copy}" for copy in count(first)))
    return next(candidate for candidate in candidates if candidate not in taken)


def distinct_names(header: Sequence[str]) -> list[str]:
    """Usable column names: a blank one becomes its position, and a repeated one gets a suffix."""
    typed = [" ".join(tidy(cell).split()) for cell in header]
    taken, seen, names = set(typed), Counter[str](), []
    for position, name in enumerate(typed, 1):
        seen[name] += 1
        if not name or seen[name] > 1:
            name = (
                unused_name(name, taken, seen[name]) if name else unused_name(str(position), taken)
            )
        taken.add(name)
        names.append(name)
    return names


def usual_spellings(counts: dict[str, int]) -> dict[str, str]:
    """Map each slip of the keyboard to the label meant. Spellings in real use stay apart."""
    slips = {}
    for spellings in group(counts, fold).values():
        if len(spellings) > 1:
            usual = max(spellings, key=counts.__getitem__)
            rarity = 20 if len(usual) == 1 else 4  # one-letter codes often differ by case alone
            for spelling in spellings:
                own = counts[spelling]
                if own * rarity <= counts[usual] or own == 1 < counts[usual]:
                    slips[spelling] = usual
    return slips


def share_like(word: str, labels: Sequence[str]) -> float:
    """The share of a column's labels that are codes like `word`; 0 if it is plainly a gap."""
    others = [label for label in labels if label not in MISSING_WORDS]
    if word not in ("NA", "na", "NAN") or set(map(str.lower, others)) <= {"yes", "no"}:
        return 0
    codes = [label for label in others if label.isalpha() and label.isupper() == word.isupper()]
    codes = [code for code in codes if code.isupper() or code.islower()]
    share = sum(len(code) == len(word) for code in codes) / len(others)
    # NA, EU, APAC and LATAM are codes too, though of several lengths.
    are_capitals = word == "NA" and len(codes) == len(others) and min(map(len, codes)) >= 2
    if are_capitals and max(map(len, codes)) <= 5 and len(codes) > 1:
        return max(share, 0.5)
    return share if share > 0.5 else 0


def respellings(changes: Mapping[str, str | None]) -> str:
    """For a message: a few of the labels that were read as others, or with None as missing."""
    firsts = islice(changes.items(), 3)
    shown = (f"{quoted(old)} as {quoted(new) if new else 'missing'}" for old, new in firsts)
    return ", ".join(shown) + (f" and {len(changes) - 3:,} more" if len(changes) > 3 else "")


def quoted(text: str, longest: int = 60) -> str:
    """A user's text for a message: short, and with control characters escaped."""
    return repr(text if len(text) <= longest else text[: longest - 3] + "...")


def listed(texts: Sequence[str], most: int = 5) -> str:
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(quoted, texts[:most])) + rest
