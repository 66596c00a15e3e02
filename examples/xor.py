"""Two classes that no line separates, each made of two Gaussian clouds."""

import numpy as np
from common import PUBLISHED, SEEDS, arguments, plot_classes, run_gaussian

from nearkin import KNNClassifier

CLOUDS = [(1, (0, 0), 1), (1, (6, 6), 1), (2, (6, 0), 1), (2, (0, 6), 1)]

options = arguments(__doc__, "xor.png")
for name, settings in {"Published settings": PUBLISHED, "Defaults": {}}.items():
    runs = [run_gaussian(KNNClassifier(**settings), CLOUDS, 50, seed) for seed in SEEDS]
    errors = np.array([np.mean(true != predicted) for _, true, predicted in runs])
    print(
        f"{name}: test error {errors.mean():.2%} over {len(runs)} seeds, "
        f"{np.sum(errors == 0)} of them with no errors (published: no errors)"
    )
plot_classes(options.plot, "XOR", *runs[0])
