"""Optional model inputs that the Challenge's records lack, and their features.

As in `monotonic_features`, each feature is non-decreasing as the latest value worsens, and no value counts as normal.
"""

from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from sepsislib import features
from sepsislib.cohort import Stays
from sepsislib.variables import PRESSORS

NORMAL_GCS = 15
NORMAL_URINE_RATE = 60  # mL/h


def _build_gcs_features(stays: Stays, gcs: pd.DataFrame) -> list[pd.DataFrame]:
    deficit = (NORMAL_GCS - features.last_value(stays, gcs)).fillna(0).add_suffix(" low")
    increase = (deficit - features.rolling(stays, deficit, 24, ["min"]).to_numpy()).add_suffix(" rise 24h")
    return [deficit, features.rolling(stays, deficit, [6, 24], ["mean"]), increase]


def _build_urine_features(stays: Stays, volume: pd.DataFrame) -> list[pd.DataFrame]:
    """Compute the deficit in the mean hourly volume. A window with no record has none, since 0 mL would be anuria."""
    rate = features.rolling(stays, volume.fillna(0), [6, 24], ["mean"])
    has_record = features.rolling(stays, volume, [6, 24], ["count"]).to_numpy() > 0
    return [(NORMAL_URINE_RATE - rate).clip(0, NORMAL_URINE_RATE).where(has_record, 0).add_suffix(" low")]


def _make_support_builder(duration_hours: int) -> Callable[[Stays, pd.DataFrame], list[pd.DataFrame]]:
    """Return the feature builder of a 0-or-1 treatment whose record stays valid for `duration_hours`."""

    def build_features(stays: Stays, records: pd.DataFrame) -> list[pd.DataFrame]:
        is_active = features.last_value(stays, records, duration_hours).fillna(0).add_suffix(" active")
        start = (is_active - features.rolling(stays, is_active, 12, ["min"]).to_numpy()).add_suffix(" rise 12h")
        return [is_active, features.rolling(stays, is_active, 24, ["mean"]), start]

    return build_features


class ExtraInput(NamedTuple):
    display_name: str
    unit: str
    event_variables: list[str]
    aggregation: str  # of the values that become known in one hour
    build_features: Callable[[Stays, pd.DataFrame], list[pd.DataFrame]]


EXTRA_INPUTS = {  # each key is also a column of `Stays.values` and a feature group
    "GCS": ExtraInput("Glasgow Coma Scale", "", ["GCS"], "min", _build_gcs_features),
    "Urine": ExtraInput("urine output", "mL", ["Urine"], "sum", _build_urine_features),
    "Ventilated": ExtraInput("ventilation", "on or off", ["Ventilated"], "max", _make_support_builder(8)),
    "Vasopressors": ExtraInput("vasopressors", "on or off", PRESSORS, "max", _make_support_builder(1)),
}
