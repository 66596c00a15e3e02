"""German credit: the first 690 applicants train, and the other 310 test."""

from common import arguments, plot_classes
from credit import FILE, MODELS, TEST, TRAIN, mean_cost, plot_space, read
from sklearn.base import clone

options = arguments(__doc__, "german_split.png", FILE)
X, y = read(options.data)
by_range = clone(MODELS["Published settings"]).set_params(scale="minmax")
for name, model in ({"Published settings, min-max scaled": by_range} | MODELS).items():
    predicted = model.fit(X[TRAIN], y[TRAIN]).predict(X[TEST])
    print(
        f"{name}: test cost {mean_cost(y[TEST], predicted):.3f} with k = {model.n_neighbors_}, "
        f"q = {model.q_} (published: 0.732 in its table, 0.68 in its text)"
    )
points, axes = plot_space(X[TEST])
plot_classes(options.plot, "German credit, defaults", points, y[TEST], predicted, axes)
