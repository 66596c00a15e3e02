"""`NearestNeighbors` on names with a typo, and `KNeighborsTransformer` against scikit-learn's."""

import string

import numpy as np
import pandas as pd
from sklearn import neighbors
from tables import data_folder
from timing import THREADS, best_time, duration, timed

import nearkin

TYPOS = 2000


def with_typo(name: str, rng: np.random.Generator) -> str:
    """One character dropped, replaced, added, or swapped with the next."""
    at, letter = rng.integers(len(name) - 1), rng.choice(list(string.ascii_lowercase))
    edits = "", letter, letter + name[at], name[at + 1] + name[at]
    edit = rng.integers(len(edits))
    return name[:at] + edits[edit] + name[at + 1 + (edit == 3) :]


def name_lists(rng: np.random.Generator) -> dict[str, pd.Series]:
    field = data_folder() / "field"
    reviews = " ".join(pd.read_csv(field / "app-reviews.csv.gz")["reviewText"][:8000])
    words = pd.Series(reviews.title().split()).drop_duplicates()
    words = words[words.str.fullmatch("[A-Za-z]{4,9}")].to_numpy()
    first, last = (rng.choice(rng.choice(words, count, False), 50_000) for count in (300, 3000))
    syllables = [one + other for one in "bdfgklmnprstvz" for other in "aeiou"]
    coined = ["".join(rng.choice(syllables, rng.integers(3, 6))) for _ in range(20_000)]
    return {
        "game titles": pd.read_csv(field / "game-sales.csv.gz")["Name"].dropna(),
        "pairs of words, as first and last names": pd.Series(first + " " + last),
        "single words of three to five syllables": pd.Series(coined),
    }


def main() -> None:
    rng = np.random.default_rng(0)
    for what, names in name_lists(rng).items():
        wanted = rng.choice(names[names.str.len() > 1].unique(), TYPOS, replace=False)
        search = nearkin.NearestNeighbors(1).fit(names)
        rows = search.kneighbors([with_typo(name, rng) for name in wanted], return_distance=False)
        found = np.mean(names.to_numpy()[rows[:, 0]] == wanted)
        print(f"{len(names):,} {what}, {names.nunique():,} distinct: {found:.1%} found first")

    rows = rng.normal(size=(100_000, 50))
    transformer = nearkin.KNeighborsTransformer(scale=None, n_jobs=THREADS)
    ours, graph = best_time(lambda: transformer.fit_transform(rows))
    peer = neighbors.KNeighborsTransformer(n_jobs=THREADS)
    theirs, expected = timed(lambda: peer.fit_transform(rows))
    equal = np.array_equal(graph.indices, expected.indices)
    print(
        f"The graph of 100,000 × 50: {duration(ours)}, {theirs / ours:.1f}× scikit-learn's speed. "
        f"Same rows: {equal}; distances within {np.abs(graph.data - expected.data).max():.0e}"
    )


if __name__ == "__main__":
    main()
