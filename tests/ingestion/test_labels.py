from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from sepsislib.ingestion.events import EVENT_VARIABLES, Events, build_hourly_stays, compute_eligibility, label_stays
from sepsislib.ingestion.labels import (
    HOURS_BEFORE_STAY,
    RULES,
    LabelRule,
    compute_hourly_scores,
    find_onsets,
    find_suspicions,
    find_unmeasured_organs,
)
from sepsislib.ingestion.rule_variants import build_rule_variants
from sepsislib.ingestion.simulate import simulate_events
from sepsislib.ingestion.vocabulary import BLOOD, INTRAVENOUS, OTHER

SHORT_COURSE = replace(RULES["challenge"], course_hours=0)


def build_events(*events, delay=0.0):
    """Build one stay of 300 hours from (hour, variable) or (hour, variable, value) tuples."""
    table = pd.DataFrame(
        [(*event, 1)[:3] for event in [(0.5, "HR", 80), *events]], columns=["hour", "variable", "value"]
    )
    table = table.assign(stay_id=1, known=table["hour"] + delay).astype(
        {"hour": float, "value": np.float32, "variable": EVENT_VARIABLES}
    )
    attributes = {
        "hours": 300.0,
        "first_stay": True,
        "hospital": "A",
        "Age": 60,
        "Gender": 1,
        "Unit1": 1,
        "Unit2": 0,
        "HospAdmTime": 0,
    }
    return Events(table, pd.DataFrame(attributes, pd.Index([1], name="stay_id")))


def get_onset_hour(rule, *events):
    result = find_onsets(build_events(*events), rule)["onset_hour"].iloc[0]
    return None if np.isnan(result) else result


@pytest.mark.parametrize(("antibiotic", "expected"), [(172, [100]), (172.1, []), (100, [100]), (76, [76]), (75.9, [])])
def test_suspicion_window_boundaries_in_both_orders(antibiotic, expected):
    assert (
        find_suspicions(build_events((100, "Culture"), (antibiotic, "Antibiotic")), SHORT_COURSE)[
            "suspicion_hour"
        ].tolist()
        == expected
    )


@pytest.mark.parametrize(
    ("failure", "expected", "expected_with_lasting_rise"),
    [(112, 100, 100), (113, None, None), (80, 80, 80), (76, 76, 76), (75, None, 76), (53, None, 76), (52, None, None)],
)
def test_dysfunction_window_boundaries(failure, expected, expected_with_lasting_rise):
    """The variant counts a rise for the 24 hours in which the low platelet count is the worst value."""
    events = [(100, "Culture"), (101, "Antibiotic"), (failure, "Platelets", 90)]
    variant = build_rule_variants(SHORT_COURSE)["a SOFA rise counts for 24 h"]
    assert get_onset_hour(SHORT_COURSE, *events) == expected
    assert get_onset_hour(variant, *events) == expected_with_lasting_rise


@pytest.mark.parametrize("rule", ["challenge", "antibiotics"])
@pytest.mark.parametrize(("first_hour", "expected"), [(70, 85), (80, 85), (50, None)])
def test_onset_is_the_hour_in_which_a_gradual_rise_reaches_two_points(rule, first_hour, expected):
    events = [(100, "Culture"), (100, "Antibiotic"), (first_hour, "Platelets", 140), (85, "MAP", 60)]
    assert get_onset_hour(replace(RULES[rule], course_hours=0), *events) == expected


def test_simulated_cohort_keeps_its_released_digest(cohort):
    """Released run directories can be continued only on the same cohort."""
    assert cohort.digest == "bac1137cf3927dd7a8db6ff5b9747faf608b35af83f51987ecfa1940d7a5e738"


def test_onset_parameter_selects_the_onset_time():
    events = [(100, "Culture"), (101, "Antibiotic"), (110, "Platelets", 90)]
    assert [
        get_onset_hour(LabelRule(24, 12, choice), *events) for choice in ("earlier", "suspicion", "dysfunction")
    ] == [
        100,
        100,
        110,
    ]


def test_constant_high_sofa_meets_the_level_but_not_the_rise_criterion():
    events = [(200, "Culture"), (201, "Antibiotic"), *((hour, "Creatinine", 2.5) for hour in range(1, 300, 12))]
    assert (get_onset_hour(RULES["sakri"], *events), get_onset_hour(RULES["mimic-code"], *events)) == (None, 200)


@pytest.mark.parametrize(("days", "expected"), [([124], None), ([124, 148], 100), ([124, 172], None)])
def test_challenge_rule_requires_72_hours_of_antibiotics(days, expected):
    doses = [(day, "Antibiotic_continued") for day in days]
    assert (
        get_onset_hour(RULES["challenge"], (100, "Culture"), (100, "Antibiotic"), (105, "Platelets", 90), *doses)
        == expected
    )


@pytest.mark.parametrize(
    ("route", "specimen", "expected"),
    [(INTRAVENOUS, BLOOD, [100, 101, 100]), (INTRAVENOUS, OTHER, [None, 101, 100]), (OTHER, BLOOD, [None, None, 100])],
)
def test_route_and_specimen_requirements_by_rule(route, specimen, expected):
    doses = [(101, "Antibiotic", route), (125, "Antibiotic_continued", route), (149, "Antibiotic_continued", route)]
    events = [(100, "Culture", specimen), *doses, (105, "Platelets", 90)]
    assert [get_onset_hour(RULES[name], *events) for name in ("challenge", "antibiotics", "mimic-code")] == expected


def test_oral_days_do_not_complete_an_intravenous_course():
    doses = [(100, "Antibiotic"), (124, "Antibiotic_continued", OTHER), (148, "Antibiotic_continued", OTHER)]
    assert get_onset_hour(RULES["antibiotics"], *doses, (105, "Platelets", 90)) is None


def test_late_daily_dose_does_not_end_the_course():
    doses = [(100, "Antibiotic"), (126, "Antibiotic_continued"), (151, "Antibiotic_continued")]
    assert get_onset_hour(RULES["antibiotics"], *doses, (105, "Platelets", 90)) == 100


@pytest.mark.parametrize("hour", [-30, -HOURS_BEFORE_STAY])
def test_sofa_and_suspicion_have_the_same_lookback(hour):
    assert get_onset_hour(SHORT_COURSE, (hour, "Culture"), (hour, "Antibiotic"), (hour, "Platelets", 90)) == hour


def test_organ_is_unmeasured_only_without_sufficient_inputs():
    unmeasured = find_unmeasured_organs(build_events((1, "PaO2", 90), (1, "Urine", 50), (1, "MAP", 80))).iloc[0]
    assert list(unmeasured.index[unmeasured]) == ["respiration", "coagulation", "liver", "cns"]


def test_sepsis_2_needs_two_sirs_criteria():
    events = [(100, "Culture"), (101, "Antibiotic"), (99, "HR", 120)]
    assert (
        get_onset_hour(RULES["sepsis-2"], *events),
        get_onset_hour(RULES["sepsis-2"], *events, (98, "Temp", 39)),
    ) == (None, 100)


def test_renal_score_requires_24_hours_and_respiration_3_requires_ventilation():
    gases = [(40, "FiO2", 0.5), (41, "PaO2", 70), (99, "Ventilated"), (100, "FiO2", 0.5), (101, "PaO2", 70)]
    result = compute_hourly_scores(build_events((2, "Urine", 100), *gases)).set_index("hour")
    assert result.loc[[23, 24], "renal"].tolist() == [0, 4]
    assert result.loc[[41, 64, 65, 101], "respiration"].tolist() == [2, 2, 0, 3]


@pytest.mark.parametrize(("irrigant", "expected"), [(-900, 4), (-3_000, 0)])
def test_negative_urine_total_is_not_anuria(irrigant, expected):
    result = compute_hourly_scores(build_events((2, "Urine", 1_000), (3, "Urine", irrigant))).set_index("hour")
    assert result.loc[24, "renal"] == expected


def test_cohort_shifts_the_label_truncates_the_stay_and_uses_known_times():
    events = build_events((50, "Culture"), (51, "Antibiotic"), (55, "Platelets", 90), (10.9, "Lactate", 4), delay=0.2)
    onset_hour = find_onsets(events, SHORT_COURSE)["onset_hour"].to_numpy(float)
    cohort = label_stays(build_hourly_stays(events), pd.DataFrame({"patient_id": ["a"]}), onset_hour)
    assert cohort.hour[cohort.label].tolist() == list(range(44, 54))
    assert cohort.hour[cohort.values["Lactate"].notna()].tolist() == [12]


@pytest.mark.parametrize(("hour", "eligible"), [(4, False), (4.5, True)])
def test_sepsis_on_arrival_is_excluded(hour, eligible):
    events = build_events((hour, "Culture"), (6, "Antibiotic"), (8, "Platelets", 90))
    assert compute_eligibility(events, find_onsets(events, SHORT_COURSE)).iloc[0, -2:].tolist() == [True, eligible]


def test_the_simulator_is_seeded():
    assert simulate_events(20).table.equals(simulate_events(20).table)
    assert not simulate_events(20).table.equals(simulate_events(20, seed=1).table)
