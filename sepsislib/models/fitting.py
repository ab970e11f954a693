"""Fit a recipe to a whole cohort, and select a calibration and threshold from its out-of-fold scores."""

from typing import NamedTuple

import numpy as np

from sepsislib.benchmark.cross_validation import VALIDATION_FOLDS
from sepsislib.cohort import Cohort, join
from sepsislib.metrics.calibration import Calibration, fit_calibration
from sepsislib.metrics.utility import compute_alarm_gain, find_best_threshold
from sepsislib.models.ensemble import Blend, Ensemble
from sepsislib.models.recipes import Recipe, TrainingConfig, fit_recipe
from sepsislib.splits import SEED, split_patients


class CohortFit(NamedTuple):
    ensemble: Ensemble | Blend
    cohort: Cohort  # the training patients, in the row order of `out_of_fold`
    out_of_fold: np.ndarray


def fit_cohort(cohort: Cohort, recipe: Recipe, config: TrainingConfig, seed: int = SEED, threads: int = 1) -> CohortFit:
    """Fit the same trees as the benchmark does, and keep their out-of-fold scores."""
    train, validation = split_patients(cohort, VALIDATION_FOLDS)
    fit = fit_recipe(train, validation, "model", recipe, config, seed, threads)
    assert fit.out_of_fold
    return CohortFit(fit.parts["ensemble"], join([train, validation]), fit.out_of_fold["model"])


def fit_alarm_rule(cohort: Cohort, score: np.ndarray) -> tuple[Calibration, float]:
    """Return the calibration, and the threshold that maximizes utility: infinity if no threshold has positive gain."""
    calibration = fit_calibration(score, cohort.label)
    return calibration, find_best_threshold(compute_alarm_gain(cohort), calibration(score))
