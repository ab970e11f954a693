"""Adapt a model to a hospital: blend its log-odds with those of trees fitted to the hospital's own patients."""

import numpy as np
import pandas as pd

from sepsislib.cohort import Cohort
from sepsislib.metrics.calibration import sigmoid
from sepsislib.metrics.ranking import compute_auroc
from sepsislib.metrics.summary import bootstrap_metrics, summarize_draws
from sepsislib.models.ensemble import Blend, Ensemble
from sepsislib.models.fitting import CohortFit, fit_alarm_rule
from sepsislib.splits import FOLDS, assign_folds

LOCAL_WEIGHTS = np.arange(11) / 10
VARIANTS = ARRIVED, LOCAL_ONLY, ADAPTED = "as it arrived", "local only", "adapted"
RANKING_METRICS = ["auroc", "auroc_within_hour"]


def blend_scores(parent_score: np.ndarray, local_score: np.ndarray, local_weight: float) -> np.ndarray:
    return (1 - local_weight) * parent_score + local_weight * local_score


def select_local_weight(label: np.ndarray, parent_score: np.ndarray, out_of_fold: np.ndarray) -> float:
    """Return the weight of the local trees that maximizes the AUROC of their out-of-fold scores' blend."""
    aurocs = [compute_auroc(label, blend_scores(parent_score, out_of_fold, weight)) for weight in LOCAL_WEIGHTS]
    return float(LOCAL_WEIGHTS[np.argmax(aurocs)])


def blend_with_parent(parent: Ensemble | Blend, parent_score: np.ndarray, local: CohortFit) -> tuple[CohortFit, float]:
    """Return the adapted fit and its local weight. `parent_score` is `parent(local.cohort)`."""
    local_weight = select_local_weight(local.cohort.label, parent_score, local.out_of_fold)
    components = [
        (share * weight, ensemble)
        for share, model in ((1 - local_weight, parent), (local_weight, local.ensemble))
        for weight, ensemble in model.components
        if share
    ]
    out_of_fold = blend_scores(parent_score, local.out_of_fold, local_weight)
    return CohortFit(Blend(components), local.cohort, out_of_fold), local_weight


def _cross_fit(local: CohortFit, parent_score: np.ndarray, is_adapted: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return hourly (score, alarm) from a weight, calibration and threshold selected without the patient's fold."""
    cohort = local.cohort.without_measurements()
    fold, score, alarm = assign_folds(cohort), np.zeros(len(parent_score)), np.zeros(len(parent_score), bool)
    for fold_index in range(FOLDS):
        train, is_train = cohort.take(np.flatnonzero(fold != fold_index)), (fold != fold_index)[cohort.patient]
        train_scores = parent_score[is_train], local.out_of_fold[is_train]
        weight = select_local_weight(train.label, *train_scores) if is_adapted else 1
        blend = blend_scores(parent_score, local.out_of_fold, weight)
        calibration, threshold = fit_alarm_rule(train, blend[is_train])
        alarm[~is_train] = calibration(blend[~is_train]) >= threshold
        # Standardize, so that folds with different weights can be ranked together.
        score[~is_train] = (blend[~is_train] - blend.mean()) / (blend.std() or 1)
    return score, alarm


def compare_variants(
    cohort: Cohort, predictions: dict[str, tuple[np.ndarray, np.ndarray]], resamples: int
) -> pd.DataFrame:
    """Return metrics with 95% intervals for each of VARIANTS, and for the adapted model's paired differences.

    `predictions` has each variant's hourly (log-odds, alarm).
    """
    metrics = [*RANKING_METRICS, "utility", "false_alarms_per_day"]
    draws = {
        name: bootstrap_metrics(cohort, sigmoid(score), alarm, resamples)[metrics]
        for name, (score, alarm) in predictions.items()
    }
    draws |= {f"{ADAPTED} minus {name}": draws[ADAPTED] - draws[name] for name in (ARRIVED, LOCAL_ONLY)}
    return pd.DataFrame({name: summarize_draws(table) for name, table in draws.items()}).T


def cross_validate_adaptation(
    local: CohortFit, parent_score: np.ndarray, parent_alarm: np.ndarray, resamples: int
) -> pd.DataFrame:
    """Apply `compare_variants` to the local patients, each scored by trees and parameters fitted to the others."""
    predictions = {ARRIVED: (parent_score, parent_alarm)}
    predictions |= {name: _cross_fit(local, parent_score, name == ADAPTED) for name in (LOCAL_ONLY, ADAPTED)}
    return compare_variants(local.cohort, predictions, resamples)
