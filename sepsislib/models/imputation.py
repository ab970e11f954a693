"""Multiple imputation by chained equations (MICE) with miceforest, and a working imputer for rows that it never saw."""

import warnings
from collections.abc import Callable

import miceforest
import numpy as np
import pandas as pd

from sepsislib.models.tree_inference import predict_raw_scores
from sepsislib.splits import SEED
from sepsislib.trees import DENSE_STORAGE, REPEATABLE, lightgbm

MIN_VALUE_COUNT = 30  # miceforest fails on a nearly empty column
FOREST_SETTINGS = {"max_depth": 6, "min_data_in_leaf": 5, "max_bin": 63, **DENSE_STORAGE, **REPEATABLE}


def run_mice(
    table: pd.DataFrame, iterations: int, trees: int, rows: int, seed: int, chains: int = 1, mean_matching: int = 5
) -> miceforest.ImputationKernel:
    """Impute `table`, omitting constant and nearly empty columns. Each forest trains on at most `rows` rows.

    A prediction is replaced by one of the `mean_matching` nearest observed values. The kernel retains `table`.
    """
    usable = table.loc[:, (table.count() >= MIN_VALUE_COUNT) & (table.nunique() > 1)]
    usable = usable.astype(float).reset_index(drop=True)
    # Without mean matching the forests serve new rows, in which any variable may be missing.
    targets = [name for name in usable if not mean_matching or usable[name].isna().any()]
    subset = {name: int(min(rows, usable[name].count())) for name in targets}
    settings = {"variable_schema": targets, "mean_match_candidates": mean_matching, "data_subset": subset}
    with warnings.catch_warnings(action="ignore", category=pd.errors.PerformanceWarning):
        kernel = miceforest.ImputationKernel(usable, chains, random_state=seed, **settings)
        kernel.mice(iterations, num_iterations=trees, **FOREST_SETTINGS)
    return kernel


def fit_imputer(
    table: pd.DataFrame, iterations: int, trees: int, rows: int, seed: int
) -> Callable[[pd.DataFrame], pd.DataFrame]:
    """Return a function that imputes each new row from that row alone. It retains no row of `table`.

    miceforest 6's `impute_new_data` returns its random initial values, so the function starts from the medians of
    `table` and applies the kernel's forests twice.
    """
    sample = table.sample(min(rows, len(table)), random_state=SEED)
    kernel = run_mice(sample, iterations, trees, rows, seed, mean_matching=0)
    columns, medians = list(kernel.working_data), table.median().fillna(0)
    forests = {
        name: lightgbm.Booster(model_str=kernel.get_model(name, 0, iterations).model_to_string())
        for name in kernel.model_training_order
    }

    def impute_rows(new_table: pd.DataFrame) -> pd.DataFrame:
        is_missing, filled = new_table.isna(), new_table.fillna(medians)
        values = np.array(filled[columns].to_numpy(np.float32).T, order="C")  # one row per variable
        for name, forest in 2 * list(forests.items()):
            if len(missing := np.flatnonzero(is_missing[name])):
                inputs = np.array([values[columns.index(other)].take(missing) for other in forest.feature_name()])
                values[columns.index(name), missing] = predict_raw_scores(forest, inputs.T) / forest.num_trees()
        return filled.assign(**dict(zip(columns, values, strict=True)))

    return impute_rows
