import numpy as np
import pandas as pd
import pytest

from sepsislib.cohort import Cohort
from sepsislib.metrics.alarms import find_episode_starts
from sepsislib.metrics.bootstrap import draw_patient_weights
from sepsislib.metrics.workload import count_alerts_by_patient, workload

HOUR = np.tile(np.arange(1, 31), 4)
PATIENT = np.repeat(np.arange(4), 30)
# The first two patients become septic at hour 28.
COHORT = Cohort(
    pd.DataFrame({"ICULOS": HOUR}),
    np.arange(5) * 30,
    (PATIENT < 2) & (HOUR >= 22),
    pd.DataFrame({"patient_id": list("abcd"), "hospital": "A"}),
)


def test_counts_and_rates_match_a_worked_example():
    first_case = (PATIENT == 0) & np.isin(HOUR, [2, 20, 21])  # false, true and suppressed
    first_control = (PATIENT == 2) & (HOUR <= 8)  # alerts at hours 1 and 8
    counts = count_alerts_by_patient(COHORT, find_episode_starts(COHORT, first_case | first_control))
    assert counts["alerts"].tolist() == [2, 0, 2, 0]
    assert counts["false_alerts"].tolist() == [1, 0, 2, 0]
    rates = workload(COHORT, first_case | first_control, draw_patient_weights(4, 0)).iloc[0]
    assert rates.to_dict() == pytest.approx(
        {
            "patients_alerted": 2 / 4,
            "alerted_who_are_septic": 1 / 2,
            "number_to_evaluate": 2,
            "septic_alerted": 1 / 2,
            "alerts_per_day": 4 / 5,
            "alerts_that_are_false": 3 / 4,
        }
    )


def test_number_to_evaluate_is_nan_without_true_positives():
    rates = workload(COHORT, PATIENT == 3, draw_patient_weights(4, 0)).iloc[0]
    assert rates["alerted_who_are_septic"] == 0
    assert np.isnan(rates["number_to_evaluate"])
