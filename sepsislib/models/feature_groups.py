"""The features of both recipes, in named groups so that notebook 16 can ablate each group."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from itertools import combinations

import numpy as np
import pandas as pd

from sepsislib import features
from sepsislib.cohort import Stays
from sepsislib.features.clinical_scores import compute_bedside_scores, compute_clinical_indices
from sepsislib.models import monotonic_features
from sepsislib.models.extra_inputs import EXTRA_INPUTS
from sepsislib.variables import COLUMNS, CONTEXT, LABS, MEASUREMENTS, ROUTINE_VITALS

COMMON_LABS = ["FiO2", "pH", "PaCO2", "BUN", "Creatinine", "Glucose", "Lactate", "Hct", "WBC", "Platelets", "PTT"]
TREND_VARIABLES = ROUTINE_VITALS + COMMON_LABS


class FeatureContext:
    """Stays, with cached intermediate tables that several feature groups share."""

    def __init__(self, stays: Stays):
        self.stays, self.raw = stays, stays.values[MEASUREMENTS]

    @cached_property
    def latest(self) -> pd.DataFrame:
        return features.last_value(self.stays, self.raw)

    @cached_property
    def scores(self) -> pd.DataFrame:
        latest = self.latest
        derived = {
            "BUN/Creatinine": latest["BUN"] / latest["Creatinine"],
            "O2Sat/FiO2": latest["O2Sat"] / latest["FiO2"],
            "SBP pulse pressure": latest["SBP"] - latest["DBP"],
        }
        tables = [compute_bedside_scores(latest), compute_clinical_indices(latest), pd.DataFrame(derived)]
        return features.side_by_side(tables)

    @cached_property
    def measurement_counts(self) -> pd.DataFrame:
        """The number of laboratory results and of vital signs in each hour, with NaN for 0."""
        counts = {"labs": self.raw[LABS].count(axis=1), "vitals": self.raw[ROUTINE_VITALS].count(axis=1)}
        return pd.DataFrame(counts, dtype=np.float32).replace(0, np.nan)

    def compute_rolling(self, table: pd.DataFrame, hours: int | list[int], statistics: list[str]) -> pd.DataFrame:
        return features.rolling(self.stays, table, hours, statistics)


def build_latest_values(context: FeatureContext) -> list[pd.DataFrame]:
    return [context.latest, context.stays.values[["Age", "Gender"]], context.scores]


def build_time_features(context: FeatureContext) -> list[pd.DataFrame]:
    table = context.stays.values[[*CONTEXT[2:], "ICULOS"]]
    derived = {"ICULOS in hospital": table["ICULOS"] - table["HospAdmTime"]}
    return [table, pd.DataFrame(derived | {"ICULOS of first record": table["ICULOS"] - context.stays.position})]


def build_vital_windows(context: FeatureContext) -> list[pd.DataFrame]:
    return [context.compute_rolling(context.raw[ROUTINE_VITALS], [6, 24], ["mean", "std", "min", "max"])]


def build_last_changes(context: FeatureContext) -> list[pd.DataFrame]:
    return [features.last_change(context.stays, context.raw[TREND_VARIABLES])]


def build_baseline_deviations(context: FeatureContext) -> list[pd.DataFrame]:
    """Compare each latest value with the same stay's 48-hour mean."""
    mean = context.compute_rolling(context.raw[TREND_VARIABLES], 48, ["mean"])
    return [mean, (context.latest[TREND_VARIABLES] - mean.to_numpy()).add_suffix(" above own mean")]


def build_score_trends(context: FeatureContext) -> list[pd.DataFrame]:
    scores = context.scores[["SIRS", "NEWS", "SOFA", "HR/SBP"]]
    increase = (scores - context.compute_rolling(scores, 24, ["min"]).to_numpy()).add_suffix(" rise 24h")
    return [increase, context.compute_rolling(scores, [6, 24], ["mean", "max"])]


def build_ordering_history(context: FeatureContext) -> list[pd.DataFrame]:
    """Compute each measurement's recency and rate. Over a whole stay, these also encode the length of stay."""
    stays, table = context.stays, features.side_by_side([context.raw, context.measurement_counts])
    rate = features.running_count(stays, table).div(stays.position + 1, axis=0).add_suffix(" rate")
    return [features.hours_since(stays, table), rate]


def build_recent_ordering(context: FeatureContext) -> list[pd.DataFrame]:
    selected = context.raw[["Temp", "DBP", "Resp", "EtCO2", "FiO2", "pH", "Lactate", "Glucose", "WBC"]]
    counts = context.measurement_counts.fillna(0).add_suffix(" count")
    mean_counts = context.compute_rolling(counts, [3, 8, 24], ["mean"])
    return [counts, mean_counts, context.compute_rolling(selected, [4, 12], ["count"])]


def build_path_signatures(context: FeatureContext) -> list[pd.DataFrame]:
    """Compute level 2 of the 7-hour path signature: each variable's quadratic variation and pairwise signed areas."""
    path = features.side_by_side([context.latest[["MAP", "HR", "Temp"]], context.scores[["SOFA", "BUN/Creatinine"]]])
    step = features.difference(context.stays, path, 1).set_axis(path.columns, axis=1).fillna(0)
    change = 7 * context.compute_rolling(step, 7, ["mean"]).set_axis(path.columns, axis=1)
    start, pairs = path - change, list(combinations(path.columns, 2))
    area = pd.DataFrame({f"{a} area with {b}": path[a] * step[b] - path[b] * step[a] for a, b in pairs})
    origin_term = np.column_stack([start[a] * change[b] - start[b] * change[a] for a, b in pairs])
    variation = context.compute_rolling((step**2).add_suffix(" variation"), 7, ["mean"])
    return [change.add_suffix(" change 7h"), variation, 7 * context.compute_rolling(area, 7, ["mean"]) - origin_term]


def build_short_windows(context: FeatureContext) -> list[pd.DataFrame]:
    """Compute the measurement counts and vital sign extremes that the Challenge's winning entry used."""
    counts = context.compute_rolling(context.raw[["Temp", *LABS]], 8, ["count"])
    return [counts, context.compute_rolling(context.raw[ROUTINE_VITALS], 6, ["min", "max"])]


def build_zero_filled_trends(context: FeatureContext) -> list[pd.DataFrame]:
    """Compute changes with 0 for NaN, because missingness would reveal a short length of stay."""
    latest = context.latest[TREND_VARIABLES]
    deviation = latest - context.compute_rolling(latest, 24, ["mean"]).to_numpy()
    return [deviation.add_suffix(" above own mean").fillna(0), build_last_changes(context)[0].fillna(0)]


def build_respiratory_support(context: FeatureContext) -> list[pd.DataFrame]:
    """Encode the recency of FiO2 and EtCO2, which are recorded while a patient is on oxygen or a ventilator."""
    stays, raw = context.stays, context.raw
    table = pd.DataFrame({"FiO2": (raw["FiO2"] - 0.21).clip(lower=0), "EtCO2": raw["EtCO2"]})
    return [features.last_value(stays, table, hours).fillna(0).add_suffix(f" within {hours}h") for hours in (4, 12)]


def _build_extra_group(name: str, context: FeatureContext) -> list[pd.DataFrame]:
    return EXTRA_INPUTS[name].build_features(context.stays, context.stays.values.reindex(columns=[name]))


FEATURE_GROUPS: dict[str, Callable[[FeatureContext], list[pd.DataFrame]]] = {  # model.json stores these keys
    "values": build_latest_values,
    "clock": build_time_features,
    "vital windows": build_vital_windows,
    "changes": build_last_changes,
    "own baseline": build_baseline_deviations,
    "score trends": build_score_trends,
    "ordering history": build_ordering_history,
    "recent ordering": build_recent_ordering,
    "signatures": build_path_signatures,
    "short windows": build_short_windows,
    "signs": lambda context: monotonic_features.build_levels(context.stays, context.latest),
    "signs over a day": lambda context: monotonic_features.build_windows(context.stays, context.latest),
    "worsening": lambda context: monotonic_features.build_trends(context.stays, context.latest),
    # No current recipe uses these two, but bedside models saved by release 0.1.0 do.
    "steady trends": build_zero_filled_trends,
    "respiratory support": build_respiratory_support,
    **{name: partial(_build_extra_group, name) for name in EXTRA_INPUTS},
}


def build_empty_stay() -> Stays:
    """Return one hour with no values, from which `build_feature_table` gives the feature names."""
    return Stays(pd.DataFrame(np.nan, [0], COLUMNS), np.array([0, 1]))


def build_feature_table(stays: Stays, groups: Iterable[str]) -> pd.DataFrame:
    context = FeatureContext(stays)
    return features.side_by_side(table for group in groups for table in FEATURE_GROUPS[group](context))
