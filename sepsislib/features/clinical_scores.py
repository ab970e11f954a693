"""Clinical scores with their published cutoffs. A missing value scores 0, so scores on sparse data are partial.

Each function takes a table of latest values. The GCS, PaO2, urine and drug columns are optional.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd


def _get_column(table: pd.DataFrame, name: str) -> np.ndarray:
    return table[name].to_numpy(np.float32) if name in table else np.full(len(table), np.nan, np.float32)


def _score_bands(
    values: np.ndarray, edges: Sequence[float], points: Sequence[int], closed: Literal["left", "right"]
) -> np.ndarray:
    """Return the `points` of each value's interval between `edges`. `closed` is the side that includes its edge."""
    band = np.searchsorted(np.array(edges, np.float32), values, side="left" if closed == "right" else "right")
    return np.where(np.isnan(values), 0, np.array(points)[band])


def compute_sirs(table: pd.DataFrame) -> np.ndarray:
    """Count the SIRS criteria (Bone et al. 1992), except band forms."""
    temp, hr, resp, paco2, wbc = (_get_column(table, name) for name in ("Temp", "HR", "Resp", "PaCO2", "WBC"))
    return np.sum([(temp > 38) | (temp < 36), hr > 90, (resp > 20) | (paco2 < 32), (wbc > 12) | (wbc < 4)], axis=0)


def compute_qsofa(table: pd.DataFrame) -> np.ndarray:
    """Compute qSOFA (Seymour et al. 2016)."""
    resp, sbp, gcs = (_get_column(table, name) for name in ("Resp", "SBP", "GCS"))
    return np.sum([resp >= 22, sbp <= 100, gcs < 15], axis=0)


def compute_mews(table: pd.DataFrame) -> np.ndarray:
    """Compute MEWS (Subbe et al. 2001), without the consciousness item."""
    return (
        _score_bands(_get_column(table, "SBP"), [71, 81, 101, 200], [3, 2, 1, 0, 2], "left")
        + _score_bands(_get_column(table, "HR"), [41, 51, 101, 111, 130], [2, 1, 0, 1, 2, 3], "left")
        + _score_bands(_get_column(table, "Resp"), [9, 15, 21, 30], [2, 0, 1, 2, 3], "left")
        + _score_bands(_get_column(table, "Temp"), [35, 38.5], [2, 0, 2], "left")
    )


def compute_news(table: pd.DataFrame) -> np.ndarray:
    """Compute NEWS (Royal College of Physicians 2012). FiO2 above 0.21 counts as supplemental oxygen."""
    return (
        _score_bands(_get_column(table, "Resp"), [8, 11, 20, 24], [3, 1, 0, 2, 3], "right")
        + _score_bands(_get_column(table, "O2Sat"), [91, 93, 95], [3, 2, 1, 0], "right")
        + _score_bands(_get_column(table, "FiO2"), [0.21], [0, 2], "right")
        + _score_bands(_get_column(table, "Temp"), [35, 36, 38, 39], [3, 1, 0, 1, 2], "right")
        + _score_bands(_get_column(table, "SBP"), [90, 100, 110, 219], [3, 2, 1, 0, 3], "right")
        + _score_bands(_get_column(table, "HR"), [40, 50, 90, 110, 130], [3, 1, 0, 1, 2, 3], "right")
        + 3 * (_get_column(table, "GCS") < 15)
    )


def compute_sofa_components(table: pd.DataFrame) -> pd.DataFrame:
    """Compute SOFA by organ (Vincent et al. 1996). Drug rates are in µg/kg/min, and urine is in mL per 24 hours."""
    respiration = _score_bands(_get_column(table, "PaO2_FiO2"), [100, 200, 300, 400], [4, 3, 2, 1, 0], "left")
    cardiovascular = [
        _score_bands(_get_column(table, "MAP"), [70], [1, 0], "left"),
        _score_bands(_get_column(table, "Dobutamine"), [0], [0, 2], "right"),
        _score_bands(_get_column(table, "Dopamine"), [0, 5, 15], [0, 2, 3, 4], "right"),
        _score_bands(_get_column(table, "Epinephrine"), [0, 0.1], [0, 3, 4], "right"),
        _score_bands(_get_column(table, "Norepinephrine"), [0, 0.1], [0, 3, 4], "right"),
    ]
    renal = [
        _score_bands(_get_column(table, "Creatinine"), [1.2, 2, 3.5, 5], [0, 1, 2, 3, 4], "left"),
        _score_bands(_get_column(table, "Urine_24h"), [200, 500], [4, 3, 0], "left"),
    ]
    components = {
        "respiration": np.where(_get_column(table, "Ventilated") > 0, respiration, np.minimum(respiration, 2)),
        "coagulation": _score_bands(_get_column(table, "Platelets"), [20, 50, 100, 150], [4, 3, 2, 1, 0], "left"),
        "liver": _score_bands(_get_column(table, "Bilirubin_total"), [1.2, 2, 6, 12], [0, 1, 2, 3, 4], "left"),
        "cardiovascular": np.max(cardiovascular, axis=0),
        "cns": _score_bands(_get_column(table, "GCS"), [6, 10, 13, 15], [4, 3, 2, 1, 0], "left"),
        "renal": np.max(renal, axis=0),
    }
    return pd.DataFrame(components)


def compute_sofa(table: pd.DataFrame) -> np.ndarray:
    return compute_sofa_components(table).to_numpy().sum(axis=1)


def compute_bedside_scores(table: pd.DataFrame) -> pd.DataFrame:
    scores = dict(SIRS=compute_sirs, qSOFA=compute_qsofa, MEWS=compute_mews, NEWS=compute_news, SOFA=compute_sofa)
    return pd.DataFrame({name: score(table) for name, score in scores.items()}, dtype=np.float32)


def compute_clinical_indices(table: pd.DataFrame) -> pd.DataFrame:
    """Compute the shock index, and the oxygenation index with SaO2 in place of PaO2, which hourly records lack."""
    return pd.DataFrame({"HR/SBP": table["HR"] / table["SBP"], "SaO2/FiO2": table["SaO2"] / table["FiO2"]})
