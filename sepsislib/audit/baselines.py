"""One fast model, fitted on different inputs and splits, to show how much of a score they explain."""

from typing import Any

import numpy as np
import pandas as pd

from sepsislib.audit.gaps import find_collinear, find_repeats, is_filled, mask_imputed_constant
from sepsislib.audit.noise import randomize_features
from sepsislib.audit.panel import Panel
from sepsislib.metrics.ranking import compute_auroc_interval
from sepsislib.splits import SEED, sample_hours
from sepsislib.trees import Sample, fit_lightgbm, tree_scores

MODEL_SETTINGS: dict[str, Any] = {
    "learning_rate": 0.1,
    "num_leaves": 31,
    "min_data_in_leaf": 20,
    "lambda_l2": 1,
    "feature_fraction": 0.5,
}
TREE_COUNT, TIME_ONLY_TREE_COUNT = 200, 20
MIN_CLASS_ROWS, MAX_CLASS_ROWS = 30_000, 100_000  # bounds on the training sample of the larger class
PATIENT_FOLDS = 4
RESAMPLES = 500
MIN_TEST_CASES = 5

type Baseline = dict[str, float]


def fit_and_predict(
    train: Sample, test_features: np.ndarray, tree_count: int = TREE_COUNT, seed: int = SEED
) -> np.ndarray:
    """Fit LightGBM with near-default settings, and return the risk of each test row."""
    return tree_scores(fit_lightgbm(train, None, tree_count, seed, **MODEL_SETTINGS), test_features)


def has_enough_patients(panel: Panel, rows: np.ndarray) -> bool:
    label, patient = panel.label[rows], panel.patient[rows]
    return min(len(np.unique(patient[is_member])) for is_member in (label, ~label)) >= MIN_TEST_CASES


def summarize_scores(panel: Panel, rows: np.ndarray, score: np.ndarray) -> Baseline | None:
    """Return the AUROC of `score` on `rows` with its patient bootstrap interval, or None with too few of a class."""
    if not has_enough_patients(panel, rows):
        return None
    label, patient = panel.label[rows], panel.patient[rows]
    counts = {"rows": len(rows), "patients": len(np.unique(patient))}
    return compute_auroc_interval(label, score, patient, RESAMPLES) | counts


def _sample_training_rows(label: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a bounded sample of `rows`, and weights that balance its classes."""
    is_minority = label[rows] == (label[rows].mean() < 0.5)
    sample_size = int(np.clip(10 * is_minority.sum(), MIN_CLASS_ROWS, MAX_CLASS_ROWS))
    rows = rows[sample_hours(is_minority, sample_size)[0]]
    rows = np.sort(np.random.default_rng(SEED).permutation(rows)[: 2 * MAX_CLASS_ROWS])
    counts = np.bincount(label[rows])
    return rows, (counts.max() / counts)[label[rows].astype(int)]


def evaluate_model(
    panel: Panel, inputs: pd.DataFrame, is_train: np.ndarray, is_test: np.ndarray, tree_count: int
) -> Baseline | None:
    """Fit the model on `inputs`, which are aligned with `panel`, and score its test rows."""
    if len(np.unique(panel.label[is_train])) < 2 or not has_enough_patients(panel, np.flatnonzero(is_test)):
        return None
    train_rows, weights = _sample_training_rows(panel.label, np.flatnonzero(is_train))
    train = Sample(inputs.iloc[train_rows], panel.label[train_rows], weights)
    score = fit_and_predict(train, inputs[is_test].to_numpy(np.float32), tree_count)
    return summarize_scores(panel, np.flatnonzero(is_test), score)


def _encode_missingness(panel: Panel) -> pd.DataFrame:
    """Return 0 for a missing or imputed cell, 1 for a carried or interpolated one, and 2 for a measured one."""
    columns = {}
    for name, column in panel.features.items():
        values = mask_imputed_constant(column.to_numpy())
        columns[name] = 2 * (~np.isnan(values)).astype(np.int8)
        if is_filled([values], panel):
            columns[name] -= find_repeats(values, panel) | find_collinear(values, panel)
    return pd.DataFrame(columns, index=panel.features.index)


def _add_time(features: pd.DataFrame, panel: Panel) -> pd.DataFrame:
    return pd.concat([features, pd.Series(panel.elapsed_time, dtype=np.float32)], axis=1, ignore_index=True)


def _split_by_patient(panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """Return (train mask, test mask), stratified by outcome and without rows that repeat a patient and time."""
    order = np.lexsort((np.random.default_rng(SEED).random(panel.patient_count), panel.is_case))
    is_test = (np.argsort(order) % PATIENT_FOLDS == 0)[panel.patient]
    return ~is_test & panel.is_new_time, is_test & panel.is_new_time


def fit_baselines(panel: Panel, tree_count: int) -> dict[str, Baseline | None]:
    """The last three use the table's own split if it has one, so they show what that protocol alone yields."""
    inputs = _add_time(panel.features, panel)
    if panel.is_test is None:
        split = _split_by_patient(panel)
        as_split, by_patient = None, evaluate_model(panel, inputs, *split, tree_count)
    else:
        split = ~panel.is_test, panel.is_test
        as_split = evaluate_model(panel, inputs, *split, tree_count)
        is_by_patient = not np.isin(panel.patient[panel.is_test], panel.patient[~panel.is_test]).any()
        if is_by_patient and panel.is_new_time[panel.is_test].all():
            by_patient = as_split
        else:
            by_patient = evaluate_model(panel, inputs, *_split_by_patient(panel), tree_count)
    baselines = {"as_split": as_split, "split_by_patient": by_patient}
    baselines["time_only"] = evaluate_model(panel, inputs.iloc[:, -1:], *split, min(tree_count, TIME_ONLY_TREE_COUNT))
    if panel.features.empty:
        return baselines | {"missingness_only": None, "noise": None}
    baselines["missingness_only"] = evaluate_model(panel, _encode_missingness(panel), *split, tree_count)
    baselines["noise"] = evaluate_model(panel, _add_time(randomize_features(panel, SEED), panel), *split, tree_count)
    return baselines
