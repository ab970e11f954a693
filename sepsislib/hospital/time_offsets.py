"""Detect scores whose timestamps are offset from the source's. Early timestamps let a score read the future."""

import numpy as np
import pandas as pd

from sepsislib.cohort import Cohort
from sepsislib.core.errors import InputError
from sepsislib.features import last_value

MIN_STAYS_FOR_OFFSET_CHECK = 20
MAX_OFFSET_HOURS = 14  # the largest UTC offset
TOLERATED_LEAD_HOURS = 1  # a monitor's value can reach a vendor before it is charted
MIN_Z_SCORE, MIN_CORRELATION = 5, 0.1
VITAL_SIGNS = ["HR", "Resp", "Temp", "SBP", "MAP", "O2Sat"]
REMEDY = "which suggests another time zone, such as UTC. Use the source's time zone or add UTC offsets."


def estimate_lead_over_vitals(risk: pd.Series, cohort: Cohort) -> int | None:
    """Return the hours by which the hourly changes of `risk` precede those of the vital signs, or None if unclear.

    The lead is the peak of their cross-correlation. It is 0 or negative for a score that uses only the past.
    """
    levels = last_value(cohort, cohort.values[VITAL_SIGNS]).assign(risk=risk.rank())
    changes = levels.groupby(cohort.patient).diff().replace(0, np.nan)
    # Orient each sign along the score, since regression to the mean gives peaks of the opposite sign at other leads.
    changes = (np.sign(levels.corr()["risk"]) * changes / changes.std()).fillna(0).clip(-3, 3)
    risk_change, vital_changes = changes.pop("risk").to_numpy(), changes.to_numpy()
    rows, correlations = np.flatnonzero(risk_change), pd.Series(dtype=float)
    position, length = cohort.position[rows], cohort.lengths[cohort.patient[rows]]
    for lead in range(-MAX_OFFSET_HOURS, MAX_OFFSET_HOURS + 1):
        paired = rows[(position + lead >= 0) & (position + lead < length)]
        x, y = risk_change[paired], vital_changes[paired + lead]
        is_significant = x @ y > MIN_Z_SCORE * np.sqrt(x**2 @ y**2)
        correlations.loc[lead] = np.max(is_significant * (x @ y) / np.sqrt(x @ x * (y**2).sum(axis=0) + 1e-9))
    # A score that is updated every few hours has a plateau, which starts at its lead and extends into the past.
    plateau = correlations[correlations >= max(MIN_CORRELATION, correlations.max() / 2)]
    return int(plateau.index.max()) if len(plateau) else None


def check_time_offset(scores: pd.DataFrame, risk: pd.Series, cohort: Cohort, table_name: str) -> None:
    """Raise InputError if `scores` (stay and elapsed, sorted by time) seem offset. `risk` is their hourly form."""
    lead = estimate_lead_over_vitals(risk, cohort)
    if lead is not None and lead > TOLERATED_LEAD_HOURS:
        raise InputError(f"{table_name}: scores change about {lead} hours before the vital signs do, {REMEDY}")
    control_times = scores[~cohort.septic[scores["stay"]]].groupby("stay")["elapsed"]  # septic stays are truncated
    first_times, last_times = control_times.min(), control_times.max()
    if len(first_times) < MIN_STAYS_FOR_OFFSET_CHECK:
        return
    start_offset = (first_times - (cohort.hour[cohort.starts[:-1]] - 1)[first_times.index]).median()
    end_offsets = last_times - cohort.hour[cohort.starts[1:] - 1][last_times.index]
    end_offset, median_interval = end_offsets.median(), control_times.diff().median()
    if (start_offset < -1 or end_offset > 1) and abs(start_offset - end_offset) <= 2 * median_interval + 2:
        offset = (start_offset + end_offset) / 2
        direction = "after" if offset > 0 else "before"
        raise InputError(
            f"{table_name}: scores start and end about {abs(offset):.0f} hours {direction} the stays, {REMEDY}"
        )
    # A late start hides the offset at admission. But at any update interval, some scores fall near a stay's end.
    end_gap = -end_offsets.quantile(0.9)
    if lead is None and end_gap > 1.5 + 0.3 * median_interval:
        raise InputError(
            f"{table_name}: in nine stays of ten, scores end about {end_gap:.0f} hours or more before the stay does, "
            f"{REMEDY} If the times are right, export the scores up to the end of each stay."
        )
