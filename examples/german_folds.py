"""German credit in ten folds, as the StatLog project scored it."""

from common import arguments, plot_classes
from credit import FILE, MODELS, mean_cost, plot_space, read
from sklearn.model_selection import StratifiedKFold, cross_val_predict

options = arguments(__doc__, "german_folds.png", FILE)
X, y = read(options.data)
folds, predicted = StratifiedKFold(10, shuffle=True, random_state=0), {}
for name, model in MODELS.items():
    predicted[name] = cross_val_predict(model, X, y, cv=folds)
    print(f"{name}: test cost {mean_cost(y, predicted[name]):.3f}")
print("Published: 0.694 for kNN, 0.535 for the best method, 0.700 for refusing everyone")
points, axes = plot_space(X)
plot_classes(options.plot, "German credit, ten folds", points, y, predicted["Defaults"], axes)
