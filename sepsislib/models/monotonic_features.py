"""The bedside recipe's features, which keep two invariants whatever trees are trained on them.

Each feature depends only on latest values, so it is invariant to forward filling in an export. Each feature of a
variable with a known direction is non-decreasing as that variable's latest value worsens.
"""

import numpy as np
import pandas as pd

from sepsislib import features
from sepsislib.cohort import Stays
from sepsislib.variables import ROUTINE_VITALS, VARIABLES

WORSE_WHEN_HIGH = ["HR", "Resp", "Temp", "FiO2", "Lactate", "BUN", "Creatinine", "Bilirubin_total", "AST", "PTT", "WBC"]
WORSE_WHEN_LOW = [
    *("SBP", "MAP", "DBP", "O2Sat", "Temp", "SaO2", "pH", "BaseExcess", "HCO3", "Platelets", "Hgb", "Hct", "WBC")
]
# Calcium is excluded: hospitals record either total or ionized calcium under the same name.
UNCONSTRAINED_VARIABLES = [
    *("PaCO2", "EtCO2", "Glucose", "Potassium", "Magnesium", "Phosphate", "Chloride", "Fibrinogen", "Alkalinephos")
]
TREND_LABS = ["FiO2", "Lactate", "BUN", "Creatinine", "WBC", "Platelets", "pH", "Hct", "PTT"]
RANGE_VARIABLES = ["PaCO2", "EtCO2", "Glucose", "Potassium"]
TYPICAL_PRESSURES = {"SBP": 124, "MAP": 82, "DBP": 64}  # mmHg, in intensive care; only their ratios matter


def _impute_column(table: pd.DataFrame, name: str) -> np.ndarray:
    """Replace NaN with the variable's normal value, so that no tree can split on missingness."""
    values = table[name].to_numpy(np.float32)
    return np.where(np.isnan(values), np.float32(VARIABLES[name].normal), values)


def impute_normal_values(table: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({name: _impute_column(table, name) for name in table}, copy=False)


def impute_pressures(latest: pd.DataFrame) -> pd.DataFrame:
    """Impute each missing blood pressure from the measured pressures' mean ratio to TYPICAL_PRESSURES."""
    ratios = np.array([latest[name].to_numpy() / typical for name, typical in TYPICAL_PRESSURES.items()])
    with np.errstate(invalid="ignore"):
        ratio = pd.Series(np.nansum(ratios, axis=0) / np.isfinite(ratios).sum(axis=0), latest.index, np.float32)
    return latest.assign(**{name: latest[name].fillna(ratio * typical) for name, typical in TYPICAL_PRESSURES.items()})


def compute_severity(latest: pd.DataFrame) -> pd.DataFrame:
    """Return each variable's deviation from normal, where higher is worse. A two-sided variable gets two columns."""
    columns = {}
    for side, names, sign in (("high", WORSE_WHEN_HIGH, 1), ("low", WORSE_WHEN_LOW, -1)):
        for name in (name for name in names if name in latest):
            deviation = sign * (_impute_column(latest, name) - VARIABLES[name].normal)
            is_two_sided = name in WORSE_WHEN_HIGH and name in WORSE_WHEN_LOW
            columns[f"{name} {side}"] = deviation.clip(min=0) if is_two_sided else deviation
    return pd.DataFrame(columns, copy=False)


def build_levels(stays: Stays, latest: pd.DataFrame) -> list[pd.DataFrame]:
    unconstrained = [latest[UNCONSTRAINED_VARIABLES], stays.values[["Age", "Gender"]]]
    return [compute_severity(impute_pressures(latest)), *map(impute_normal_values, unconstrained)]


def build_windows(stays: Stays, latest: pd.DataFrame) -> list[pd.DataFrame]:
    vitals = compute_severity(impute_pressures(latest[ROUTINE_VITALS]))
    return [features.rolling(stays, vitals, [6, 24], ["mean", "min", "max"])]


def build_trends(stays: Stays, latest: pd.DataFrame) -> list[pd.DataFrame]:
    """Compute trends without `impute_pressures`: a worse old value of one pressure would imply another's recovery."""
    labs = compute_severity(latest[TREND_LABS])
    severity = pd.concat([compute_severity(latest[ROUTINE_VITALS]), labs], axis=1)
    return [
        (severity - features.rolling(stays, severity, 24, ["mean"]).to_numpy()).add_suffix(" above own mean"),
        (labs - features.rolling(stays, labs, 8, ["min"]).to_numpy()).add_suffix(" rise 8h"),
        features.rolling(stays, impute_normal_values(latest[RANGE_VARIABLES]), 8, ["range"]),
    ]


def get_monotone_constraints(columns: list[str]) -> list[int]:
    """Return LightGBM's `monotone_constraints`: 1 (non-decreasing) for a derived feature, 0 for a raw variable."""
    return [int(name not in VARIABLES) for name in columns]
