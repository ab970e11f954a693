"""Align scores with irregular timestamps, such as a vendor's, with a cohort's hourly rows."""

import numpy as np
import pandas as pd

from sepsislib.cohort import Cohort, Stays
from sepsislib.core.errors import InputError
from sepsislib.hospital.time_offsets import check_time_offset
from sepsislib.ingestion.export.files import Table

CARRY_FORWARD_HOURS = 24


def _drop_duplicates(scores: pd.DataFrame, input_table: Table) -> pd.DataFrame:
    scores = scores.drop_duplicates(list(scores.columns.intersection(["stay", "elapsed", "risk", "alarm"])))
    if (conflicts := scores.duplicated(["stay", "elapsed"])).any():
        location = input_table.locate_row(int(scores["row"][conflicts].iloc[0]))
        raise InputError(f"{location}: conflicting scores for one patient and timestamp. Keep only one.")
    return scores


def carry_scores_forward(scores: pd.DataFrame, stays: Stays) -> pd.DataFrame:
    """Return the latest score at the end of each hour of `stays`, or NaN if none is within CARRY_FORWARD_HOURS.

    `scores` has stay, elapsed (hours since admission), row, risk and optionally alarm, which is not carried forward.
    """
    scores = scores.assign(hour=np.ceil(scores["elapsed"]).astype(np.int64)).sort_values("elapsed")
    sorted_hours = pd.DataFrame({"stay": stays.patient, "hour": stays.hour}).sort_values("hour", kind="stable")
    hourly_scores = scores[["stay", "hour", "row", "risk"]]
    aligned = pd.merge_asof(sorted_hours, hourly_scores, on="hour", by="stay", tolerance=CARRY_FORWARD_HOURS - 1)
    aligned = aligned.set_axis(sorted_hours.index).sort_index()
    if "alarm" in scores:
        aligned = aligned.join(scores.groupby(["stay", "hour"])["alarm"].max(), on=["stay", "hour"])
    return aligned


def align_timed_scores(scores: pd.DataFrame, cohort: Cohort, input_table: Table) -> pd.DataFrame:
    """Apply `carry_scores_forward`. Raise InputError if the scores conflict, or their times do not fit the stays."""
    scores = _drop_duplicates(scores, input_table).sort_values("elapsed")
    aligned = carry_scores_forward(scores, cohort)
    if (coverage := aligned["risk"].notna().mean()) < 0.5:
        raise InputError(
            f"{input_table.name}: ids match, but only {coverage:.0%} of the hours have a score in the previous "
            f"{CARRY_FORWARD_HOURS} hours. Check the period, time zone, time unit and day/month order."
        )
    check_time_offset(scores, aligned["risk"], cohort, input_table.name)
    return aligned
