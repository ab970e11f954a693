"""LightGBM on a sample of hours: single-threaded, seeded, with early stopping on validation patients."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sepsislib.cohort import Cohort, Stays
from sepsislib.core.platforms import translate_import_errors
from sepsislib.features import features_at
from sepsislib.metrics.calibration import sigmoid
from sepsislib.models.tree_inference import predict_raw_scores
from sepsislib.splits import SEED, sample_hours

with translate_import_errors():
    import lightgbm

REPEATABLE: dict[str, Any] = {"num_threads": 1, "deterministic": True, "force_col_wise": True, "verbosity": -1}
# Faster, and gives the same trees, except that `extra_trees` draws other random thresholds.
DENSE_STORAGE = {"is_enable_sparse": False, "enable_bundle": False}
DEFAULTS: dict[str, Any] = {
    "objective": "binary",
    "metric": "auc",
    "learning_rate": 0.07,
    "num_leaves": 24,
    "min_data_in_leaf": 300,
    "feature_fraction": 0.2,
    "lambda_l2": 50,
    "max_bin": 63,
    "bin_construct_sample_cnt": 30_000,
    **DENSE_STORAGE,
}


class Sample(NamedTuple):
    x: pd.DataFrame | np.ndarray | lightgbm.Dataset  # a training sample may use the result of `bin_features`
    y: np.ndarray
    weight: np.ndarray | None = None


def hourly_sample(features: Callable[[Stays], pd.DataFrame], cohort: Cohort, negatives: int | None) -> Sample:
    """Sample all positive hours and `negatives` negative hours, weighted to restore the natural prevalence."""
    rows, weight = sample_hours(cohort.label, negatives)
    return Sample(features_at(features, cohort, rows), cohort.label[rows], weight)


def bin_features(x: pd.DataFrame | np.ndarray, seed: int = SEED, **settings: Any) -> lightgbm.Dataset:
    """Bin `x` once for consecutive fits, which must have this `seed`, `max_bin` and `min_data_in_leaf`."""
    parameters = DEFAULTS | REPEATABLE | {"seed": seed} | settings
    return lightgbm.Dataset(np.asarray(x, np.float32), params=parameters).construct()


def fit_lightgbm(
    train: Sample, validation: Sample | None, rounds: int, seed: int = SEED, **settings: Any
) -> lightgbm.Booster:
    settings = DEFAULTS | REPEATABLE | {"seed": seed} | settings
    train_data = train.x if isinstance(train.x, lightgbm.Dataset) else bin_features(train.x, **settings)
    # `set_weight` ignores None and all-ones, which would keep the previous fit's weights.
    train_data.set_label(train.y).set_field("weight", train.weight)
    if validation is None:
        return lightgbm.train(settings, train_data, rounds)
    validation_data = train_data.create_valid(np.asarray(validation.x, np.float32), validation.y, validation.weight)
    early_stopping = lightgbm.early_stopping(40, verbose=False)
    return lightgbm.train(settings, train_data, rounds, [validation_data], callbacks=[early_stopping])


def tree_scores(booster: lightgbm.Booster, x: pd.DataFrame | np.ndarray) -> np.ndarray:
    """Return a binary classifier's predicted probabilities."""
    return sigmoid(predict_raw_scores(booster, x))


def tree_record(trees: int, rows: int, rounds: int) -> dict[str, Any]:
    return {"rows": rows, "epochs": trees, "stopped": "no gain on validation" if trees + 40 <= rounds else "limit"}
