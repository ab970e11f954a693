"""Data augmentation that simulates a hospital with sparser measurements."""

from dataclasses import replace

import numpy as np

from sepsislib.cohort import Stays
from sepsislib.variables import LABS, MEASUREMENTS


def mask_measurements[StaysT: Stays](stays: StaysT, seed: int, fraction: float = 1) -> StaysT:
    """In a `fraction` of the stays, mask some variables entirely and up to 70% of the remaining measurements."""
    rng, patient = np.random.default_rng(seed), stays.patient
    drop_rate, keep_rates = rng.uniform(0, 0.5, len(stays)), rng.uniform(0.3, 1, (2, len(stays)))
    is_unmasked = rng.random(len(stays)) >= fraction
    drop_rate[is_unmasked], keep_rates[:, is_unmasked] = 0, 1
    # One blood sample yields several results, so all labs share one hourly mask.
    keep_labs, keep_vitals = (rng.random(len(patient)) < rate[patient] for rate in keep_rates)
    columns = {}
    for name in MEASUREMENTS:
        has_variable = rng.random(len(stays)) >= drop_rate * (1 if name in LABS or name == "EtCO2" else 0.25)
        columns[name] = stays.values[name].where(has_variable[patient] & (keep_labs if name in LABS else keep_vitals))
    return replace(stays, values=stays.values.assign(**columns))
