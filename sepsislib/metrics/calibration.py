"""Probability calibration and its metrics."""

from dataclasses import dataclass

import numpy as np

from sepsislib.cohort import Cohort
from sepsislib.metrics.bootstrap import sum_by_resample


def logit(probability: np.ndarray) -> np.ndarray:
    probability = np.clip(np.asarray(probability, np.float64), 1e-7, 1 - 1e-7)
    return np.log(probability / (1 - probability))


def sigmoid(log_odds: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.clip(log_odds, -50, 50)))


@dataclass(frozen=True)
class Calibration:
    """Platt scaling: a linear map to the label's log-odds from a score, or from its logit if `from_probability`."""

    slope: float
    intercept: float
    from_probability: bool

    def __call__(self, score: np.ndarray) -> np.ndarray:
        return sigmoid(self.slope * (logit(score) if self.from_probability else score.astype(float)) + self.intercept)


def fit_calibration(score: np.ndarray, label: np.ndarray) -> Calibration:
    from sklearn.linear_model import LogisticRegression  # slow to import, and prediction does not need it

    from_probability = bool(score.min() >= 0 and score.max() <= 1 and len(np.unique(score)) > 2)
    x = logit(score) if from_probability else score.astype(float)
    std = x.std() if np.ptp(x) else 1
    model = LogisticRegression(solver="newton-cholesky").fit((x[:, None] - x.mean()) / std, label)
    # A negative slope would invert the ranking, so the metrics would describe a different model.
    slope, bias = (model.coef_[0, 0], model.intercept_[0]) if model.coef_[0, 0] > 0 else (1e-3, logit(label.mean()))
    return Calibration(float(slope / std), float(bias - slope * x.mean() / std), from_probability)


def compute_calibration_metrics(cohort: Cohort, risk: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    patient, error = cohort.patient, cohort.label - risk.astype(np.float64)
    decile = np.searchsorted(np.quantile(risk, np.arange(1, 10) / 10), risk)
    decile_errors = [np.abs(sum_by_resample(error * (decile == index), patient, weights)) for index in range(10)]
    hour_count, observed = (sum_by_resample(values, patient, weights) for values in (np.ones(len(risk)), cohort.label))
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "observed_over_expected": observed / sum_by_resample(risk, patient, weights),
            "calibration_error": np.sum(decile_errors, axis=0) / hour_count,
            "brier": sum_by_resample(error**2, patient, weights) / hour_count,
        }
