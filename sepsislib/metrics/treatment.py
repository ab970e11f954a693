"""Alerts relative to treatment: whether clinicians had already given an antibiotic or taken a culture.

`events` is a table of stay_id, hour, known and variable, such as `Events.table`. Times are hours since admission.
An hourly row, and so its alert, is timed at the end of its hour.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from sepsislib.cohort import Cohort, Stays
from sepsislib.metrics.alarms import compute_lead_times

ANTIBIOTICS, CULTURES = ["Antibiotic", "Antibiotic_continued"], ["Culture"]
COURSE_GAP_HOURS = 48  # a dose covers 24 hours, and its course ends after a further 24 with no dose
RECORD_FLAGS = ["antibiotics_recorded", "cultures_recorded"]  # optional columns of `Events.stays`

type StayIds = pd.Series | pd.Index


def _get_stay_indices(events: pd.DataFrame, stay_ids: StayIds) -> np.ndarray:
    """Return each event's index in `stay_ids`, or -1. Ids are compared as strings, as a cohort stores them."""
    return pd.Index(stay_ids).astype("str").get_indexer(events["stay_id"].astype("str"))


def flag_recent_events(
    events: pd.DataFrame,
    stay_ids: StayIds,
    times: np.ndarray,
    lookback_hours: float,
    stay: np.ndarray | None = None,
    visible_from: Literal["hour", "known"] = "hour",
) -> np.ndarray:
    """Flag each of `times` that is at most `lookback_hours` after an event of its stay.

    `stay` is each time's index in `stay_ids`; by default there is one time per stay.
    """
    spans = pd.DataFrame({"stay": _get_stay_indices(events, stay_ids), "time": events[visible_from].to_numpy(float)})
    spans = spans.assign(end=events["hour"].to_numpy(float) + lookback_hours).sort_values("time")
    spans["end"] = spans.groupby("stay")["end"].cummax()
    queries = pd.DataFrame({"stay": np.arange(len(times)) if stay is None else stay, "time": np.asarray(times, float)})
    queries = queries[queries["stay"].isin(spans["stay"])].sort_values("time")
    matched = pd.merge_asof(queries, spans, on="time", by="stay")
    is_recent = np.zeros(len(times), bool)
    is_recent[queries.index] = matched["time"] <= matched["end"]
    return is_recent


def flag_on_antibiotics(stays: Stays, stay_ids: StayIds, events: pd.DataFrame) -> np.ndarray:
    """Flag the rows of `stays` in a course of systemic antibiotics, using only doses known by the end of each hour."""
    doses = events[events["variable"].isin(ANTIBIOTICS)]
    return flag_recent_events(doses, stay_ids, stays.hour, COURSE_GAP_HOURS, stays.patient, visible_from="known")


def find_first_treatments(events: pd.DataFrame, stay_ids: StayIds) -> pd.DataFrame:
    """Return `first_antibiotic_hour` and `first_culture_hour` by stay id, or NaN where there is no such event."""
    columns = {}
    for name, variables in {"first_antibiotic_hour": ANTIBIOTICS, "first_culture_hour": CULTURES}.items():
        selected = events[events["variable"].isin(variables)]
        first_hours = selected["hour"].groupby(_get_stay_indices(selected, stay_ids)).min()
        columns[name] = first_hours.reindex(range(len(stay_ids))).to_numpy(float)
    return pd.DataFrame(columns, pd.Index(stay_ids))


@dataclass(frozen=True)
class TreatmentHistory:
    """A cohort's treatments. A stay without the relevant records is in no numerator or denominator."""

    first_hour: np.ndarray  # per stay: the first antibiotic or culture, or NaN
    on_antibiotics: np.ndarray  # per row
    has_records: np.ndarray  # per stay: whether `first_hour` was observable
    has_medication_records: np.ndarray  # per stay: whether `on_antibiotics` was observable


def build_treatment_history(cohort: Cohort, events: pd.DataFrame, stays: pd.DataFrame) -> TreatmentHistory:
    """`stays` is indexed by stay id, and the first of RECORD_FLAGS that it has marks the stays with records.

    A source with no antibiotic among its `events` counts as not recording them, and likewise for cultures.
    """
    stay_ids = cohort.patients["patient_id"]
    unrecorded_ids = stays.index[~stays.filter(RECORD_FLAGS).iloc[:, :1].all(axis=1)]
    is_recorded = ~stay_ids.isin(unrecorded_ids.astype("str")).to_numpy()
    return TreatmentHistory(
        first_hour=find_first_treatments(events, stay_ids).min(axis=1).to_numpy(),
        on_antibiotics=flag_on_antibiotics(cohort, stay_ids, events),
        has_records=is_recorded & events["variable"].isin(ANTIBIOTICS + CULTURES).any(),
        has_medication_records=is_recorded & events["variable"].isin(ANTIBIOTICS).any(),
    )


def count_alerts_by_treatment(cohort: Cohort, alert: np.ndarray, history: TreatmentHistory) -> pd.DataFrame:
    """Return one row per patient, with the counts that `compute_treatment_rates` needs.

    `alert` is the mask from `find_episode_starts`. A case is caught before treatment if its first timely alert
    precedes every antibiotic and culture of the stay.
    """
    stay, has_records = cohort.patient[alert], history.has_records
    is_caught = (compute_lead_times(cohort, alert) > 0) & has_records
    is_after_treatment = compute_hours_before_treatment(cohort, alert, history) <= 0

    def count_alerts(mask: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.bincount(stay[mask], minlength=len(cohort))

    counts = {
        "cases_with_records": cohort.onset_known & has_records,
        "caught_before_treatment": is_caught & ~is_after_treatment,
        "caught_after_treatment": is_caught & is_after_treatment,
        "alerts_with_records": count_alerts() * has_records,
        "alerts_after_treatment": count_alerts(cohort.hour[alert] >= history.first_hour[stay]) * has_records,
        "alerts_with_medication_records": count_alerts() * history.has_medication_records,
        "alerts_on_antibiotics": count_alerts(history.on_antibiotics[alert]) * history.has_medication_records,
    }
    return pd.DataFrame(counts).astype(np.int64)


def compute_hours_before_treatment(cohort: Cohort, alert: np.ndarray, history: TreatmentHistory) -> np.ndarray:
    """Return, per stay, the hours from the first timely alert to the first treatment, or NaN if either is absent."""
    lead_time = compute_lead_times(cohort, alert)
    alert_hour = cohort.hour[cohort.starts[:-1]] + cohort.onset - lead_time
    return np.where((lead_time > 0) & history.has_records, history.first_hour - alert_hour, np.nan)


def compute_treatment_rates(totals: pd.DataFrame) -> pd.DataFrame:
    rates = {
        "caught_before_treatment": totals["caught_before_treatment"] / totals["cases_with_records"],
        "alerts_after_treatment": totals["alerts_after_treatment"] / totals["alerts_with_records"],
        "alerts_on_antibiotics": totals["alerts_on_antibiotics"] / totals["alerts_with_medication_records"],
    }
    return pd.DataFrame(rates)
