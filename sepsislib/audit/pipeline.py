"""Audit a function from raw rows to test predictions, by running it on real rows, noise and truncated records."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import scipy

from sepsislib.audit.baselines import MIN_TEST_CASES, Baseline, summarize_scores
from sepsislib.audit.checks import Check
from sepsislib.audit.noise import randomize_table
from sepsislib.audit.panel import Panel
from sepsislib.audit.reading import read_scores, read_table
from sepsislib.audit.result import AuditResult, count_rows
from sepsislib.audit.score_checks import check_predictions
from sepsislib.core.errors import InputError
from sepsislib.splits import SEED
from sepsislib.tables import with_interval

type Pipeline = Callable[[pd.DataFrame], pd.DataFrame]

MAX_NOISE_AUROC = 0.85  # time and the pattern of measurements alone reach 0.81 in the common benchmark
MAX_EQUAL_NOISE_AUROC = 0.7  # the limit if the real values score no higher than the noise
COMPARED_ROWS = 3  # the last scored rows before a cut, where later rows have the most influence
MIN_GROUP_PATIENTS = 10


def check_negative_control(real: Baseline | None, noise: Baseline | None) -> Check:
    if real is None or noise is None:
        return Check("not_checked", f"The check needs {MIN_TEST_CASES} test patients in each class.")
    evidence = (
        f"With every value replaced by noise, the pipeline has an AUROC of {with_interval(noise, 'auroc')}, against "
        f"{real['auroc']:.3f} on the real values."
    )
    limit = MAX_EQUAL_NOISE_AUROC if noise["auroc"] >= real["auroc"] else MAX_NOISE_AUROC
    return Check("fail" if noise["auroc_low"] > limit else "pass", evidence, noise["auroc"])


def _draw_cuts(panel: Panel, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (a mask of the rows after each patient's cut, a mask of the patients whose records are really cut).

    A cut follows a random scored row. It leaves a case a positive row, so that a stratified split stays the same.
    Half of the patients with a cut are left whole, to show how far predictions change for other reasons.
    """
    random = np.random.default_rng(SEED)
    has_outcome = pd.Series(panel.label).groupby(panel.patient).cummax().to_numpy() == panel.is_case[panel.patient]
    last_time = panel.time[panel.first_rows + panel.lengths - 1][panel.patient]
    candidates = random.permutation(np.flatnonzero(np.isfinite(score) & has_outcome & (panel.time < last_time)))
    patients, indices = np.unique(panel.patient[candidates], return_index=True)
    cut_time, is_truncated = np.full(panel.patient_count, np.inf), np.zeros(panel.patient_count, bool)
    cut_time[patients] = panel.time[candidates[indices]]
    is_truncated[random.permutation(patients)[::2]] = True
    return panel.time > cut_time[panel.patient], is_truncated


def check_future_rows(panel: Panel, score: np.ndarray, predict_without: Callable[[np.ndarray], np.ndarray]) -> Check:
    """`predict_without` runs the pipeline without the masked rows."""
    is_after_cut, is_truncated = _draw_cuts(panel, score)
    too_few = Check(
        "not_checked",
        f"The check needs {2 * MIN_GROUP_PATIENTS} test patients with a prediction before their last row, which is "
        "still a test row after later rows are removed.",
    )
    if is_truncated.sum() < MIN_GROUP_PATIENTS:
        return too_few
    change = np.abs(predict_without(is_after_cut & is_truncated[panel.patient]) - score)
    has_cut = np.logical_or.reduceat(is_after_cut, panel.first_rows)[panel.patient]
    compared = pd.Series(change, panel.patient)[has_cut & ~is_after_cut].dropna()
    by_patient = compared.groupby(level=0).tail(COMPARED_ROWS).groupby(level=0).mean()
    by_patient = by_patient.where(by_patient > 1e-5 * np.nanstd(score), 0)  # batching changes the last digits
    truncated, whole = by_patient[is_truncated[by_patient.index]], by_patient[~is_truncated[by_patient.index]]
    if min(len(truncated), len(whole)) < MIN_GROUP_PATIENTS:
        return too_few
    evidence = (
        f"Removing later rows changed the earlier predictions of {(truncated > 0).sum():,} of {len(truncated):,} "
        f"patients, by {truncated.mean():.2g} on average. Predictions changed for {(whole > 0).sum():,} of "
        f"{len(whole):,} patients whose records were left whole, by {whole.mean():.2g}."
    )
    size = float((truncated > 0).mean())
    if not truncated.any():
        return Check("pass", evidence, size)
    if not whole.any() or scipy.stats.mannwhitneyu(truncated, whole, alternative="greater").pvalue < 0.001:
        return Check("fail", evidence, size)
    return Check(
        "not_checked",
        f"{evidence} So the fitted model changed, which could hide a small effect. Seed the pipeline, hold out one "
        "set of patients, and fit imputers and scalers on the training rows only.",
    )


def audit_pipeline(
    pipeline: Pipeline, table: pd.DataFrame, id: str, time: str, label: str, keep: Sequence[str] = ()
) -> AuditResult:
    """Run `pipeline` three times: on `table`, on noise, and with later rows removed.

    `pipeline` takes raw rows, and does its own filling, splitting and training. It returns the test rows' `id` and
    `time` columns and a score. `keep` names other columns that the noise must not replace, such as a split column.
    """
    if not callable(pipeline) or not isinstance(table, pd.DataFrame):
        raise InputError(
            f"`pipeline` must be a function and `table` a pandas DataFrame, not {type(pipeline).__name__} and "
            f"{type(table).__name__}."
        )
    noise_table = randomize_table(table, id, time, label, keep)
    panel, keys, source_rows, _, notes = read_table(table[[id, time, label]], id, time, label)

    def predict(rows: pd.DataFrame) -> np.ndarray:
        output = pipeline(rows.reset_index(drop=True))
        if not isinstance(output, pd.DataFrame):
            raise InputError(
                f"`pipeline` returned {type(output).__name__}. Return a DataFrame of the test rows with the columns "
                f"{id}, {time} and risk."
            )
        return read_scores(output, keys, [id, time, label], frame_name="the pipeline's output")[0]

    def predict_without(is_removed: np.ndarray) -> np.ndarray:
        return predict(table[~np.isin(np.arange(len(table)), source_rows[is_removed])])

    scores, baselines = {"predictions": predict(table), "noise": predict(noise_table)}, {}
    for name, score in scores.items():
        rows = np.flatnonzero(np.isfinite(score))
        baselines[name] = summarize_scores(panel, rows, score[rows])
    checks = {
        "negative_control": check_negative_control(baselines["predictions"], baselines["noise"]),
        "future_rows": check_future_rows(panel, scores["predictions"], predict_without),
        **check_predictions(panel, scores["predictions"]),
    }
    return AuditResult(
        "pipeline", getattr(pipeline, "__name__", "the pipeline"), count_rows(panel), checks, baselines, notes
    )
