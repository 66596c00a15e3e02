"""Four Gaussian classes that overlap, so that even the best rule makes mistakes."""

import numpy as np
from common import PUBLISHED, SEEDS, arguments, gaussian_classes, plot_classes, run_gaussian
from scipy.stats import multivariate_normal

from nearkin import KNNClassifier

CLOUDS = [(1, (5, 0), (10, 2)), (2, (5, 10), (10, 2)), (3, (0, 5), (4, 4)), (4, (10, 5), (4, 4))]

options = arguments(__doc__, "four_classes.png")
for name, settings in {"Published settings": PUBLISHED, "Defaults": {}}.items():
    runs = [run_gaussian(KNNClassifier(**settings), CLOUDS, 100, seed) for seed in SEEDS]
    error = np.mean([true != predicted for _, true, predicted in runs])
    print(f"{name}: test error {error:.2%} over {len(runs)} seeds (published: 9%)")

X, y = gaussian_classes(CLOUDS, 250_000, np.random.default_rng(0))
densities = [multivariate_normal(mean, variance).logpdf(X) for _, mean, variance in CLOUDS]
print(f"Bayes error: {np.mean(1 + np.argmax(densities, axis=0) != y):.2%}")
plot_classes(options.plot, "Four classes", *runs[0])
