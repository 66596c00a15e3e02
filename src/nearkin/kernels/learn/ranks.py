"""From the nearest unique rows to ranks, where tied rows are pooled and left-out rows are gone.

Sharing the ranks' weights among tied rows is the same as giving each rank its tie's mean target.
"""

import numpy as np

from nearkin.kernels.jit.compile import inline, kernel, uncounted

TIE = 1e-9  # relative; for distances, decisions and scores alike
CANCELLED = 1e-5  # of a sum, below which what is left of it has too few digits for TIE
# What takes one rank: a row, a whole tie, or a unique row whatever its size and ties.
BY_ROW, BY_TIE, BY_UNIQUE_ROW = range(3)

# Sums over some rows of one class: of their weights, and of what they add to their class's
# output. A regression has one output, and sums the squares of its centred targets too.
ENTRY = np.dtype(
    [("output", "i4"), ("rows", "i4"), ("weight", "f8"), ("value", "f8"), ("square", "f8")],
    align=True,
)
# A unique row's ranges in the members and in the totals.
UNIQUE_ROW = np.dtype(
    [("first", "i8"), ("last", "i8"), ("first_total", "i8"), ("last_total", "i8")], align=True
)
# A rank's tie: its mean mass, its range in the entries, and its range in the unique rows found.
RANK = np.dtype(
    [("distance", "f8"), ("weight", "f8")]
    + [(name, "i4") for name in ("rows", "first", "last", "first_found", "last_found")],
    align=True,
)
# The fields of `UniqueRows`, and the first unique row that counts negatively. Such a row is found
# directly after one that includes its members, and takes them out again.
UniqueRowArrays = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]


@kernel
def collect(
    arrays: UniqueRowArrays,
    found: np.ndarray,  # (queries, width)
    distances: np.ndarray,  # (queries, width)
    left_out: np.ndarray,  # (queries,) the group that may not vote, or -1
    n_outputs: int,
    unit: int,  # what takes one rank
    ranks: np.ndarray,  # (queries, k + 1)
    entries: np.ndarray,  # with room for every query
) -> int:
    """Fill each query's ranks, and count the queries whose last tie may go on past `found`.

    The extra rank holds only the first distance beyond the others: infinity if there is none, and
    NaN if the search was too narrow to tell.
    """
    uniques, totals, members, member_groups, negative = arrays
    k, width = ranks.shape[1] - 1, found.shape[1]
    entry_of = np.empty(n_outputs, np.int64)
    entry_of[:] = -1
    used = unfinished = 0
    no_duplicates, pooled = len(uniques) == len(members) == negative, unit != BY_UNIQUE_ROW
    for query in range(len(found)):
        rank = rows = first_found = 0
        group = left_out[query]
        first, leader, beyond = used, 0.0, np.inf if width >= len(uniques) else np.nan
        for at in range(width + 1):
            if rows and (at == width or not pooled or distances[query, at] > leader * (1 + TIE)):
                used, mass = _average(entries, first, used, rows, entry_of)
                for _ in range(min(rows, k - rank) if unit == BY_ROW else 1):
                    _fill(ranks[query, rank], leader, mass, rows, first, used, first_found, at)
                    rank += 1
                first, rows = used, 0
            if at == width:
                break
            if found[query, at] < 0:  # no other unique row has a distance to this query
                beyond = np.inf
                break
            distance, number = distances[query, at], found[query, at]
            if number >= negative:
                continue
            member = number if no_duplicates else uniques[number].first
            alone = no_duplicates or uniques[number].last == member + 1
            if alone and not rows and rank < k and at + 1 < width:
                # The usual case, in a few steps: a single row that ties with no other.
                if group >= 0 and member_groups[member] == group:
                    continue
                if distances[query, at + 1] > distance * (1 + TIE):
                    entries[used] = members[member]
                    mass = members[member].weight
                    _fill(ranks[query, rank], distance, mass, 1, used, used + 1, at, at + 1)
                    first = used = used + 1
                    rank += 1
                    continue
            end, present = at + 1, 0
            while end < width and found[query, end] >= negative:
                end += 1
            for part in range(at, end):
                unique = uniques[found[query, part]]
                skip_from, skip_to = group_range(member_groups, unique, group)
                count = unique.last - unique.first - (skip_to - skip_from)
                present += count if part == at else -count
            if not present:
                continue
            if rank == k:
                if end < width or negative == len(uniques) or width >= len(uniques):
                    beyond = distance
                break
            if not rows:
                leader, first_found = distance, at
            rows += present
            for part in range(at, end):
                unique, sign = uniques[found[query, part]], 1 if part == at else -1
                skip_from, skip_to = group_range(member_groups, unique, group)
                if end == at + 1 and outweighs(arrays, unique, skip_from, skip_to):
                    for other in range(unique.first, unique.last):
                        if not skip_from <= other < skip_to:
                            used = _add(entries, used, entry_of, members[other], 1)
                    continue
                for total in range(unique.first_total, unique.last_total):
                    used = _add(entries, used, entry_of, totals[total], sign)
                for skipped in range(skip_from, skip_to):
                    used = _add(entries, used, entry_of, members[skipped], -sign)
        for spare in range(rank, k + 1):
            _fill(ranks[query, spare], beyond, 0.0, 0, 0, 0, 0, 0)
        unfinished += np.isnan(beyond)
    return unfinished


@inline
@uncounted
def group_range(groups: np.ndarray, unique: np.record, group: int) -> tuple[int, int]:
    """The unique row's members that belong to the group. They are kept in order of group."""
    if group < 0:
        return 0, 0
    low, high = unique.first, unique.last
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if groups[middle] < group else (low, middle)
    while high < unique.last and groups[high] == group:
        high += 1
    return low, high


@inline
@uncounted
def outweighs(arrays: UniqueRowArrays, unique: np.record, first: int, last: int) -> bool:
    """Whether taking these members from the unique row's totals would leave too few digits."""
    _, totals, members, _, _ = arrays
    taken = whole = 0.0
    for member in range(first, last):
        taken += members[member].weight
    for total in range(unique.first_total, unique.last_total if taken else 0):
        whole += totals[total].weight
    return whole - taken < CANCELLED * whole


@inline
def _add(entries: np.ndarray, used: int, entry_of: np.ndarray, part: np.record, sign: int) -> int:
    if entry_of[part.output] < 0:
        entries[used] = part
        entry_of[part.output] = used
        return used + 1
    entry = entries[entry_of[part.output]]
    entry.rows += sign * part.rows
    entry.weight += sign * part.weight
    entry.value += sign * part.value
    entry.square += sign * part.square
    return used


@inline
def _average(
    entries: np.ndarray, first: int, last: int, rows: int, entry_of: np.ndarray
) -> tuple[int, float]:
    """Turn a tie's sums into means, dropping classes that were wholly left out."""
    kept, mass, share = first, 0.0, 1 / rows
    for at in range(first, last):
        entry = entries[at]
        entry_of[entry.output] = -1
        if entry.rows:
            mass += entry.weight * share
            entry.value *= share
            entry.square *= share
            if kept < at:
                entries[kept] = entry
            kept += 1
    return kept, mass


@inline
def _fill(
    rank: np.record,
    distance: float,
    mass: float,
    rows: int,
    first: int,
    last: int,
    first_found: int,
    last_found: int,
) -> None:
    rank.distance, rank.weight, rank.rows = distance, mass, rows
    rank.first, rank.last, rank.first_found, rank.last_found = first, last, first_found, last_found
