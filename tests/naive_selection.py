"""Greedy selection, by scoring every candidate from scratch."""

import naive
import numpy as np


def score(rows, targets, columns, votes, categories=(), metric="euclidean", **scoring):
    """The lowest leave-one-out score of any of the votes, on these columns alone."""
    narrow = [[row[j] for j in columns] for row in rows]
    kinds = [at for at, j in enumerate(columns) if j in categories]
    distance = naive.distance_function(narrow, kinds, metric=metric)
    matrix = np.array([[distance(a, b) for b in narrow] for a in narrow])
    return min(naive.leave_one_out(matrix, targets, **vote, **scoring) for vote in votes)


def first_lowest(scores):
    return next(at for at, s in enumerate(scores) if s <= min(scores) * (1 + naive.TIE) + 1e-13)


def select(rows, targets, patience, **settings):
    """The columns as added, the score after each, and the columns kept."""
    order, scores = [], []
    left = list(range(len(rows[0])))
    while left and (not scores or len(scores) - 1 - first_lowest(scores) < patience):
        tried = [score(rows, targets, [*order, j], **settings) for j in left]
        scores.append(tried[first_lowest(tried)])
        order.append(left.pop(first_lowest(tried)))
    return order, scores, sorted(order[: first_lowest(scores) + 1])
