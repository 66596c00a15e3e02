"""German credit after greedy selection: the training cost falls, and the held-out cost does not."""

import numpy as np
from common import arguments, plot_curves
from credit import FILE, MODELS, TEST, TRAIN, mean_cost, read

from nearkin import GreedySelector

options = arguments(__doc__, "german_selection.png", FILE)
X, y = read(options.data)
panels = {}
for name, model in MODELS.items():
    selector = GreedySelector(model, patience=24).fit(X[TRAIN], y[TRAIN])
    training, held_out, kept = [], [], selector.n_features_
    for count in range(1, len(selector.order_) + 1):
        narrow = X[:, np.sort(selector.order_[:count])]
        model.fit(narrow[TRAIN], y[TRAIN])
        training.append(mean_cost(y[TRAIN], model.predict(None)))
        held_out.append(mean_cost(y[TEST], model.predict(narrow[TEST])))
    panels[name] = training, held_out, kept
    print(
        f"{name}: test cost {held_out[kept - 1]:.3f}, training cost {training[kept - 1]:.3f}, "
        f"features {(selector.order_[:kept] + 1).tolist()}"
    )
print("Published: 0.839 in test, 0.516 in training, features [1, 15, 14, 3, 19]")
plot_curves(options.plot, panels, "mean cost")
