"""The challenge and bedside recipes. Notebook 16 and `sepsis train` both fit them with `fit_recipe`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd

from sepsislib.benchmark.cross_validation import Fit
from sepsislib.cohort import Cohort, Stays, join
from sepsislib.metrics.utility import compute_alarm_gain
from sepsislib.models.augmentation import mask_measurements
from sepsislib.models.ensemble import Ensemble, EnsembleMember
from sepsislib.models.feature_groups import build_feature_table
from sepsislib.models.monotonic_features import get_monotone_constraints
from sepsislib.splits import SEED, assign_folds, sample_hours
from sepsislib.trees import Sample, bin_features, fit_lightgbm

DEFAULTS = {"learning_rate": 0.05, "num_leaves": 16, "lambda_l2": 1000, "bagging_fraction": 0.5, "bagging_freq": 1}
TARGET_SETTINGS: dict[str, dict[str, Any]] = {
    "label": DEFAULTS | {"feature_fraction": 0.2},
    "worth alarming": DEFAULTS | {"feature_fraction": 0.3},
    "gain": DEFAULTS | {"feature_fraction": 0.15, "objective": "regression", "extra_trees": True, "num_leaves": 24},
}


class TrainingConfig(NamedTuple):
    negative_hours: int | None = 170_000
    rounds: int = 500
    fold_count: int = 3


@dataclass(frozen=True)
class Recipe:
    groups: tuple[str, ...]
    targets: tuple[tuple[str, float], ...]  # (training target, ensemble weight)
    last_hour: float = np.inf  # later ICU hours are excluded from training
    masked_fraction: float = 0  # the fraction of training stays that `mask_measurements` augments
    monotone: bool = False  # valid only for the groups from `monotonic_features`
    tree_settings: dict[str, Any] = field(default_factory=dict)  # overrides TARGET_SETTINGS


RECIPES = {
    "challenge": Recipe(
        (
            *("values", "clock", "vital windows", "changes", "own baseline", "score trends"),
            *("ordering history", "recent ordering", "signatures"),
        ),
        (("worth alarming", 0.7), ("gain", 0.3)),
    ),
    "bedside": Recipe(
        ("signs", "signs over a day", "worsening"),
        (("label", 1.0),),
        last_hour=60,
        masked_fraction=0.35,
        monotone=True,
        tree_settings={"learning_rate": 0.1, "num_leaves": 8, "scale_pos_weight": 8},
    ),
}
TRAINING_CONFIGS = {"challenge": TrainingConfig(), "bedside": TrainingConfig(100_000, 300)}


def select_training_config(recipe_name: str, profile: str) -> TrainingConfig:
    """Return the study's configuration of a recipe, which an entry and its noise control must share."""
    paper = TrainingConfig(None, {"challenge": 800, "bedside": 400}[recipe_name], 5)
    return {"quick": TrainingConfig(2_000, 10, 2), "standard": TRAINING_CONFIGS[recipe_name], "paper": paper}[profile]


def _map_in_threads(function: Callable[..., Any], arguments: Iterable[tuple], threads: int) -> list[Any]:
    """Call `function` on each tuple. NumPy and LightGBM release the GIL, and no result depends on `threads`."""
    return joblib.Parallel(threads, backend="threading")(joblib.delayed(function)(*args) for args in arguments)


def build_target_sample(target: str, x: Any, label: np.ndarray, gain: np.ndarray, weight: np.ndarray) -> Sample:
    if target == "worth alarming":  # cost-sensitive classification: each error is weighted by its utility
        return Sample(x, gain > 0, 4 * weight * np.abs(gain))
    return Sample(x, gain if target == "gain" else label, weight)


def build_training_table(
    recipe: Recipe, cohort: Cohort, negative_hours: int | None, seed: int = SEED, threads: int = 1
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Return (features, row indices, weights) of all hours from 12 h before onset and of `negative_hours` others."""
    eligible = np.flatnonzero(cohort.hour <= recipe.last_hour)
    if not cohort.label[eligible].any():  # no positive label up to `last_hour`
        eligible = np.arange(len(cohort.label))
    sampled, weight = sample_hours(cohort.hours_from_onset[eligible] >= -12, negative_hours, seed)
    rows = eligible[sampled]

    def build_batch(span: slice, batch: Stays) -> pd.DataFrame:
        if recipe.masked_fraction:
            batch = mask_measurements(batch, seed + span.start, recipe.masked_fraction)
        batch_rows = rows[(rows >= span.start) & (rows < span.stop)] - span.start
        return build_feature_table(batch, recipe.groups).take(batch_rows)

    return pd.concat(_map_in_threads(build_batch, cohort.batches(), threads), ignore_index=True), rows, weight


def build_tree_settings(recipe: Recipe, target: str, columns: list[str], patient_count: int) -> dict[str, Any]:
    settings = TARGET_SETTINGS[target] | recipe.tree_settings
    if recipe.monotone:
        settings["monotone_constraints"] = get_monotone_constraints(columns)
        settings["monotone_constraints_method"] = "intermediate"
    # The regularization was tuned on 16,000 patients. Unscaled, it would prevent every split in a small cohort.
    scale = min(patient_count / 16_000, 1)
    return settings | {"lambda_l2": settings["lambda_l2"] * scale, "min_data_in_leaf": int(300 * scale) + 5}


def fit_recipe(
    train: Cohort,
    validation: Cohort,
    name: str,
    recipe: Recipe,
    config: TrainingConfig,
    seed: int = SEED,
    threads: int = 1,
) -> Fit:
    """Fit a k-fold ensemble, so that every patient is trained on and has an out-of-fold score for calibration."""
    cohort = join([train, validation])
    table, rows, weight = build_training_table(recipe, cohort, config.negative_hours, seed, threads)
    x, label, gain = table.to_numpy(), cohort.label[rows], compute_alarm_gain(cohort)[rows]
    patient_fold, out_of_fold = assign_folds(cohort, config.fold_count, seed + 1), np.empty(len(cohort.label))

    def fit_fold(fold: int) -> list[EnsembleMember]:
        is_train, binned, members = patient_fold[cohort.patient[rows]] != fold, None, []
        for target, member_weight in recipe.targets:
            settings = build_tree_settings(recipe, target, list(table), len(cohort))
            if binned is None:  # the targets share it
                binned = bin_features(x[is_train], seed + fold, **settings)
            sample = build_target_sample(target, binned, label[is_train], gain[is_train], weight[is_train])
            booster = fit_lightgbm(sample, None, config.rounds, seed + fold, **settings)
            members.append(EnsembleMember(target, member_weight, booster))
        held_out = np.flatnonzero(patient_fold == fold)
        out_of_fold[cohort.rows(held_out)] = Ensemble(recipe.groups, members)(cohort.take(held_out))
        return members

    members_by_fold = _map_in_threads(fit_fold, [(fold,) for fold in range(config.fold_count)], threads)
    ensemble = Ensemble(recipe.groups, [member for members in members_by_fold for member in members])
    record = {"rows": len(rows), "epochs": config.rounds, "stopped": "fixed number of trees"}
    parts = {"ensemble": ensemble, "score_quantiles": np.quantile(out_of_fold, np.linspace(0, 1, 1001))}
    return Fit(ensemble, {name: record}, parts, {name: out_of_fold})
