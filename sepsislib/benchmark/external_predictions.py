"""Store hourly risks on an open external source, and recompute the published AUROC and utility from them."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from sepsislib.benchmark.prediction_files import PREDICTIONS_DIRECTORY
from sepsislib.cohort import Cohort, compute_offsets
from sepsislib.core.files import write_atomically
from sepsislib.metrics.alarms import compute_alarm_metrics
from sepsislib.metrics.bootstrap import draw_patient_weights
from sepsislib.metrics.ranking import compute_ranking_metrics

EXTERNAL_PREDICTIONS_FILE = f"{PREDICTIONS_DIRECTORY}/25_external.parquet"


def draw_cluster_weights(clusters: pd.Series, resamples: int) -> np.ndarray:
    """Like `draw_patient_weights`, but resample whole clusters, such as hospitals. `clusters` has each patient's."""
    cluster_index, unique_clusters = pd.factorize(clusters, sort=True)
    return draw_patient_weights(len(unique_clusters), resamples)[cluster_index]


def bootstrap_external_metrics(
    cohort: Cohort, risk: np.ndarray, alarm: np.ndarray, weights: np.ndarray
) -> pd.DataFrame:
    """Return the AUROC, within-hour AUROC and utility, with one row per column of `weights`."""
    arguments = cohort.label, risk, cohort.patient, weights
    auroc, within_hour = (compute_ranking_metrics(*arguments, strata)[0] for strata in (None, cohort.hour))
    utility = compute_alarm_metrics(cohort, alarm, weights)["utility"]
    return pd.DataFrame({"auroc": auroc, "auroc_within_hour": within_hour, "utility": utility})


def write_external_predictions(
    run_directory: Path, cohort: Cohort, clusters: pd.Series, predictions: Mapping[str, tuple[np.ndarray, np.ndarray]]
) -> None:
    """Write one row per hour. `predictions` maps each model to its (risk, alarm). The data must be open."""
    cluster_index = pd.factorize(clusters, sort=True)[0][cohort.patient]
    columns = {"patient": cohort.patient, "cluster": cluster_index, "hour": cohort.hour, "label": cohort.label}
    for model, (risk, alarm) in predictions.items():
        columns |= {f"{model}_risk": risk.astype(np.float32), f"{model}_alarm": alarm}
    with write_atomically(run_directory / EXTERNAL_PREDICTIONS_FILE) as path:
        pd.DataFrame(columns).to_parquet(path, index=False, compression="zstd")


def recompute_external_draws(run_directory: Path, resamples: int) -> tuple[Cohort, dict[str, pd.DataFrame]]:
    """Return the stored outcomes, and the `bootstrap_external_metrics` of each stored model."""
    table = pd.read_parquet(run_directory / EXTERNAL_PREDICTIONS_FILE)
    starts = compute_offsets(np.bincount(table["patient"]))
    patients = table.loc[starts[:-1], ["patient", "cluster"]].reset_index(drop=True)
    cohort = Cohort(pd.DataFrame({"ICULOS": table["hour"]}), starts, table["label"].to_numpy(), patients)
    weights, draws = draw_cluster_weights(patients["cluster"], resamples), {}
    for model in (name.removesuffix("_risk") for name in table.columns if name.endswith("_risk")):
        risk, alarm = table[f"{model}_risk"].to_numpy(), table[f"{model}_alarm"].to_numpy()
        draws[model] = bootstrap_external_metrics(cohort, risk, alarm, weights)
    return cohort, draws
