"""Alerts are related to antibiotics and cultures by event time, and suppression uses only what was known."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from sepsislib.metrics import treatment
from tests.helpers import make_cohort


def make_events(*rows):
    """Each row is (stay index, hour, variable), or (stay index, hour, variable, known)."""
    records = [(f"p{stay:04}", hour, variable, (*known, hour)[0]) for stay, hour, variable, *known in rows]
    return pd.DataFrame(records, columns=["stay_id", "hour", "variable", "known"])


def list_hours_on_antibiotics(hour_count, events):
    cohort = make_cohort([hour_count])
    return cohort.hour[treatment.flag_on_antibiotics(cohort, cohort.patients["patient_id"], events)].tolist()


def test_course_starts_when_known_and_ends_48_hours_after_its_last_dose():
    events = make_events((0, 2.5, "Antibiotic", 4.5), (0, 26.5, "Antibiotic_continued", 50.5), (0, 90, "Culture"))
    assert list_hours_on_antibiotics(100, events) == list(range(5, 75))


def test_late_record_of_an_old_dose_does_not_end_the_course():
    events = make_events((0, 60, "Antibiotic"), (0, 1, "Antibiotic", 62), (1, 1, "Antibiotic"))
    assert list_hours_on_antibiotics(65, events) == list(range(60, 66))


def test_no_hour_is_on_antibiotics_without_events():
    assert list_hours_on_antibiotics(5, make_events()) == []


@given(doses=st.lists(st.tuples(st.floats(-60, 100), st.floats(0, 30)), max_size=6), cutoff_hour=st.integers(1, 100))
def test_later_records_do_not_change_earlier_hours(doses, cutoff_hour):
    events = make_events(*((0, hour, "Antibiotic", hour + delay) for hour, delay in doses))
    known_events = events[events["known"] <= cutoff_hour]
    assert list_hours_on_antibiotics(cutoff_hour, events) == list_hours_on_antibiotics(cutoff_hour, known_events)


def test_integer_stay_ids_match_string_patient_ids():
    events = pd.DataFrame({"stay_id": [7, 7, 7], "hour": [9, 3, 5], "variable": ["Antibiotic"] * 2 + ["Culture"]})
    first_hours = treatment.find_first_treatments(events, pd.Series(["12", "7"]))
    np.testing.assert_array_equal(first_hours, [[np.nan, np.nan], [3, 5]])


def test_cases_are_split_by_whether_the_first_timely_alert_precedes_treatment():
    cohort = make_cohort([24] * 6, [20] * 5 + [None])  # onset is in hour 21
    alert = np.isin(cohort.hour, [12, 19]) & (cohort.patient != 3)
    events = make_events(
        (0, 15.5, "Culture"),  # between the two alerts
        (0, 17, "Antibiotic"),
        (1, 11.5, "Culture", 30),  # within the first alert's hour, and recorded late
        (2, -50, "Antibiotic"),  # a course that ended before admission
        (3, 20.5, "Antibiotic"),  # no alert
        (5, 1, "Antibiotic"),  # a control
    )
    stays = pd.DataFrame({"antibiotics_recorded": np.arange(6) != 4}, cohort.patients["patient_id"])
    history = treatment.build_treatment_history(cohort, events, stays)
    totals = treatment.count_alerts_by_treatment(cohort, alert, history).sum()
    assert totals[["cases_with_records", "caught_before_treatment", "caught_after_treatment"]].tolist() == [4, 1, 2]
    assert treatment.compute_treatment_rates(totals.to_frame().T).iloc[0].tolist() == [1 / 4, 7 / 8, 3 / 8]
    lead_hours = treatment.compute_hours_before_treatment(cohort, alert, history)
    np.testing.assert_array_equal(lead_hours, [3.5, -0.5, -62, np.nan, np.nan, np.nan])
