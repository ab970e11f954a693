"""Compute the case review: each eligible stay's result, and the hourly record of those with a case or a false alert."""

import numpy as np
import pandas as pd

from sepsislib.cohort import Cohort
from sepsislib.hospital.alerts import count_alerts
from sepsislib.hospital.comparison import Comparison
from sepsislib.hospital.provenance import Provenance
from sepsislib.ingestion.outcomes import get_sites
from sepsislib.metrics.alarms import compute_lead_times, find_episode_starts, find_timely_rows
from sepsislib.metrics.treatment import find_first_treatments
from sepsislib.reporting.review_page.render import Review

PLOTTED_VITALS = ["HR", "Resp", "SBP", "MAP", "Temp", "O2Sat"]
FOLLOW_UP_HOURS = 45  # after evaluation ends, so 48 after onset; a longer axis would compress the warning window


def _format_admission_times(patients: pd.DataFrame) -> pd.Series:
    """Return the local clock time of each stay's hour 0, if the source has dates."""
    if "admitted" not in patients:
        return pd.Series(np.nan, patients.index)
    offset = (
        pd.to_timedelta(patients["utc_offset"].fillna(0), unit="h") if "utc_offset" in patients else pd.Timedelta(0)
    )
    return (patients["admitted"] + offset).dt.strftime("%Y-%m-%d %H:%M")


def build_stay_table(comparison: Comparison, alert: np.ndarray) -> pd.DataFrame:
    """Return one row per eligible stay. Hours count from admission, and a cell that does not apply is NaN."""
    cohort, census, history = comparison.outcomes, comparison.census, comparison.history
    counts, patient_ids = count_alerts(cohort, alert, history), cohort.patients["patient_id"]
    results = {"caught": counts["caught"], "missed": cohort.onset_known, "onset too early to judge": cohort.septic}
    first_alert_hour = np.fmin.reduceat(np.where(alert, cohort.hour, np.nan), cohort.starts[:-1])
    columns = {
        "patient_id": patient_ids,
        "hospital": get_sites(cohort),
        "admitted": _format_admission_times(census.patients).to_numpy()[census.get_stay_indices(patient_ids)],
        "last_evaluated_hour": cohort.hour[cohort.starts[1:] - 1],
        "result": np.select(list(results.values()), list(results), "no sepsis"),
        "onset_hour": np.where(cohort.onset_known, cohort.hour[cohort.starts[:-1]] + cohort.onset, np.nan),
        "alerts": counts["alerts"],
        "false_alerts": counts["false_alerts"],
        "first_alert_hour": first_alert_hour,
        "hours_before_onset": np.where(counts["caught"], compute_lead_times(cohort, alert), np.nan),
        "has_treatment_records": history.has_records.astype(int),
        **find_first_treatments(census.treatments, patient_ids).round(4).reset_index(drop=True),
        "caught_before_treatment": counts["caught_before_treatment"].where(counts["cases_with_records"] > 0),
        "alerts_on_antibiotics": counts["alerts_on_antibiotics"].where(history.has_medication_records),
    }
    return pd.DataFrame(columns)


def _find_peak_rows(comparison: Comparison, is_missed: np.ndarray) -> np.ndarray:
    """Return the row of each missed case's highest score within the warning window."""
    cohort, scores = comparison.outcomes, comparison.scores
    rows = find_timely_rows(cohort, is_missed[cohort.patient] & scores.covered)
    return pd.Series(scores.risk[rows], rows).groupby(cohort.patient[rows]).idxmax().to_numpy(int)


def _build_hourly_table(comparison: Comparison, is_listed: np.ndarray) -> pd.DataFrame:
    """Return the hours of the listed stays, up to FOLLOW_UP_HOURS after evaluation ends."""
    census, scores = comparison.census, comparison.scores.on_census
    assert scores
    stays = census.get_stay_indices(comparison.outcomes.patients["patient_id"][is_listed])
    lengths = np.minimum(census.lengths[stays], comparison.outcomes.lengths[is_listed] + FOLLOW_UP_HOURS)
    [(_, alarm)], rows = comparison.operating_point.list_alarms(scores), census.rows(stays, lengths)
    columns = {
        "stay": np.repeat(np.arange(len(stays)), lengths),
        "hour": census.hour[rows],
        "risk": np.where(scores.covered, scores.risk, np.nan)[rows] * (-1 if scores.lower_is_worse else 1),
        "alert": find_episode_starts(census, alarm)[rows].astype(int),
    }
    return pd.DataFrame(columns).join(
        census.values[PLOTTED_VITALS].take(rows).reset_index(drop=True).astype(float).round(1)
    )


def _explain_rows(cohort: Cohort, rows: np.ndarray, provenance: Provenance) -> np.ndarray:
    from sepsislib.models.explanations import PathExplainer  # deferred: SciPy is slow to import

    # A reason depends only on earlier hours, so each stay is truncated at its last requested row.
    lengths = np.zeros(len(cohort), int)
    np.maximum.at(lengths, cohort.patient[rows], cohort.position[rows] + 1)
    stays, lengths = np.flatnonzero(lengths), lengths[lengths > 0]
    explain = PathExplainer(provenance.model.ensemble, cohort)
    return explain(cohort.take(stays, lengths), np.isin(cohort.rows(stays, lengths), rows))


def summarize_review(cohort: Cohort, comparison: Comparison, provenance: Provenance, warnings: list[str]) -> Review:
    scores, alert = comparison.scores, find_episode_starts(cohort, comparison.alarm)
    table = build_stay_table(comparison, alert)
    is_listed = (table["result"].isin(["caught", "missed"]) | (table["false_alerts"] > 0)).to_numpy()
    peak_rows = _find_peak_rows(comparison, (table["result"] == "missed").to_numpy())
    listed = table.assign(peak_hour=pd.Series(cohort.hour[peak_rows], cohort.patient[peak_rows]))[is_listed]

    rows = np.union1d(np.flatnonzero(alert & is_listed[cohort.patient]), peak_rows)
    reasons = pd.DataFrame({"stay": listed.index.get_indexer(cohort.patient[rows]), "hour": cohort.hour[rows]})
    reasons["text"] = _explain_rows(cohort, rows, provenance) if provenance.matches_primary and len(rows) else ""
    events = comparison.census.treatments
    treatments = events.assign(stay=pd.Index(listed["patient_id"]).get_indexer(events["stay_id"])).round({"hour": 1})
    threshold = comparison.infer_threshold_in_use(provenance)
    settings = {
        "score_name": scores.name,
        "is_probability": scores.is_probability,
        "has_reasons": provenance.matches_primary,
        "threshold": -threshold if threshold is not None and scores.lower_is_worse else threshold,
    }
    treatments = treatments[["stay", "hour", "variable"]].drop_duplicates().sort_values(["stay", "hour"])
    hours = _build_hourly_table(comparison, is_listed)
    return Review(table, listed, hours, treatments, reasons, settings, warnings)
