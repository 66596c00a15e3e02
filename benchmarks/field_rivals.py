"""Three boosted-tree pipelines for tables with dates, text and large categories.

Each is fitted on a table's training rows, and returns its probabilities or values for the rest.
"""

import numpy as np
import pandas as pd
from rivals import THREADS
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_union
from sklearn.preprocessing import TargetEncoder
from tables import FieldTable

DATE_PARTS = "month", "day", "day_of_week", "day_of_year", "hour"
MANY_TEXTS, MANY_LEVELS = 100, 40


def outputs(model, table: FieldTable, features: pd.DataFrame) -> np.ndarray:
    return model.predict_proba(features) if table.classify else model.predict(features)


def _all_rows(table: FieldTable) -> tuple[pd.DataFrame, list[str], list[str]]:
    """Training and test rows with their dates in parts, then the texts and the categories."""
    frame = pd.concat([table.features, table.test_features])
    for name in frame.select_dtypes(["datetime", "datetimetz"]):
        frame = frame.assign(**{f"{name}_{p}": getattr(frame[name].dt, p) for p in DATE_PARTS})
        frame[name] = (frame[name] - frame[name].min()).dt.total_seconds()
    strings = list(frame.select_dtypes(exclude=["number", "bool"]))
    frame[strings] = frame[strings].astype(object).fillna("missing").astype(str)
    texts = [
        name
        for name in strings
        if frame[name].nunique() > MANY_TEXTS and frame[name].str.contains(" ").mean() > 0.5
    ]
    return frame, texts, [name for name in strings if name not in texts]


def catboost(table: FieldTable) -> np.ndarray:
    """Defaults and native categories. Text goes through skrub's StringEncoder."""
    from catboost import CatBoostClassifier, CatBoostRegressor
    from skrub import StringEncoder

    (frame, texts, categories), rows = _all_rows(table), len(table.target)
    for name in texts:
        column = frame[name]
        if column.nunique() < len(column) / 2:  # texts that repeat are levels too
            categories.append(name)
        else:
            del frame[name]
        frame = frame.join(StringEncoder(random_state=0).fit(column[:rows]).transform(column))
    kind = CatBoostClassifier if table.classify else CatBoostRegressor
    model = kind(
        cat_features=categories, verbose=0, allow_writing_files=False, thread_count=THREADS
    )
    return outputs(model.fit(frame[:rows], table.target), table, frame[rows:])


def skrub(table: FieldTable) -> np.ndarray:
    """`tabular_pipeline`, with its defaults."""
    from skrub import tabular_pipeline

    model = tabular_pipeline("classifier" if table.classify else "regressor")
    model[-1].set_params(random_state=0)
    return outputs(model.fit(table.features, table.target), table, table.test_features)


def lightgbm(table: FieldTable) -> np.ndarray:
    """An expert's pipeline: text models, target encoding, and four early-stopped folds."""
    from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping

    (frame, texts, categories), rows = _all_rows(table), len(table.target)
    folds, target = KFold(4, shuffle=True, random_state=0), table.target
    for name in texts:
        features = _text_features(frame[name], table, folds)
        frame = frame.join(pd.DataFrame(features, frame.index).add_prefix(name))
    for name in texts + categories:
        if frame[name].nunique() <= MANY_LEVELS:
            frame[name] = frame[name].astype("category")
            continue
        encoder = TargetEncoder(target_type="auto" if table.classify else "continuous")
        column = frame.pop(name).to_frame()
        parts = encoder.fit_transform(column[:rows], target), encoder.transform(column[rows:])
        frame = frame.join(pd.DataFrame(np.vstack(parts), frame.index).add_prefix(f"{name}_mean"))

    kind, results = LGBMClassifier if table.classify else LGBMRegressor, []
    frame.columns = [f"x{j}" for j in range(frame.shape[1])]  # it refuses some characters
    for fitted, held_out in folds.split(target):
        model = kind(n_estimators=2000, learning_rate=0.05, n_jobs=1, verbose=-1)
        model.fit(
            frame.iloc[fitted],
            target[fitted],
            eval_set=[(frame.iloc[held_out], target[held_out])],
            callbacks=[early_stopping(50, verbose=False)],
        )
        results.append(outputs(model, table, frame[rows:]))
    return np.mean(results, axis=0)


def _text_features(texts: pd.Series, table: FieldTable, folds: KFold) -> np.ndarray:
    """Eight SVD components of TF-IDF, and a ridge regression's out-of-fold prediction."""
    rows = len(table.target)
    vectorizer = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, min_df=2),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), sublinear_tf=True, min_df=2),
    )
    known, new = vectorizer.fit_transform(texts[:rows]), vectorizer.transform(texts[rows:])
    target = np.eye(table.target.max() + 1)[table.target] if table.classify else table.target
    ridge, svd = Ridge(3.0), TruncatedSVD(8, random_state=0).fit(known)
    known_scores = cross_val_predict(ridge, known, target, cv=folds)
    new_scores = ridge.fit(known, target).predict(new)
    return np.r_[np.c_[svd.transform(known), known_scores], np.c_[svd.transform(new), new_scores]]
