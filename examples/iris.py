"""Fisher's irises by their petals: the first 25 of each species train, and the others test."""

import numpy as np
from common import PUBLISHED, arguments, plot_classes
from sklearn.datasets import load_iris

from nearkin import KNNClassifier

options = arguments(__doc__, "iris.png")
iris = load_iris()
X, y = iris.data[:, 2:], iris.target_names[iris.target]
train = np.arange(150) % 50 < 25
for name, settings in {"Published settings": PUBLISHED, "Defaults": {}}.items():
    predicted = KNNClassifier(**settings).fit(X[train], y[train]).predict(X[~train])
    print(f"{name}: test error {np.mean(predicted != y[~train]):.2%} (published: 4%)")
plot_classes(options.plot, "Iris", X[~train], y[~train], predicted, iris.feature_names[2:])
