"""The classic method, written slowly and plainly. It imports nothing from the package."""

import math
import statistics

import numpy as np

TIE = 1e-9


def is_missing(cell):
    return cell is None or cell != cell


def fit_column(values, is_category, scale):
    """A function from a cell to its features, which are numbers or wrapped levels."""
    if is_category:
        levels = {None if is_missing(value) else value for value in values}
        return lambda cell: [(None if is_missing(cell) else cell,)] if len(levels) > 1 else []
    seen = [float(value) for value in values if not is_missing(value)]
    if not seen:
        return lambda cell: []
    centre = statistics.median(seen) if scale == "robust" else statistics.fmean(seen)
    offset, spread = {
        None: (0, 1),
        "standard": (centre, statistics.pstdev(seen)),
        "minmax": (min(seen), max(seen) - min(seen)),
        "robust": (centre, np.ptp(np.percentile(seen, [25, 75])) or statistics.pstdev(seen)),
    }[scale]

    def features(cell):
        scaled = (
            [((centre if is_missing(cell) else cell) - offset) / spread]
            if len(set(seen)) > 1
            else []
        )
        flagged = (len(values) - len(seen)) / len(values) > 0.02
        return scaled + [float(is_missing(cell))] * flagged

    return features


def distance_function(
    rows, categories=(), scale="standard", metric="euclidean", p=None, weights=None
):
    width = len(rows[0])
    weights = [1] * width if weights is None else weights
    scale = "minmax" if metric == "gower" else scale
    columns = [fit_column([row[j] for row in rows], j in categories, scale) for j in range(width)]
    levels = {j: {(None,), *((row[j],) for row in rows)} for j in categories}

    def gower(a, b):
        """The weighted mean over the shared columns, times the mean of all the weights."""
        total = shared = 0
        for column, weight, one, other in zip(columns, weights, a, b, strict=True):
            if not is_missing(one) and not is_missing(other):
                shared += weight
                for x, y in zip(column(one), column(other), strict=True):
                    total += weight * (x != y if isinstance(x, tuple) else abs(x - y))
        return (total / shared if shared else 1) * statistics.fmean(weights)

    def on_axes(row):
        """A row's coordinates by axis. Each known level has an axis, and any two are 1 apart."""
        return {
            (j, x if isinstance(x, tuple) else at): weights[j]
            * (math.sqrt(0.5) * (x in levels[j]) if isinstance(x, tuple) else x)
            for j, cell in enumerate(row)
            for at, x in enumerate(columns[j](cell))
        }

    def cosine(a, b):
        u, v = on_axes(a), on_axes(b)
        lengths = math.hypot(*u.values()), math.hypot(*v.values())
        if not all(lengths):
            return 1
        gaps = [u.get(axis, 0) / lengths[0] - v.get(axis, 0) / lengths[1] for axis in u | v]
        return math.hypot(*gaps) ** 2 / 2

    def distance(a, b):
        pairs = [
            (weight, x, y)
            for column, weight, one, other in zip(columns, weights, a, b, strict=True)
            for x, y in zip(column(one), column(other), strict=True)
        ]
        gaps = [
            w * (x != y if isinstance(x, tuple) or metric == "hamming" else abs(x - y))
            for w, x, y in pairs
        ]
        if metric == "hamming":
            return sum(gaps) / width
        if metric == "chebyshev":
            return max(gaps, default=0)
        power = {"euclidean": 2, "manhattan": 1}.get(metric, p)
        return sum(gap**power for gap in gaps) ** (1 / power)

    return {"gower": gower, "cosine": cosine}.get(metric, distance)


def vote_weights(distances, k, weighting="uniform", q=1.0):
    """Each row's part of the vote, before row weights. A row at infinity is left out."""
    left = sorted((d, row) for row, d in enumerate(distances) if d < math.inf)
    ties = []
    while left:
        ties.append([pair for pair in left if pair[0] <= left[0][0] * (1 + TIE)])
        left = left[len(ties[-1]) :]
    ranked = [tie[0][0] for tie in ties for _ in tie]
    k = min(k, len(ranked))
    beyond = next((d for d in ranked if d > ranked[k - 1]), math.inf)

    def weight(rank, d):
        if rank >= k:
            return 0
        if weighting in ("distance", "distance_squared"):
            return float(d == 0) if ranked[0] == 0 else d ** -(1 if weighting == "distance" else 2)
        return {
            "uniform": 1,
            "geometric": q**rank,
            "triangular": 1 - d / beyond,
            "epanechnikov": 1 - (d / beyond) ** 2,
            "gaussian": math.exp(-((d / beyond) ** 2) / 2),
        }[weighting]

    shares, nearest, rank = np.zeros(len(distances)), np.full(len(distances), math.inf), 0
    for tie in ties:
        for _, row in tie:
            shares[row] = sum(weight(rank + i, tie[0][0]) for i in range(len(tie))) / len(tie)
            nearest[row] = tie[0][0]
        rank += len(tie)
    return shares, nearest


def probabilities(shares, labels, classes):
    return np.array([shares[labels == c].sum() for c in classes]) / shares.sum()


def decide(chances, nearest, sizes, cost=None, by_cost=True):
    """The position of the chosen class. `nearest` is the distance to each class."""

    def keep_lowest(candidates, values):
        lowest = min(values[c] for c in candidates)
        return [c for c in candidates if values[c] <= lowest + TIE * abs(lowest)]

    left = keep_lowest(
        range(len(chances)), chances @ cost if cost is not None and by_cost else -chances
    )
    if cost is not None:
        left = keep_lowest(left, -np.sum(cost, axis=1))
    return keep_lowest(keep_lowest(left, nearest), -np.asarray(sizes))[0]


def predict(
    distances, targets, k, weighting="uniform", q=1.0, row_weights=None, classes=None, **costs
):
    """A value, or (probabilities, class)."""
    row_weights = np.ones(len(targets)) if row_weights is None else row_weights
    distances = np.where(row_weights > 0, distances, math.inf)
    shares, nearest = vote_weights(distances, k, weighting, q)
    shares = shares * row_weights
    if classes is None:
        return shares @ targets / shares.sum()
    chances = probabilities(shares, targets, classes)
    closest = [nearest[targets == c].min(initial=math.inf) for c in classes]
    sizes = [np.sum((targets == c) & (row_weights > 0)) for c in classes]
    return chances, classes[decide(chances, closest, sizes, **costs)]


def leave_one_out(matrix, targets, criterion, groups=None, row_weights=None, classes=None, **vote):
    """The weighted mean loss, given the matrix of distances among the training rows."""
    groups = np.arange(len(targets)) if groups is None else groups
    row_weights = np.ones(len(targets)) if row_weights is None else row_weights
    losses = []
    for row, target in enumerate(targets):
        distances = np.where(groups == groups[row], math.inf, matrix[row])
        others = np.where(np.arange(len(targets)) == row, 0, row_weights)
        result = predict(distances, targets, row_weights=others, classes=classes, **vote)
        if classes is None:
            losses.append(abs(result - target) ** (2 if criterion == "squared" else 1))
        elif criterion == "squared":
            losses.append(np.sum((result[0] - (classes == target)) ** 2))
        else:
            cost = 1 - np.eye(len(classes)) if vote.get("cost") is None else vote["cost"]
            losses.append(cost[list(classes).index(target), list(classes).index(result[1])])
    return np.average(losses, weights=row_weights)
