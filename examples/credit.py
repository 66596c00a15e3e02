"""The German credit data and its costs, for the three experiments that use them."""

import numpy as np
from common import PUBLISHED

from nearkin import KNNClassifier

FILE = "the path of german.data-numeric, from the UCI repository"
TRAIN, TEST = slice(690), slice(690, None)
# Calling a bad risk (2) good (1) costs 5, and the reverse 1.
COST = np.array([[0, 1], [5, 0]])
MODELS = {
    "Published settings": KNNClassifier(cost=COST, **PUBLISHED),
    "Defaults": KNNClassifier(cost=COST),
}


def read(path):
    table = np.loadtxt(path, dtype=int)
    return table[:, :-1], table[:, -1]


def mean_cost(true, predicted):
    return COST[true - 1, predicted - 1].mean()


def plot_space(X):
    """Two features to draw applicants by, shaken a little so that equal ones show."""
    shaken = X[:, [1, 3]] + np.random.default_rng(0).uniform(-0.4, 0.4, (len(X), 2))
    return shaken, ("duration (months)", "amount (hundreds of DM)")
