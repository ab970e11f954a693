"""Helpers for testing a paper's protocol: the noise control, and bootstrapping of test predictions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from sepsislib.audit.gaps import is_filled
from sepsislib.audit.noise import permute_static, randomize_filled, randomize_table, randomize_unfilled
from sepsislib.audit.panel import Panel
from sepsislib.cohort import Cohort
from sepsislib.core.errors import InputError
from sepsislib.metrics.bootstrap import draw_patient_weights
from sepsislib.metrics.ranking import compute_ranking_metrics
from sepsislib.splits import SEED
from sepsislib.variables import CONTEXT, MEASUREMENTS

FILL_DETECTION_ROWS = 20_000


class Predictions(NamedTuple):
    """One fit's test examples: the label, score and patient index of each."""

    label: np.ndarray
    score: np.ndarray
    patient: np.ndarray


def _randomize_cohort(cohort: Cohort, seed: int) -> Cohort:
    panel = Panel(cohort.values, cohort.patient, cohort.hour, cohort.label)
    values = {name: cohort.values[name].to_numpy() for name in MEASUREMENTS + CONTEXT}
    sample = panel.sample_patients(FILL_DETECTION_ROWS)
    filled = is_filled([sample.features[name].to_numpy() for name in MEASUREMENTS], sample)
    randomize, rng = randomize_filled if filled else randomize_unfilled, np.random.default_rng(seed)
    columns = {name: randomize(values[name], panel, rng) for name in MEASUREMENTS}
    columns |= {name: permute_static(values[name], panel, rng) for name in CONTEXT}
    return replace(cohort, values=cohort.values.assign(**columns))


def as_noise[Data: (Cohort, pd.DataFrame)](
    cohort: Data,
    seed: int = SEED,
    *,
    id: str = "patient_id",
    time: str = "hour",
    label: str = "SepsisLabel",
    keep: Sequence[str] = (),
) -> Data:
    """Randomize every measured value, and keep the labels, the ICU hour and the times of measurement.

    A measurement's noise is the sum of a patient-level and an hourly standard normal draw. Each variable's values are
    permuted into the rank order of that noise, preserving their distribution. Static ones are permuted between
    patients. Filled data keep their runs of repeated values and their interpolated lines.

    In a DataFrame, every column is randomized except `id`, `time`, `label` and those in `keep`.
    """
    if isinstance(cohort, pd.DataFrame):
        return randomize_table(cohort, id, time, label, keep, seed)
    if not isinstance(cohort, Cohort):
        raise InputError(f"as_noise takes a Cohort or a pandas DataFrame, not {type(cohort).__name__}.")
    return _randomize_cohort(cohort, seed)


def bootstrap_aurocs(fits: Sequence[Predictions], resamples: int) -> np.ndarray:
    """Return one row per fit: its AUROC, then the resamples. Fits share resamples, so rows can be subtracted."""
    patient_ids = np.unique(np.concatenate([fit.patient for fit in fits]))
    weights = draw_patient_weights(len(patient_ids), resamples)
    indexed = ((fit.label, fit.score, np.searchsorted(patient_ids, fit.patient)) for fit in fits)
    return np.array([compute_ranking_metrics(*columns, weights)[0] for columns in indexed])
