"""The data operations of the benchmark. A slow one is timed on a stated share of the input, and scaled up."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from sklearn.metrics import average_precision_score, roc_auc_score

from sepsislib import features
from sepsislib.ingestion.load import load_source
from sepsislib.metrics.bootstrap import draw_patient_weights, sum_by_resample
from sepsislib.metrics.ranking import compute_ranking_metrics
from sepsislib.metrics.utility import compute_alarm_gain
from sepsislib.models.imputation import fit_imputer, run_mice
from sepsislib.notebooks import model_cells
from sepsislib.splits import sample_patients
from sepsislib.variables import ROUTINE_VITALS


class Comparison(NamedTuple):
    name: str
    candidate: Callable
    baseline: Callable
    compare: Callable
    candidate_share: float = 1
    baseline_share: float = 1
    repeats: int = 1  # each side's best time counts


def sample_for_timing(cohort):
    """Row-by-row work takes time in proportion to the rows, so larger cohorts are timed on a sample."""
    return sample_patients(cohort, min(len(cohort), 4_000 if len(cohort) < 100_000 else 8_000))


def assert_close(actual, expected, tolerance=1e-4):
    np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=1e-5)
    return "equal"


def time_reading(cohort, directory):
    files = sorted(directory.iterdir(), key=lambda path: path.stem)[:4_000]

    def read_with_pandas():
        return pd.concat([pd.read_csv(path, sep="|") for path in files])["HR"]

    for name in ("read: first", "read: cached"):
        yield Comparison(
            name,
            lambda: load_source(str(directory)).cohort,
            read_with_pandas,
            lambda actual, expected: assert_close(actual.values["HR"][: len(expected)], expected),
            1,
            len(files) / len(cohort),
        )


def time_rolling(cohort, _):
    vitals, statistics = cohort.values[ROUTINE_VITALS], ["mean", "std", "min", "max"]
    frame = pl.from_pandas(vitals.assign(patient=cohort.patient)).set_sorted("patient")
    columns = [
        getattr(pl.col(name), f"rolling_{statistic}")(
            hours, min_samples=1, **({"ddof": 0} if statistic == "std" else {})
        )
        .over("patient")
        .alias(f"{name} {statistic} {hours}h")
        for hours in (6, 12, 24)
        for name in vitals
        for statistic in statistics
    ]
    yield Comparison(
        "84 rolling features",
        lambda: features.rolling(cohort, vitals, [6, 12, 24], statistics),
        lambda: frame.select(columns),
        lambda actual, expected: assert_close(actual[::50], expected.gather_every(50).to_numpy(), 0.05),
        repeats=3,  # both sides mostly fill new memory, which the system is slow to hand over the first time
    )


def time_bootstrap(cohort, _):
    label, patient, gain = cohort.label, cohort.patient, compute_alarm_gain(cohort)
    score, loop_count = (
        cohort.hour / 100 + np.random.default_rng(0).normal(size=len(label)),
        max(2, 4_000_000 // len(label)),
    )

    def run_vectorized():
        weights = draw_patient_weights(len(cohort), 1_000)
        utility = sum_by_resample(gain * (score > 1), patient, weights) / sum_by_resample(
            gain.clip(min=0), patient, weights
        )
        return np.column_stack([*compute_ranking_metrics(label, score, patient, weights), utility])[1:]

    def run_loop():
        for drawn in draw_patient_weights(len(cohort), 1_000).T[1 : loop_count + 1]:
            rows = np.repeat(np.arange(len(label)), drawn.astype(int)[patient])
            utility = gain[rows][score[rows] > 1].sum() / gain[rows].clip(min=0).sum()
            yield roc_auc_score(label[rows], score[rows]), average_precision_score(label[rows], score[rows]), utility

    yield Comparison(
        "1,000 resamples",
        run_vectorized,
        lambda: list(run_loop()),
        lambda actual, expected: assert_close(actual[:loop_count], expected),
        1,
        loop_count / 1_000,
    )


def time_imputation(cohort, _):
    zhao, random = model_cells("11"), np.random.default_rng(0)
    table = zhao.forward_fill(sample_for_timing(cohort))
    train, truth = (
        table[: len(table) // 2].sample(10_000, random_state=0),
        table[len(table) // 2 :].reset_index(drop=True),
    )
    hidden = truth.notna() & (random.random(truth.shape) < 0.1)
    impute, kernel = fit_imputer(train, 3, 12, 10_000, 0), run_mice(train, 3, 12, 10_000, 0, mean_matching=0)
    new, share = truth.mask(hidden), len(truth) / len(cohort.label)

    def impute_with_miceforest():
        with warnings.catch_warnings(action="ignore"):
            return kernel.impute_new_data(new[list(kernel.working_data)].astype(float)).complete_data()

    def format_errors(*filled):
        return "error {:.2f} against {:.2f}".format(
            *(np.sqrt((((table - truth) / truth.std())[hidden] ** 2).stack().mean()) for table in filled)
        )

    yield Comparison("imputing new rows", lambda: impute(new), impute_with_miceforest, format_errors, share, share)
